"""Counts batches into the windows of every query, and measures the windows when they are due."""

import contextlib
import functools
import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.budget import BudgetConfig, promise_of
from panstream.config.calendar import stretch_from
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.epsilon import NANOS
from panstream.core.keeper.window import Need
from panstream.core.ledger import Account, Ledger
from panstream.core.names import Role, Unit, role_of
from panstream.core.plan import Allowance, Measurement
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.core.window import ArcsHeldError
from panstream.planning.budget.refusals import SkippedError
from panstream.planning.budget.spent import state_nanos
from panstream.questions.catalogue import tables_of
from panstream.windows.batch import Batch, Needs, Rows
from panstream.windows.completeness.coverage import Coverage, Gap, Shortfall, is_uncovered
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.lists.choosing import Surveyed
from panstream.windows.needs import plan_needs, query_needs
from panstream.windows.opening import LeftOutError, Opener
from panstream.windows.routing import Overlap, Router, TimedRows, open_windows
from panstream.windows.sizing import Sizes, learnt
from panstream.windows.timeline import Silence, Timeline
from panstream.windows.times import Grain
from panstream.windows.window import OpenEventWindow, OpenMaskedWindow, OpenWindow

# So many empty windows are released before a checkpoint gets its chance.
_EMPTY_AT_ONCE = 16


@dataclass
class Repeats:
    """Which events a log that was replaced may bring again. A counter must not take them twice."""

    # The latest time of any event read. None where the checkpoint did not say.
    latest_ms: int | None = MIN_MS
    # Events up to this time may have been read before.
    through_ms: int = MIN_MS


class Pending(msgspec.Struct, frozen=True):
    """A release that stopped to ask the keeper. It is made again, just so, with the answers."""

    watermark_ms: int
    # Set where it closes every window that has begun.
    finalized_ms: int | None = None


