"""Routes events to the windows of every query, opens them, and measures them when they are due."""

import bisect
import functools
import itertools
import operator
from collections import deque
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
from panstream.core.plan import Budget, Measurement
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.core.window import ArcsHeldError
from panstream.planning.budget.refusals import SkippedError
from panstream.planning.budget.spent import state_nanos
from panstream.windows.batch import Batch, Needs, Reason, Times
from panstream.windows.counting import CountingWindow
from panstream.windows.filters import Mask
from panstream.windows.gaps import Gap, flags_of, is_uncovered, with_gap
from panstream.windows.grain import Grain
from panstream.windows.lateness import Lateness
from panstream.windows.needs import plan_needs, query_needs
from panstream.windows.opening import Opener
from panstream.windows.silences import Reach, Silence, is_beside_strays
from panstream.windows.sizing import Sizes, resized
from panstream.windows.window import OpenWindow, Rows

Result = TypeVar("Result")
# Where rows go: into a window, among the rejected, or nowhere if their window is skipped.
Place = OpenWindow | Reason | None
# So many empty windows are released before a checkpoint gets its chance.
_EMPTY_AT_ONCE = 16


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
        self._ranks = {name: rank for rank, name in enumerate(self.queries)}
        self.grain = Grain.of(self.queries.values())
        self.ledger = ledger or Ledger()
        self.gaps = list(gaps)
        self.sizes = {name: item for name, item in (sizes or {}).items() if name in self.queries}
        # The pending announcements of intrusions that the cells already allow for.
        self.announcements: frozenset[str] = frozenset()
        # The latest time of any event read, which only counters of events need to know.
        # None where the checkpoint did not say.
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
        self.reach = Reach()
        # For each query with rolling windows, the length of the longest.
        self._rolling_ms: dict[str, int] = {}
        for window in windows:
            self._insert(window)
        self.counts_events = bool(self._counting())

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
        if self.counts_events and self.latest_ms is not None:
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
        if batch.reasons.any():
            counted_ms = batch.times_ms[batch.reasons == 0]
            earliest_ms = int(counted_ms.min(initial=NEVER_MS))
            latest_ms = int(counted_ms.max(initial=DAWN_MS))
        self.covered_from_ms = min(self.covered_from_ms, self.grain.ceiling(earliest_ms))
        self.reach.extend(latest_ms)
        for span in filter(None, (query.fixed_span for query in self.queries.values())):
            in_time |= usable & (batch.times_ms < span.start_ms)
        return in_time

    def expect_repeats(self, now_ms: int) -> None:
        """A counter's noise allows for each event once, so it gives up those it may have had."""
        # No event is accepted from more than an hour ahead.
        self.repeats_through_ms = (
            now_ms + UNIT_MS["h"] if self.latest_ms is None else self.latest_ms
        )
        for name in sorted(self._counting()):
            self.note_gap(Gap("data_loss", self.repeats_through_ms + 1, name))

    def _counting(self) -> set[str]:
        """The queries that count events, and those that still have such a window open."""
        names = {item.plan.query for item in self.windows if isinstance(item, CountingWindow)}
        return names | {name for name, query in self.queries.items() if query.counts_events}

    def pass_deleted(self, watermark_ms: int) -> None:
        """Reading has come as far as the watermark has gone through records that were deleted."""
        for gap in self.gaps:
            if gap.deleted_from_ms < min(gap.until_ms, watermark_ms):
                self.reach.extend(min(gap.until_ms, watermark_ms) - 1)

    def note_gap(self, gap: Gap) -> None:
        self.gaps = with_gap(self.gaps, gap)

    @property
    def due_ms(self) -> int:
        times_ms = [window.due_ms for window in self.windows]
        return min(times_ms + [item.closes_ms for item in self._silences()], default=NEVER_MS)

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        """In a long silence it stops early, so as to hold up no checkpoint. More is then due."""
        measurements, empties = [], 0
        for window in self._take(lambda turn: turn.closes_ms <= watermark_ms, watermark_ms):
            measurements += self._close(window, NEVER_MS)
            empties += window.empty
            if window.empty and empties == _EMPTY_AT_ONCE:
                return measurements
        for window in sorted(self.windows, key=lambda item: self._order(item, watermark_ms)):
            if window.interim_at(watermark_ms) > window.sequence:
                measurements += window.advance(watermark_ms, self.flags(window), self.ledger)
        return measurements

    def close_all(self, now_ms: int = NEVER_MS) -> Iterator[Measurement]:
        """Close for good every window that has begun. One that has not ended is flagged partial."""
        for window in self.take_all(now_ms):
            yield from self._close(window, now_ms)

    def take_all(self, now_ms: int) -> Iterator[OpenWindow]:
        """Gives up every window that has begun, empty ones too, in the order of their release.

        A window opened early, by a fast clock, stays: closing it would forfeit all its events.
        """

        def has_begun(item: OpenWindow | Silence) -> bool:
            if isinstance(item, Silence):
                return item.first.start_ms <= now_ms
            return item.plan.start_ms <= now_ms or not self.opener.in_order

        return self._take(has_begun, NEVER_MS)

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
                return self._turn_away(name, stretch)
        skipped = self._skipped.setdefault(name, {})
        if skipped.get(stretch.start_ms) is False:
            return None
        try:
            return attempt()
        except ArcsHeldError:
            if stretch.start_ms > watermark_ms or watermark_ms == DAWN_MS:
                return self._turn_away(name, stretch)
        except SkippedError as error:
            self.notices += [str(error)] * (stretch.start_ms not in skipped)
        skipped[stretch.start_ms] = False
        self.note_gap(Gap("partial", stretch.end_ms, name, stretch.start_ms))
        return None

    def _turn_away(self, name: str, stretch: Span) -> Reason:
        self.reach.turned_away.add((name, stretch.start_ms))
        return Reason.FUTURE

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
        self.reach.extend(plan.start_ms)
        if plan.next_ms < plan.end_ms:
            longest_ms = self._rolling_ms.get(plan.query, 0)
            self._rolling_ms[plan.query] = max(longest_ms, plan.end_ms - plan.start_ms)
        if plan.query in self._rolling_ms:
            for earlier, later in itertools.pairwise(windows[max(place - 1, 0) :]):
                later.waits_until_ms = max(earlier.plan.end_ms, earlier.waits_until_ms)

    def _read_span(self, name: str, passed_ms: int) -> Span:
        """The time whose windows are released even if empty. Deleted records count as read."""
        # Where it is not known when reading began, it has gone on since the last release.
        known_ms = (ms for ms in (self.covered_from_ms, passed_ms) if ms > DAWN_MS)
        firsts_ms = [next(known_ms, NEVER_MS), *(gap.deleted_from_ms for gap in self.gaps)]
        return Span(min(firsts_ms), self.reach.last_ms + 1)

    def _silences(self) -> Iterator[Silence]:
        """For each query, the empty windows that come before all of its open ones."""
        for name, query in self.queries.items():
            windows, from_ms = self._open.get(name), self.reach.passed_ms.get(name, DAWN_MS)
            if self.opener.in_order:
                from_ms = max(from_ms, self.ledger.released_through_ms(name))
            if windows and windows[0].plan.start_ms <= from_ms:
                continue
            read = self._read_span(name, from_ms)
            until_ms = windows[0].plan.start_ms if windows else read.end_ms
            if silence := Silence.within(query, max(from_ms, read.start_ms), until_ms):
                yield silence

    def _take(
        self, is_due: Callable[[OpenWindow | Silence], bool], watermark_ms: int
    ) -> Iterator[OpenWindow]:
        """Gives up the windows that are due, each in its turn. An empty one is opened for that."""
        order = functools.partial(self._order, watermark_ms=watermark_ms)
        waiting = deque(sorted(filter(is_due, self.windows), key=order))
        while turns := [*itertools.islice(waiting, 1), *filter(is_due, self._silences())]:
            first = min(turns, key=order)
            if isinstance(first, Silence):
                yield from self._take_empty(first, watermark_ms)
            else:
                yield from self._take_through(waiting.popleft())

    def _order(self, item: OpenWindow | Silence, watermark_ms: int) -> tuple[int, bool, int]:
        """A window's place among the releases, which does not show whether it is empty.

        When all windows close at once, no grace is waited out. A query's lost users are measured
        before its own window, whose release reports them.
        """
        if isinstance(item, Silence):
            name, end_ms = item.query.name, item.end_ms
        else:
            name, end_ms = item.plan.query, item.plan.end_ms
        time_ms = end_ms if watermark_ms == NEVER_MS else item.closes_ms
        return time_ms, not name.endswith(LOST), self._ranks.get(name, len(self._ranks))

    def _take_empty(self, silence: Silence, watermark_ms: int) -> Iterator[OpenWindow]:
        """The silence's first window, with cells that are all noise, unless it is passed over."""
        name, start_ms = silence.query.name, silence.first.start_ms
        self.reach.passed_ms[name] = silence.released_from_ms(self.gaps, watermark_ms)
        if self.reach.passed_ms[name] > start_ms:
            return
        with self.opener.without_events():
            window, stretch = self._locate(name, start_ms, start_ms)
        assert stretch
        self.reach.passed_ms[name] = stretch.end_ms
        if not isinstance(window, OpenWindow) or window not in self._open[name]:
            return
        key = name, stretch.start_ms
        if key in self.reach.turned_away or self.lateness.has_late(*key):
            # It had records, though none that could be counted.
            self.note_gap(Gap("partial", stretch.start_ms + 1, name, stretch.start_ms))
        window.empty = True
        (window,) = self._take_through(window)
        if window.closes_ms <= watermark_ms:  # another worker's plan may give it longer
            yield window

    def _take_through(self, last: OpenWindow) -> Iterator[OpenWindow]:
        """The ledger moves forward only, so a window takes its query's earlier ones with it."""
        query, windows = last.plan.query, self._open[last.plan.query]
        while windows and windows[0].plan.start_ms <= last.plan.start_ms:
            window = windows.pop(0)
            self.opener.note_closed(window.plan)
            self.lateness.close(query, window.plan.start_ms)
            self.reach.note_closed(window.plan)
            yield window
        for name, skipped in self._skipped.items():
            # Its arcs may be what a skipped window was waiting for.
            self._skipped[name] = dict.fromkeys(sorted(skipped)[-2 * MOST_OVERLAP :], True)

    def _close(self, window: OpenWindow, now_ms: int) -> list[Measurement]:
        plan = window.plan
        as_of_ms = plan.end_ms if plan.end_ms == NEVER_MS else min(plan.end_ms, now_ms)
        flags = self.flags(window, cut_short=as_of_ms < plan.end_ms)
        finals = window.close(max(as_of_ms, plan.start_ms), flags, self.ledger)
        # Tables that shrank through a silence would be too small for the users who follow it.
        query = None if window.empty else self.queries.get(plan.query)
        if query and (sizes := resized(query, self.sizes.get(plan.query), finals)):
            self.sizes[plan.query] = sizes
        return finals

    def flags(self, window: OpenWindow, *, cut_short: bool = False) -> tuple[str, ...]:
        flags = flags_of(self.gaps, window.plan)
        if cut_short or self._is_uncovered(window):
            flags.add("partial")
        if window.plan.groups[0].layout.rerandomised:
            flags.add("rerandomised")
        return tuple(sorted(flags))

    def _is_uncovered(self, window: OpenWindow) -> bool:
        plan = window.plan
        if window.empty and is_beside_strays(plan, self.reach.bulk):
            return True
        return is_uncovered(plan, self.covered_from_ms, self.covered_until_ms)


def _start_ms(window: OpenWindow) -> int:
    return window.plan.start_ms
