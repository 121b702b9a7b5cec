"""Routes events to the windows of every query, opens them, and measures them when they are due."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS, now_ms
from panstream.config.events import ID_EDITION
from panstream.config.query import QueryConfig
from panstream.config.sketches import MOST_OPEN_BYTES, MOST_OPEN_WINDOWS
from panstream.config.values import Span
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.core.plan import Budget, Measurement, Plan
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.errors import PanstreamError
from panstream.planning.planner import make_plan
from panstream.windows.batch import Batch, Needs, Reason, Times
from panstream.windows.calendar import rolling_end_ms, span_from, stretch_from, window_end_ms
from panstream.windows.counting import CountingWindow, window_class
from panstream.windows.sizing import Sizes, expected_users, resized
from panstream.windows.window import OpenWindow


class Gap(msgspec.Struct, frozen=True):
    """Windows that start in [`from_ms`, `until_ms`) miss events: one query's, or every query's."""

    flag: str
    until_ms: int
    query: str | None = None
    from_ms: int = DAWN_MS


class Engine:
    """Each window has a stretch, from its start to the next window's. The stretches of one query
    name never overlap, even when its definition changes. Only a rolling window outlasts its own.
    """

    def __init__(
        self,
        queries: Iterable[QueryConfig],
        ledger: Ledger | None = None,
        windows: Iterable[OpenWindow] = (),
        gaps: Iterable[Gap] = (),
        entropy: Entropy = SYSTEM_ENTROPY,
        sizes: Mapping[str, Sizes] | None = None,
    ) -> None:
        self.queries = {query.name: query for query in queries}
        self.ledger = ledger or Ledger()
        self.gaps = list(gaps)
        self.sizes = {name: item for name, item in (sizes or {}).items() if name in self.queries}
        # The pending announcements of intrusions that the cells already allow for.
        self.announcements: frozenset[str] = frozenset()
        # The latest time of any event read, or None where the checkpoint did not say.
        self.latest_ms: int | None = DAWN_MS
        # Events up to this time may have been read before, from a log that was since replaced.
        self.repeats_through_ms = DAWN_MS
        self._entropy = entropy
        self._open: dict[str, list[OpenWindow]] = {name: [] for name in self.queries}
        self._open_bytes = 0
        # For each query with rolling windows, the length of the longest.
        self._rolling_ms: dict[str, int] = {}
        for window in windows:
            self._insert(window)

    @property
    def windows(self) -> list[OpenWindow]:
        return [window for windows in self._open.values() for window in windows]

    @property
    def needs(self) -> Needs:
        queries, plans = self.queries.values(), [window.plan for window in self.windows]
        return Needs(
            fields=frozenset().union(*(q.paths for q in queries), *(plan.paths for plan in plans)),
            dense_numbers=any(query.dense_size for query in queries)
            or any(plan.groups[0].layout.dense for plan in plans),
            former_ids=any(plan.id_edition != ID_EDITION for plan in plans),
        )

    def add(self, batch: Batch, watermark_ms: int = DAWN_MS) -> bool:
        """Count the usable rows, and mark as late those that any query had to turn away.

        Returns whether any row was in time, or early, for some query, whatever its filter says.
        """
        rows = np.flatnonzero(batch.reasons == 0)
        if not rows.size:
            return False
        times = batch.times_ms.take(rows)
        earliest_ms, latest_ms = int(times.min()), int(times.max())
        if self.latest_ms is not None:
            self.latest_ms = max(self.latest_ms, latest_ms)
        in_order = in_time = False
        for name in self._open:
            runs: Iterable[tuple[OpenWindow | None, NDArray[np.intp]]]
            if sole := self._sole_window(name, earliest_ms, latest_ms, watermark_ms):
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
                if window is None:
                    batch.reasons[members] = Reason.LATE
                    continue
                in_time = True
                if isinstance(window, CountingWindow) and earliest_ms <= self.repeats_through_ms:
                    members = members[batch.times_ms[members] > self.repeats_through_ms]
                window.add(*batch.under(window.plan.id_edition, members))
        awaited = (query.fixed_span for query in self.queries.values())
        return in_time or any(span and earliest_ms < span.start_ms for span in awaited)

    def expect_repeats(self) -> None:
        """A counter's noise allows for each event once, so it gives up those it may have had."""
        # No event is accepted from more than an hour ahead.
        self.repeats_through_ms = (
            now_ms() + UNIT_MS["h"] if self.latest_ms is None else self.latest_ms
        )
        counting = {item.plan.query for item in self.windows if isinstance(item, CountingWindow)}
        counting |= {name for name, query in self.queries.items() if query.counts_events}
        for name in sorted(counting):
            self.note_gap(Gap("data_loss", self.repeats_through_ms + 1, name))

    def note_gap(self, gap: Gap) -> None:
        """Also forgets the gaps that this one contains."""
        self.gaps = [
            old
            for old in self.gaps
            if (old.flag, old.query) != (gap.flag, gap.query)
            or not gap.from_ms <= old.from_ms <= old.until_ms <= gap.until_ms
        ] + [gap]

    @property
    def due_ms(self) -> int:
        return min((window.due_ms for window in self.windows), default=NEVER_MS)

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        measurements = []
        for window in sorted(self.windows, key=lambda window: window.closes_ms):
            if watermark_ms >= window.closes_ms:
                measurements += self._close_through(window, NEVER_MS)
            elif window.interim_at(watermark_ms) > window.sequence:
                flags = self._flags(window)
                measurements += window.advance(watermark_ms, flags, self.ledger)
        return measurements

    def close_all(self, now_ms: int = NEVER_MS) -> Iterator[Measurement]:
        """Close for good every window that has begun. One that has not ended is flagged partial.

        A window opened early, by a fast clock, stays: closing it would forfeit all its events.
        """
        for window in sorted(self.windows, key=lambda window: window.plan.end_ms):
            if window.plan.start_ms <= now_ms:
                yield from self._close_through(window, now_ms)

    def honour(self, announcements: frozenset[str]) -> None:
        """Re-randomise every window, once, if any of these pending announcements is new."""
        if announcements - self.announcements:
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
                if name not in self.queries or self.queries[name].counts_events:
                    self.ledger.forfeit(name, account.end_ms)
                    continue
                left = Budget(account.state_nanos, account.allowance_nanos - account.spent_nanos)
                span = Span(account.start_ms, account.end_ms)
                epsilon = (account.state_nanos + account.allowance_nanos) / NANOS
                query = self.queries[name].model_copy(update={"epsilon": epsilon})
                self.open(query, span, left).skip_to(account.sequence)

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
        return window if holds and not rolls else None

    def _route(
        self, name: str, times: Times, rows: NDArray[np.intp], watermark_ms: int
    ) -> Iterator[tuple[OpenWindow | None, NDArray[np.intp]]]:
        """Runs of `rows`, which are in time order, with their window; None for a late run."""
        first = 0
        while first < rows.size:
            instant_ms = int(times[first])
            window, span = self._locate(name, instant_ms, watermark_ms)
            if span is None:
                return
            before_window = instant_ms < span.start_ms
            end = int(np.searchsorted(times, span.start_ms if before_window else span.end_ms))
            if not before_window:
                yield window, rows[first:end]
            first = end

    def _roll(
        self, name: str, times: Times, rows: NDArray[np.intp], watermark_ms: int
    ) -> Iterator[tuple[OpenWindow | None, NDArray[np.intp]]]:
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
                yield None, rows[first:end]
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

    def _locate(
        self, name: str, instant_ms: int, watermark_ms: int
    ) -> tuple[OpenWindow | None, Span | None]:
        """The stretch that holds this instant or comes next, and its window, opened if need be."""
        windows = self._open[name]
        place = bisect.bisect_right(windows, instant_ms, key=lambda window: window.plan.next_ms)
        following = windows[place] if place < len(windows) else None
        query = self.queries.get(name)
        span = stretch_from(query, instant_ms) if query else None
        if following and (
            span is None or following.plan.start_ms <= max(instant_ms, span.start_ms)
        ):
            return following, Span(following.plan.start_ms, following.plan.next_ms)
        if query is None or span is None or instant_ms < span.start_ms:
            return None, span

        taken_ms = self.ledger.released_through_ms(name)
        end_ms = min(span.end_ms, following.plan.start_ms if following else NEVER_MS)
        if instant_ms < taken_ms:
            return None, Span(span.start_ms, min(end_ms, taken_ms))
        start_ms = max(
            span.start_ms, taken_ms, windows[place - 1].plan.next_ms if place else DAWN_MS
        )
        span = Span(start_ms, end_ms)
        if window_end_ms(query, span) + query.grace_ms <= watermark_ms:
            return None, span
        window = self.open(query, span)
        for later in windows[place + 1 : place + query.overlap]:
            plan = later.plan
            alike = (stretch_from(query, plan.start_ms), rolling_end_ms(query, plan.start_ms))
            rolls_alike = alike == (Span(plan.start_ms, plan.next_ms), plan.end_ms)
            if plan.start_ms < window.plan.end_ms and not rolls_alike:
                # It opened under another definition, and took events that this one now wants.
                self.note_gap(Gap("partial", start_ms + 1, name, start_ms))
        window.skip_to(window.interim_at(watermark_ms))
        return window, span

    def open(self, query: QueryConfig, stretch: Span, budget: Budget | None = None) -> OpenWindow:
        """Sizes learnt from releases give way to the configured ones where they leave no room."""
        span = Span(stretch.start_ms, window_end_ms(query, stretch))
        count = sum(map(len, self._open.values()))
        for users in (expected_users(query, self.sizes.get(query.name)), query.users_by_group):
            plan = make_plan(query, span, self._entropy, budget, users)
            if self._open_bytes + plan.size_bytes <= MOST_OPEN_BYTES and count < MOST_OPEN_WINDOWS:
                break
        else:
            raise PanstreamError(
                f"query {query.name!r}: no room beside the {count:,} open windows (the limits are "
                f"{MOST_OPEN_WINDOWS:,} windows and {MOST_OPEN_BYTES >> 30} GiB); use a longer "
                "window, a shorter grace, fewer expected_users, or a shorter stretch of events"
            )
        window = window_class(plan).start(bound(plan, query, stretch), self._entropy)
        self._insert(window)
        return window

    def _insert(self, window: OpenWindow) -> None:
        plan = window.plan
        windows = self._open.setdefault(plan.query, [])
        place = bisect.bisect(windows, plan.start_ms, key=_start_ms)
        windows.insert(place, window)
        self._open_bytes += plan.size_bytes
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
            self._open_bytes -= plan.size_bytes
            flags = self._flags(window, cut_short=now_ms < plan.end_ms)
            finals = window.close(min(plan.end_ms, now_ms), flags, self.ledger)
            query = self.queries.get(plan.query)
            if query and (sizes := resized(query, self.sizes.get(plan.query), finals)):
                self.sizes[plan.query] = sizes
            measurements += finals
        return measurements

    def _flags(self, window: OpenWindow, *, cut_short: bool = False) -> tuple[str, ...]:
        flags = {
            gap.flag
            for gap in self.gaps
            if gap.from_ms <= window.plan.start_ms < gap.until_ms
            and gap.query in (None, window.plan.query)
        }
        if cut_short:
            flags.add("partial")
        if window.plan.groups[0].layout.rerandomised:
            flags.add("rerandomised")
        return tuple(sorted(flags))


def bound(plan: Plan, query: QueryConfig, stretch: Span) -> Plan:
    """The promise that the core holds a plan to comes from the config, and not from the planner."""
    return replace(
        plan,
        query=query.name,
        start_ms=stretch.start_ms,
        next_ms=stretch.end_ms,
        end_ms=window_end_ms(query, stretch),
        epsilon=query.epsilon,
        user_in_group=not query.splits_users,
    )


def _start_ms(window: OpenWindow) -> int:
    return window.plan.start_ms