class Engine:
    """Holds the open windows of every query, and the ledger that pays for their releases.

    Without `in_order`, any window that was never released can be counted, in any order. Any number
    of tables can then exist at once, so only the releases are protected.
    """

    _timeline_class = Timeline

    def __init__(
        self,
        queries: Iterable[QueryConfig],
        ledger: Ledger | None = None,
        *,
        budget: BudgetConfig | None = None,
        entropy: Entropy = SYSTEM_ENTROPY,
        coverage: Coverage | None = None,
        windows: Iterable[OpenWindow] = (),
        sizes: Mapping[str, Sizes] | None = None,
        repeats: Repeats | None = None,
        announcements: frozenset[str] = frozenset(),
        in_order: bool = True,
        pending: Pending | None = None,
        surveyed: Mapping[str, Surveyed] = {},
    ) -> None:
        self._pending = pending
        self.queries = {query.name: query for query in tables_of(queries)}
        self.ledger = ledger or Ledger()
        grain = Grain.of(self.queries.values())
        self.coverage = coverage or (Coverage(grain) if in_order else Coverage.nothing(grain))
        self.sizes = {name: item for name, item in (sizes or {}).items() if name in self.queries}
        lists = {name for name, query in self.queries.items() if query.top}
        self.surveyed = {name: item for name, item in surveyed.items() if name in lists}
        # The pending announcements of intrusions that the cells already allow for.
        self.announcements = announcements
        self.opener = self._make_opener(
            self.queries, budget, self.ledger, self.sizes, entropy, in_order, self.surveyed
        )
        self._timelines: dict[str, Timeline] = {}
        for name in self.queries:
            self._timeline(name)
        for window in windows:
            self._timeline(window.plan.query).insert(window)
        # Only counters of events need it, so without them it keeps no time.
        self.repeats = (repeats or Repeats()) if self._counting() else None

    @property
    def windows(self) -> list[OpenWindow]:
        return [window for timeline in self._timelines.values() for window in timeline.windows]

    @property
    def masked_windows(self) -> list[OpenMaskedWindow]:
        return [window for window in self.windows if isinstance(window, OpenMaskedWindow)]

    @property
    def keeper_needs(self) -> set[Need]:
        """What masked windows wait for. Until that is done, nothing is counted or released."""
        return {need for window in self.masked_windows if (need := window.need)}

    @property
    def pending(self) -> Pending | None:
        is_asked = self._pending and any(window.is_asked for window in self.masked_windows)
        return self._pending if is_asked else None

    @property
    def needs(self) -> Needs:
        needs = [*map(query_needs, self.queries.values())]
        needs += [plan_needs(window.plan) for window in self.windows]
        return functools.reduce(operator.or_, needs)

    def add(
        self, batch: Batch, watermark_ms: int = MIN_MS, overlaps: Mapping[str, Overlap] = {}
    ) -> Router:
        """Counts the usable rows. The result says which were in time, and which turned away."""
        repeats_ms = self.repeats.through_ms if self.repeats else MIN_MS
        router = Router(batch, self.coverage.records, watermark_ms, repeats_ms)
        rows = np.flatnonzero(batch.reasons == 0)
        if not rows.size:
            return router
        times_ms = batch.times_ms if rows.size == len(batch) else batch.times_ms[rows]
        usable = TimedRows(rows, times_ms)
        if self.repeats and self.repeats.latest_ms is not None:
            self.repeats.latest_ms = max(self.repeats.latest_ms, usable.span.end_ms - 1)
        for name, timeline in self._timelines.items():
            router.route(timeline, usable, overlaps.get(name, Overlap()))
        if not (overlaps or router.turned_away):
            self.coverage.note_counted(usable.span)
        elif (kept := router.in_time & (batch.reasons == 0)).any():
            self.coverage.note_counted(TimedRows(rows, batch.times_ms[kept]).span)
        for span in filter(None, (query.fixed_span for query in self.queries.values())):
            router.in_time[rows[usable.times_ms < span.start_ms]] = True
        return router

    def open_for(self, batch: Batch, rows: Rows, watermark_ms: int) -> None:
        """Opens the windows that these rows would be counted in, unless one must await a survey."""
        if rows.size:
            usable = TimedRows(rows, batch.times_ms.take(rows))
            with self.opener.surveyor.waiting():
                for timeline in self._timelines.values():
                    open_windows(timeline, usable, watermark_ms)

    def survey_files(self, ballots: BallotBox, watermark_ms: int) -> bool:
        """Takes the surveys of the windows that these files would open. Says if there were any."""
        with self.opener.surveyor.waiting(only_asks=True):
            for name in ballots.queries:
                if (times_ms := ballots.times_ms(name)).size:
                    rows = TimedRows(np.arange(times_ms.size), times_ms)
                    open_windows(self._timelines[name], rows, watermark_ms)
        return self.opener.surveyor.run(ballots)

    def expect_files(
        self, watermark_ms: int, is_wanted: Callable[[QueryConfig, Span], bool]
    ) -> None:
        self.opener.expect_files(watermark_ms, is_wanted)
        for window in self.windows:
            window.deferred = []

    def expect_repeats(self, now_ms: int) -> None:
        """Gives up the events that a counter may have had, since its noise allows for each once."""
        if self.repeats:
            # No event is accepted from more than an hour ahead.
            latest_ms = self.repeats.latest_ms
            self.repeats.through_ms = now_ms + UNIT_MS["h"] if latest_ms is None else latest_ms
            for name in sorted(self._counting()):
                self.coverage.note_gap(Gap("data_loss", self.repeats.through_ms + 1, name))

    @property
    def due_ms(self) -> int:
        times_ms = [window.due_ms for window in self.windows]
        return min(times_ms + [item.closes_ms for item in self._silences()], default=NEVER_MS)

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        """Measures what is due. In a long silence it stops early, so as to delay no checkpoint.

        If the keeper must answer first, it measures nothing, and leaves the release `pending`.
        """

        def is_due(turn: OpenWindow | Silence) -> bool:
            return turn.closes_ms <= watermark_ms

        interims = {window: window.interim_due(watermark_ms) for window in self.masked_windows}
        if not self._ask(interims | self._finals(is_due), Pending(watermark_ms)):
            return []
        measurements, empties = [], 0
        for window in self._take(is_due, watermark_ms):
            measurements += self._close(window, NEVER_MS)
            empties += window.empty
            if window.empty and empties == _EMPTY_AT_ONCE:
                return measurements
        for timeline in self._timelines.values():
            timeline.expire(watermark_ms)
        for window in sorted(self.windows, key=lambda item: self._order(item, watermark_ms)):
            if window.interim_at(watermark_ms) > window.sequence:
                made = window.advance(watermark_ms, self._flags(window), self.ledger)
                measurements += self._with_shortfall(made)
        return measurements

    def close_all(
        self, now_ms: int = NEVER_MS, begun_by_ms: int = NEVER_MS
    ) -> Iterator[Measurement]:
        """Close for good every window that has begun. One that has not ended is flagged partial.

        A window opened early, by a fast clock, stays: closing it would forfeit all its events.
        """
        last_ms = min(now_ms, begun_by_ms)

        def has_begun(item: OpenWindow | Silence) -> bool:
            if isinstance(item, Silence):
                return item.first.start_ms <= last_ms
            return item.plan.start_ms <= last_ms or not self.opener.in_order

        if self._ask(self._finals(has_begun), Pending(begun_by_ms, now_ms)):
            for window in self._take(has_begun, NEVER_MS):
                yield from self._close(window, now_ms)

    def release_pending(self) -> list[Measurement]:
        """Goes on with the release that stopped for the keeper. It may stop again."""
        assert self._pending
        if self._pending.finalized_ms is None:
            return self.release_due(self._pending.watermark_ms)
        return list(self.close_all(self._pending.finalized_ms, self._pending.watermark_ms))

    def honour(self, announcements: frozenset[str]) -> None:
        """Re-randomise every window, once, if any of these pending announcements is new."""
        if announcements - self.announcements:
            if plans := [window.plan for window in self.windows if not window.masked]:
                seen = (max(plan.end_ms for plan in plans), state_nanos(plans))
                self.ledger.intrusions.append(seen)
            for window in self.windows:
                window.rerandomise(self.ledger)
        self.announcements = announcements

    def reopen_accounts(self, loss: str) -> None:
        """After a loss of state, go on with windows that had begun to spend, on what is left.

        `loss` names that loss. It is the same again only if nothing has gone out in between.
        """
        for name, history in self.ledger.queries.items():
            for account in list(history.accounts):
                with contextlib.suppress(SkippedError, ArcsHeldError, LeftOutError):
                    if window := self._reopen(name, account):
                        self._timeline(name).insert(window)
                        window.skip_to(account.sequence)
                        continue
                # A counter's later events are in no release yet, so they get a window of their own.
                through_ms = account.counted_through_ms
                self.ledger.forfeit(name, account.end_ms if through_ms is None else through_ms)

    def open(self, query: QueryConfig, stretch: Span) -> OpenWindow:
        """Opens a window before any event asks for it."""
        window = self.opener.start(self.opener.plan(query, stretch, self.sizes))
        self._timeline(query.name).insert(window)
        return window

    def wipe(self) -> None:
        for window in self.windows:
            window.wipe()
        self._timelines.clear()

    def _ask(self, numbers: Mapping[OpenMaskedWindow, int], release: Pending) -> bool:
        """Asks for the readings of these numbers, where not 0. Says if all have their answers."""
        for window, number in numbers.items():
            if number:
                window.ask(number, final=number == window.final_number)
                self._pending = release
        return not self.keeper_needs

    def _finals(self, is_due: Callable[[OpenWindow], bool]) -> dict[OpenMaskedWindow, int]:
        """The last readings of the masked windows that `_take` would close."""
        closing = [
            window
            for timeline in self._timelines.values()
            for window in itertools.dropwhile(lambda w: not is_due(w), reversed(timeline.windows))
        ]
        return {w: w.final_number for w in closing if isinstance(w, OpenMaskedWindow)}

    def _make_opener(self, *arguments: Any) -> Opener:
        return Opener(*arguments)

    def _reopen(self, name: str, account: Account) -> OpenWindow | None:
        """Starts a window on what its account has left, unless the query can no longer use that."""
        query, stretch = self.queries.get(name), Span(account.start_ms, account.end_ms)
        if query is None or query.unit is Unit.EVENT or account.counted_through_ms is not None:
            return None
        if query.draws != account.in_rho:
            return None
        if not query.draws:
            query = self.opener.with_charged_roles(query, stretch, self.ledger)
            nanos = (account.state_nanos + account.allowance_nanos) / promise_of(query).share
            query = query.model_copy(update={"epsilon": math.ceil(nanos) / NANOS})
        left = Allowance(account.state_nanos, account.allowance_nanos - account.spent_nanos)
        return self.opener.start(self.opener.plan(query, stretch, self.sizes, left))

    def _timeline(self, name: str) -> Timeline:
        if name not in self._timelines:
            query = self.queries.get(name)
            self._timelines[name] = self._timeline_class(name, query, self.opener, self.coverage)
        return self._timelines[name]

    def _counting(self) -> set[str]:
        names = {item.plan.query for item in self.windows if isinstance(item, OpenEventWindow)}
        return names | {name for name, query in self.queries.items() if query.unit is Unit.EVENT}

    def _silences(self) -> Iterator[Silence]:
        return filter(None, (timeline.silence() for timeline in self._timelines.values()))

    def _take(
        self, is_due: Callable[[OpenWindow | Silence], bool], watermark_ms: int
    ) -> Iterator[OpenWindow]:
        """Removes the windows that are due, in order. An empty one is opened for that."""
        order = functools.partial(self._order, watermark_ms=watermark_ms)
        waiting = deque(sorted(filter(is_due, self.windows), key=order))
        while turns := [*itertools.islice(waiting, 1), *filter(is_due, self._silences())]:
            first = min(turns, key=order)
            if isinstance(first, Silence):
                last = self._timelines[first.query.name].open_empty(first, watermark_ms)
            else:
                last = waiting.popleft()
            for window in self._timelines[last.plan.query].take_through(last) if last else ():
                # Another worker's plan may give an empty window longer.
                if not window.empty or window.closes_ms <= watermark_ms:
                    yield window
            for timeline in self._timelines.values() if last else ():
                timeline.note_arcs_freed()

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
        rank = min(list(self._timelines).index(name), len(self.queries))
        return time_ms, role_of(name) is Role.MAIN, rank

    def _close(self, window: OpenWindow, now_ms: int) -> list[Measurement]:
        plan, coverage = window.plan, self.coverage
        as_of_ms = plan.end_ms if plan.end_ms == NEVER_MS else min(plan.end_ms, now_ms)
        flags = self._flags(window, cut_short=as_of_ms < plan.end_ms)
        finals = window.close(max(as_of_ms, plan.start_ms), flags, self.ledger)
        finals = self._with_shortfall(finals)
        coverage.records.close(plan.query, plan.start_ms)
        coverage.traffic.round_off(as_of_ms)
        if window.empty:
            # Tables that shrank through a silence would be too small for the users who follow it.
            return finals
        if self.opener.in_order:
            coverage.forget(min([plan.start_ms, *(item.plan.start_ms for item in self.windows)]))
        query = self.queries.get(plan.query)
        if query and (sizes := learnt(query, self.sizes.get(plan.query), finals)):
            self.sizes[plan.query] = sizes
        return finals

    def _flags(self, window: OpenWindow, *, cut_short: bool = False) -> tuple[str, ...]:
        """The flags that are known before the window is measured."""
        flags = self.coverage.flags(window.plan) | ({"partial"} if cut_short else set())
        if window.plan.groups[0].layout.rerandomised:
            flags.add("rerandomised")
        return tuple(sorted(flags))

    def _with_shortfall(self, measurements: list[Measurement]) -> list[Measurement]:
        """Flags the measurements of one window for what it lacks, each by its own error."""
        if not measurements:
            return []
        plan, shortfall = measurements[-1].plan, self._shortfall(measurements[-1])
        if is_uncovered(Span(plan.start_ms, plan.end_ms), self.coverage.unread):
            shortfall = Shortfall(1, shortfall.uncounted)
        return [shortfall.flagged(item) for item in measurements]

    def _shortfall(self, measurement: Measurement) -> Shortfall:
        plan, query = measurement.plan, self.queries.get(measurement.plan.query)
        so_far = Span(plan.start_ms, measurement.as_of_ms)
        # What came during a stretch that was cut short is counted under the calendar's start.
        stretch = stretch_from(query, plan.start_ms) if query else None
        first_ms = min(plan.start_ms, stretch.start_ms if stretch else NEVER_MS)
        odds = self.coverage.records.uncounted_odds(plan.query, Span(first_ms, plan.end_ms))
        return Shortfall(self.coverage.unseen_share(so_far), odds)
