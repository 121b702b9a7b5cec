"""Routes events to the windows of every query, opens them, and measures them when they are due."""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS
from panstream.config.budget import BudgetConfig, arc_sets
from panstream.config.calendar import (
    rolling_end_ms,
    slide_number,
    span_from,
    stretch_from,
    window_end_ms,
)
from panstream.config.query import LOST, MOST_OVERLAP, QueryConfig, counted
from panstream.config.values import Span
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.core.plan import Budget, Measurement, Plan
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.core.window import ArcsHeldError
from panstream.planning.budget.refusals import SkippedError
from panstream.planning.budget.spent import state_nanos
from panstream.windows.batch import Batch, Needs, Reason, Times
from panstream.windows.counting import CountingWindow
from panstream.windows.filters import Mask
from panstream.windows.gaps import Gap, flags_of, is_uncovered, with_gap
from panstream.windows.lateness import Lateness
from panstream.windows.needs import plan_needs, query_needs
from panstream.windows.opening import Opener
from panstream.windows.sizing import Sizes, resized
from panstream.windows.window import OpenWindow, Rows

Result = TypeVar("Result")
# Where rows go: into a window, among the rejected, or nowhere if their window is skipped.
Place = OpenWindow | Reason | None
# Of one query's windows that were deleted whole, only so many are released.
_MOST_DELETED_WINDOWS = 1000


class Engine:
    """Each window has a stretch, from its start to the next window's. The stretches of one query
    name never overlap, even when its definition changes. Only a rolling window outlasts its own.

    Without `in_order`, events may come in any order, as from files. Any number of tables can then
    exist at once, so only the releases are protected.
    """

    def __init__(
        self,
        queries: Iterable[QueryConfig],
        ledger: Ledger | None = None,
        windows: Iterable[OpenWindow] = (),
        gaps: Iterable[Gap] = (),
        entropy: Entropy = SYSTEM_ENTROPY,
        sizes: Mapping[str, Sizes] | None = None,
        budget: BudgetConfig | None = None,
        *,
        in_order: bool = True,
    ) -> None:
        self.queries = {query.name: query for query in counted(queries)}
        self.ledger = ledger or Ledger()
        self.gaps = list(gaps)
        self.sizes = {name: item for name, item in (sizes or {}).items() if name in self.queries}
        # The pending announcements of intrusions that the cells already allow for.
        self.announcements: frozenset[str] = frozenset()
        # The latest time of any event read, or None where the checkpoint did not say.
        self.latest_ms: int | None = DAWN_MS
        # Events up to this time may have been read before, from a log that was since replaced.
        self.repeats_through_ms = DAWN_MS
        # A window is partial if over a tenth of it lies outside these two times.
        self.covered_from_ms, self.covered_until_ms = DAWN_MS, NEVER_MS
        self.lateness = Lateness()
        self._entropy = entropy
        # For the operator: why windows were skipped.
        self.notices: list[str] = []
        self.opener = Opener(self.queries, budget, self.ledger, entropy, in_order=in_order)
        self._open: dict[str, list[OpenWindow]] = {name: [] for name in self.queries}
        # For each query's windows that are skipped: their start, and whether it may help to retry.
        self._skipped: dict[str, dict[int, bool]] = {}
        self._deleted_through_ms: dict[str, int] = {}
        # For each query with rolling windows, the length of the longest.
        self._rolling_ms: dict[str, int] = {}
        for window in windows:
            self._insert(window)

    @property
    def windows(self) -> list[OpenWindow]:
        return [window for windows in self._open.values() for window in windows]

    @property
    def needs(self) -> Needs:
        needs = [*map(query_needs, self.queries.values())]
        needs += [plan_needs(window.plan) for window in self.windows]
        return functools.reduce(operator.or_, needs)

    def add(self, batch: Batch, watermark_ms: int = DAWN_MS) -> Mask:
        """Count the usable rows, and mark as late or future those that any query turned away.

        Returns which rows were in time, or early, for some query, whatever its filter says.
        """
        usable = batch.reasons == 0
        rows, in_time = np.flatnonzero(usable), np.zeros(len(batch), bool)
        if not rows.size:
            return in_time
        times = batch.times_ms if rows.size == len(batch) else batch.times_ms.take(rows)
        earliest_ms, latest_ms = int(times.min()), int(times.max())
        if self.latest_ms is not None:
            self.latest_ms = max(self.latest_ms, latest_ms)
        in_order = False
        for name in self._open:
            runs: Iterable[tuple[Place, Rows]]
            if sole := self._sole_window(name, earliest_ms, latest_ms, watermark_ms):
                self.lateness.count(name, sole.plan.start_ms, rows.size, late=False)
                runs = [(sole, rows)]
            else:
                if not in_order:
                    order = np.argsort(times, kind="stable")
                    rows, times, in_order = rows.take(order), times.take(order), True
                runs = itertools.chain(
                    self._route(name, times, rows, watermark_ms),
                    self._roll(name, times, rows, watermark_ms),
                )
            for window, members in runs:
                if isinstance(window, Reason):
                    batch.reasons[members] = window
                    continue
                if members.size == rows.size:
                    in_time = usable
                else:
                    in_time[members] = True
                if window is None:
                    continue
                if isinstance(window, CountingWindow) and earliest_ms <= self.repeats_through_ms:
                    members = members[batch.times_ms[members] > self.repeats_through_ms]
                elif (
                    name.endswith(LOST)
                    and watermark_ms >= window.plan.next_ms + window.plan.grace_ms
                ):
                    # The first of its two windows has closed, and lacks these users.
                    members = members[batch.times_ms[members] >= window.plan.next_ms]
                window.add(*batch.under(window.plan.id_edition, members))
        if earliest_ms < self.covered_from_ms:
            counted_ms = batch.times_ms.min(initial=NEVER_MS, where=batch.reasons == 0)
            self.covered_from_ms = min(self.covered_from_ms, int(counted_ms))
        for span in filter(None, (query.fixed_span for query in self.queries.values())):
            in_time |= usable & (batch.times_ms < span.start_ms)
        return in_time

    def expect_repeats(self, now_ms: int) -> None:
        """A counter's noise allows for each event once, so it gives up those it may have had."""
        # No event is accepted from more than an hour ahead.
        self.repeats_through_ms = (
            now_ms + UNIT_MS["h"] if self.latest_ms is None else self.latest_ms
        )
        counting = {item.plan.query for item in self.windows if isinstance(item, CountingWindow)}
        counting |= {name for name, query in self.queries.items() if query.counts_events}
        for name in sorted(counting):
            self.note_gap(Gap("data_loss", self.repeats_through_ms + 1, name))

    def note_gap(self, gap: Gap) -> None:
        self.gaps = with_gap(self.gaps, gap)

    @property
    def due_ms(self) -> int:
        return min((window.due_ms for window in self.windows), default=NEVER_MS)

    def open_deleted(self, watermark_ms: int) -> bool:
        """Opens each query's next window whose records were all deleted, so that it is flagged.

        Returns whether there may be more.
        """
        found = False
        for gap in [gap for gap in self.gaps if gap.deleted_from_ms < gap.until_ms]:
            for name, query in self.queries.items():
                from_ms = max(
                    gap.deleted_from_ms,
                    self.ledger.released_through_ms(name),
                    self._deleted_through_ms.get(name, DAWN_MS),
                )
                stretch = stretch_from(query, from_ms) if from_ms < gap.until_ms else None
                if not stretch or window_end_ms(query, stretch) + query.grace_ms > watermark_ms:
                    continue
                earliest_ms = gap.until_ms - _MOST_DELETED_WINDOWS * stretch.longest_ms
                if earliest_ms <= from_ms and stretch.start_ms < gap.until_ms:
                    start_ms = max(from_ms, stretch.start_ms)
                    self._locate(name, start_ms, start_ms)
                self._deleted_through_ms[name], found = max(stretch.end_ms, earliest_ms), True
        return found

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        measurements = []
        for window in sorted(self.windows, key=lambda item: closing_order(item, item.closes_ms)):
            if watermark_ms >= window.closes_ms:
                measurements += self._close_through(window, NEVER_MS)
            elif window.interim_at(watermark_ms) > window.sequence:
                flags = self.flags(window)
                measurements += window.advance(watermark_ms, flags, self.ledger)
        return measurements

    def close_all(self, now_ms: int = NEVER_MS) -> Iterator[Measurement]:
        """Close for good every window that has begun. One that has not ended is flagged partial.

        A window opened early, by a fast clock, stays: closing it would forfeit all its events.
        """
        for window in sorted(self.windows, key=lambda item: closing_order(item, item.plan.end_ms)):
            if window.plan.start_ms <= now_ms or not self.opener.in_order:
                yield from self._close_through(window, now_ms)

    def honour(self, announcements: frozenset[str]) -> None:
        """Re-randomise every window, once, if any of these pending announcements is new."""
        if announcements - self.announcements:
            if plans := [window.plan for window in self.windows]:
                seen = (max(plan.end_ms for plan in plans), state_nanos(plans))
                self.ledger.intrusions.append(seen)
            for window in self.windows:
                window.rerandomise(self.ledger)
        self.announcements = announcements

    def reopen_accounts(self) -> None:
        """After a loss of state, go on with windows that had begun to spend, on what is left."""
        for name, history in self.ledger.queries.items():
            for account in list(history.accounts):
                if (through_ms := account.counted_through_ms) is not None:
                    # Later events are in no release yet, so they get a window of their own.
                    self.ledger.forfeit(name, through_ms)
                    continue
                query = self.queries.get(name)
                if query is None or query.counts_events or query.draws != account.gaussian:
                    self.ledger.forfeit(name, account.end_ms)
                    continue
                left = Budget(account.state_nanos, account.allowance_nanos - account.spent_nanos)
                if not query.draws:
                    nanos = account.state_nanos + account.allowance_nanos
                    epsilon = nanos / NANOS / query.epsilon_share
                    query = query.model_copy(update={"epsilon": epsilon})
                try:
                    window = self.open(query, Span(account.start_ms, account.end_ms), left)
                    window.skip_to(account.sequence)
                except (SkippedError, ArcsHeldError):
                    self.ledger.forfeit(name, account.end_ms)

    def wipe(self) -> None:
        for window in self.windows:
            window.wipe()
        self._open.clear()

    def _sole_window(
        self, name: str, earliest_ms: int, latest_ms: int, watermark_ms: int
    ) -> OpenWindow | None:
        """The query's window, if all these times fall in that one alone. They need no sorting."""
        window, span = self._locate(name, earliest_ms, watermark_ms)
        query = self.queries.get(name)
        rolls = name in self._rolling_ms or (query and query.overlap > 1)
        holds = span and span.start_ms <= earliest_ms and latest_ms < span.end_ms
        return window if holds and not rolls and isinstance(window, OpenWindow) else None

    def _route(
        self, name: str, times: Times, rows: Rows, watermark_ms: int
    ) -> Iterator[tuple[Place, Rows]]:
        """Runs of `rows`, which are in time order, with their place."""
        first = 0
        while first < rows.size:
            instant_ms = int(times[first])
            window, span = self._locate(name, instant_ms, watermark_ms)
            if span is None:
                return
            before_window = instant_ms < span.start_ms
            end = int(np.searchsorted(times, span.start_ms if before_window else span.end_ms))
            if not before_window:
                if window is not Reason.FUTURE:
                    late = window is Reason.LATE
                    self.lateness.count(name, span.start_ms, end - first, late=late)
                yield window, rows[first:end]
            first = end

    def _roll(
        self, name: str, times: Times, rows: Rows, watermark_ms: int
    ) -> Iterator[tuple[Place, Rows]]:
        """Like `_route`, for the part of each rolling window that lies past its own stretch."""
        query, first = self.queries.get(name), 0
        while query and query.overlap > 1 and first < rows.size:
            oldest, own = (
                span_from(query, int(times[first])),
                stretch_from(query, int(times[first])),
            )
            assert oldest is not None
            assert own is not None
            instant_ms = oldest.start_ms
            while instant_ms < own.start_ms:
                _, stretch = self._locate(name, instant_ms, watermark_ms)
                assert stretch is not None
                instant_ms = stretch.end_ms
            end = int(np.searchsorted(times, own.end_ms))
            if oldest.end_ms + query.grace_ms <= watermark_ms:
                yield Reason.LATE, rows[first:end]
            first = end
        if name not in self._rolling_ms or not rows.size:
            return
        windows = self._open[name]
        earliest, latest = (
            bisect.bisect_left(windows, instant_ms, key=_start_ms)
            for instant_ms in (times[0] - self._rolling_ms[name], times[-1])
        )
        for window in windows[earliest:latest]:
            first, end = np.searchsorted(times, [window.plan.next_ms, window.plan.end_ms])
            if first < end:
                yield window, rows[first:end]

    def _locate(self, name: str, instant_ms: int, watermark_ms: int) -> tuple[Place, Span | None]:
        """The stretch that holds this instant or comes next, and its window, opened if need be."""
        windows = self._open[name]
        place = bisect.bisect_right(windows, instant_ms, key=lambda window: window.plan.next_ms)
        following = windows[place] if place < len(windows) else None
        query = self.queries.get(name)
        begun = following and following.plan.start_ms <= instant_ms
        span = stretch_from(query, instant_ms) if query and not begun else None
        if following and (span is None or following.plan.start_ms <= span.start_ms):
            return following, Span(following.plan.start_ms, following.plan.next_ms)
        if query is None or span is None or instant_ms < span.start_ms:
            return None, span

        taken_ms = self.ledger.released_through_ms(name)
        end_ms = min(span.end_ms, following.plan.start_ms if following else NEVER_MS)
        if self._is_backfilled(name, span):
            taken_ms = DAWN_MS
        if instant_ms < taken_ms:
            return Reason.LATE, Span(span.start_ms, min(end_ms, taken_ms))
        start_ms = max(
            span.start_ms, taken_ms, windows[place - 1].plan.next_ms if place else DAWN_MS
        )
        span = Span(start_ms, end_ms)
        if window_end_ms(query, span) + query.grace_ms <= watermark_ms:
            return Reason.LATE, span
        window = self._try(name, span, watermark_ms, lambda: self.open(query, span))
        if not isinstance(window, OpenWindow):
            return window, span
        for later in windows[place + 1 : place + query.overlap]:
            plan = later.plan
            alike = (stretch_from(query, plan.start_ms), rolling_end_ms(query, plan.start_ms))
            rolls_alike = alike == (Span(plan.start_ms, plan.next_ms), plan.end_ms)
            if plan.start_ms < window.plan.end_ms and not rolls_alike:
                # It opened under another definition, and took events that this one now wants.
                self.note_gap(Gap("partial", start_ms + 1, name, start_ms))
        window.skip_to(window.interim_at(watermark_ms))
        return window, span

    def _is_backfilled(self, name: str, stretch: Span) -> bool:
        history = self.ledger.queries.get(name)
        return bool(not self.opener.in_order and history and history.is_unused(*stretch))

    def _try(
        self, name: str, stretch: Span, watermark_ms: int, attempt: Callable[[], Result]
    ) -> Result | Reason | None:
        """Opens a window, unless it is too far ahead or the budget has no room for it."""
        query = self.queries.get(name)
        if query and query.draws and self.opener.in_order and watermark_ms > DAWN_MS:
            oldest = span_from(query, watermark_ms - query.grace_ms)
            numbers = [slide_number(query, item.start_ms) for item in (oldest or stretch, stretch)]
            if numbers[1] >= numbers[0] + arc_sets(query):
                return Reason.FUTURE
        skipped = self._skipped.setdefault(name, {})
        if skipped.get(stretch.start_ms) is False:
            return None
        try:
            return attempt()
        except ArcsHeldError:
            if stretch.start_ms > watermark_ms or watermark_ms == DAWN_MS:
                return Reason.FUTURE
        except SkippedError as error:
            self.notices += [str(error)] * (stretch.start_ms not in skipped)
        skipped[stretch.start_ms] = False
        self.note_gap(Gap("partial", stretch.end_ms, name, stretch.start_ms))
        return None

    def open(self, query: QueryConfig, stretch: Span, left: Budget | None = None) -> OpenWindow:
        """`left` is for a window that has already spent some of its own."""
        window = self.opener.start(self.opener.plan(query, stretch, self.sizes, left))
        self._insert(window)
        return window

    def _insert(self, window: OpenWindow) -> None:
        plan = window.plan
        windows = self._open.setdefault(plan.query, [])
        place = bisect.bisect(windows, plan.start_ms, key=_start_ms)
        windows.insert(place, window)
        self.opener.note_open(plan)
        if plan.next_ms < plan.end_ms:
            longest_ms = self._rolling_ms.get(plan.query, 0)
            self._rolling_ms[plan.query] = max(longest_ms, plan.end_ms - plan.start_ms)
        if plan.query in self._rolling_ms:
            for earlier, later in itertools.pairwise(windows[max(place - 1, 0) :]):
                later.waits_until_ms = max(earlier.plan.end_ms, earlier.waits_until_ms)

    def _close_through(self, last: OpenWindow, now_ms: int) -> list[Measurement]:
        """The ledger moves forward only, so a window takes its query's earlier ones with it."""
        windows, measurements = self._open[last.plan.query], []
        while windows and windows[0].plan.start_ms <= last.plan.start_ms:
            window = windows.pop(0)
            plan = window.plan
            self.opener.note_closed(plan)
            as_of_ms = plan.end_ms if plan.end_ms == NEVER_MS else min(plan.end_ms, now_ms)
            flags = self.flags(window, cut_short=as_of_ms < plan.end_ms)
            finals = window.close(max(as_of_ms, plan.start_ms), flags, self.ledger)
            query = self.queries.get(plan.query)
            if query and (sizes := resized(query, self.sizes.get(plan.query), finals)):
                self.sizes[plan.query] = sizes
            measurements += finals
        for name, skipped in self._skipped.items():
            # Its arcs may be what a skipped window was waiting for.
            self._skipped[name] = dict.fromkeys(sorted(skipped)[-2 * MOST_OVERLAP :], True)
        return measurements

    def flags(self, window: OpenWindow, *, cut_short: bool = False) -> tuple[str, ...]:
        flags = flags_of(self.gaps, window.plan)
        if cut_short or self._is_uncovered(window.plan):
            flags.add("partial")
        if window.plan.groups[0].layout.rerandomised:
            flags.add("rerandomised")
        return tuple(sorted(flags))

    def _is_uncovered(self, plan: Plan) -> bool:
        return is_uncovered(plan, self.covered_from_ms, self.covered_until_ms)


def closing_order(window: OpenWindow, time_ms: int) -> tuple[int, bool]:
    """A query's lost users are measured before its own window, whose release reports them."""
    return time_ms, not window.plan.query.endswith(LOST)


def _start_ms(window: OpenWindow) -> int:
    return window.plan.start_ms
