"""Gives the rows of a batch to a query's windows, and counts those that none of them can take."""

import bisect
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panstream.clock import MIN_MS, NEVER_MS
from panstream.config.calendar import oldest_open, span_from, stretch_from
from panstream.config.values import Span
from panstream.core.names import Role
from panstream.windows.batch import Batch, Mask, Reason, Rows, Times
from panstream.windows.completeness.records import WindowRecords
from panstream.windows.states import WindowState
from panstream.windows.timeline import Timeline, WindowAt
from panstream.windows.times import Spans, holding, shared
from panstream.windows.window import OpenEventWindow, OpenWindow

_REJECTED_AS = {WindowState.CLOSED: Reason.LATE, WindowState.EARLY: Reason.FUTURE}


class Overlap(NamedTuple):
    """The time in which a query has had a batch's events before, from files or from the topic."""

    # Rows of this time are passed over, as if they were not there.
    repeated: Spans = ()
    # Rows of this time may be repeats or stragglers. They are passed over, and count as late.
    doubtful: Spans = ()


class TimedRows:
    """Some rows of a batch, at least one, and their times."""

    def __init__(self, rows: Rows, times_ms: Times) -> None:
        self.rows, self.times_ms = rows, times_ms
        self.span = Span(int(times_ms.min()), int(times_ms.max()) + 1)

    @cached_property
    def in_order(self) -> tuple[Rows, Times]:
        order = np.argsort(self.times_ms, kind="stable")
        return self.rows.take(order), self.times_ms.take(order)

    def split(self, spans: Spans) -> "tuple[Rows, TimedRows | None]":
        if not spans or spans[-1].end_ms <= self.span.start_ms:
            return self.rows[:0], self
        inside = holding(spans, self.times_ms)
        rest = None if inside.all() else TimedRows(self.rows[~inside], self.times_ms[~inside])
        return self.rows[inside], rest


class Router:
    """Routes one batch. Rows that a query turns away get that reason in the batch."""

    def __init__(
        self, batch: Batch, records: WindowRecords, watermark_ms: int, repeats_through_ms: int
    ) -> None:
        self._batch, self._records = batch, records
        self._watermark_ms, self._repeats_through_ms = watermark_ms, repeats_through_ms
        # Which rows were in time for some query, whatever its filter says.
        self.in_time: Mask = np.zeros(len(batch), bool)
        # For each query, the rows that it turned away. A row can be listed twice.
        self.turned_away: dict[str, list[Rows]] = {}

    def route(self, timeline: Timeline, usable: TimedRows, overlap: Overlap) -> None:
        _, fresh = usable.split(overlap.repeated)
        if fresh:
            doubtful, fresh = fresh.split(overlap.doubtful)
            self._doubt(timeline, doubtful)
        if not fresh:
            return
        for found, rows in _stretches(timeline, fresh, self._watermark_ms):
            start_ms = found.stretch.start_ms
            if found.state is WindowState.CLOSED:
                self._records.count_late(timeline.name, start_ms, rows.size)
            elif found.state is not WindowState.EARLY:
                self._records.of(timeline.name, start_ms).in_time += rows.size
            elif timeline.is_remembered(start_ms):
                self._records.of(timeline.name, start_ms).uncounted += rows.size
            if reason := _REJECTED_AS.get(found.state):
                self._turn_away(timeline, rows, reason)
            else:
                self._give(timeline, found.window, rows)
        self._roll(timeline, fresh)

    def _doubt(self, timeline: Timeline, rows: Rows) -> None:
        """Rejects rows that may be repeats, and charges an open window with its own."""
        if rows.size and (query := timeline.query):
            oldest, times_ms = oldest_open(query, self._watermark_ms), self._batch.times_ms[rows]
            is_open = times_ms >= (oldest.start_ms if oldest else NEVER_MS)
            self._records.charge([query], "uncounted", times_ms[is_open])
            self._batch.reasons[rows[is_open]] = Reason.LATE
            self._turn_away(timeline, rows[~is_open], Reason.LATE)

    def _roll(self, timeline: Timeline, fresh: TimedRows) -> None:
        """Gives each rolling window the rows that lie past its own stretch."""
        for late in _open_earlier(timeline, fresh, self._watermark_ms):
            self._turn_away(timeline, late, Reason.LATE)
        if not timeline.rolling_ms:
            return
        rows, times_ms = fresh.in_order
        earliest, latest = (
            bisect.bisect_left(timeline.windows, time_ms, key=lambda item: item.plan.start_ms)
            for time_ms in (times_ms[0] - timeline.rolling_ms, times_ms[-1])
        )
        for window in timeline.windows[earliest:latest]:
            first, end = times_ms.searchsorted([window.plan.next_ms, window.plan.end_ms])
            if first < end:
                self._give(timeline, window, rows[first:end])

    def _give(self, timeline: Timeline, window: OpenWindow | None, rows: Rows) -> None:
        """Counts the rows. Those of a blocked or skipped window were in time all the same."""
        batch = self._batch
        self.in_time[slice(None) if rows.size == len(batch) else rows] = True
        if window is None:
            return
        plan = window.plan
        if isinstance(window, OpenEventWindow):
            if self._repeats_through_ms > MIN_MS:
                rows = rows[batch.times_ms[rows] > self._repeats_through_ms]
            self._turn_away(timeline, rows[batch.times_ms[rows] < window.open_ms], Reason.LATE)
        elif plan.role is Role.GROWTH and self._watermark_ms >= plan.next_ms + plan.grace_ms:
            # The first of its two windows has closed, and lacks these users.
            rows = rows[batch.times_ms[rows] >= plan.next_ms]
        window.add(*batch.under(plan.id_edition, rows))

    def _turn_away(self, timeline: Timeline, rows: Rows, reason: Reason) -> None:
        if rows.size:
            self._batch.reasons[rows] = reason
            self.turned_away.setdefault(timeline.name, []).append(rows)


def open_windows(timeline: Timeline, usable: TimedRows, watermark_ms: int) -> None:
    """Opens the windows that `Router.route` would, and counts nothing."""
    found = timeline.find(usable.span.start_ms, watermark_ms)
    if found and shared(found.stretch, usable.span) == usable.span:
        usable = TimedRows(usable.rows[:1], usable.times_ms[:1])  # one stands for them all
    for walk in (_stretches, _open_earlier):
        deque(walk(timeline, usable, watermark_ms), 0)


def _stretches(
    timeline: Timeline, fresh: TimedRows, watermark_ms: int
) -> Iterator[tuple[WindowAt, Rows]]:
    """Each stretch that has some of the rows. Rows that are all in one need no sorting."""
    found = timeline.find(fresh.span.start_ms, watermark_ms)
    if found and shared(found.stretch, fresh.span) == fresh.span:
        yield found, fresh.rows
        return
    first = 0
    while found:
        rows, times_ms = fresh.in_order
        lies_ahead = found.stretch.start_ms > times_ms[first]
        end = int(times_ms.searchsorted(found.stretch[0 if lies_ahead else 1]))
        if not lies_ahead:
            yield found, rows[first:end]
        if (first := end) == rows.size:
            return
        found = timeline.find(int(times_ms[first]), watermark_ms)


def _open_earlier(timeline: Timeline, fresh: TimedRows, watermark_ms: int) -> Iterator[Rows]:
    """Opens the rolling windows that began before the rows. Yields the rows that are late."""
    query, first = timeline.query, 0
    while query and query.overlap > 1 and first < fresh.rows.size:
        rows, times_ms = fresh.in_order
        oldest, own = (find(query, int(times_ms[first])) for find in (span_from, stretch_from))
        assert oldest
        assert own
        instant_ms = oldest.start_ms
        while instant_ms < own.start_ms:
            found = timeline.find(instant_ms, watermark_ms)
            assert found
            instant_ms = found.stretch.end_ms
        end = int(times_ms.searchsorted(own.end_ms))
        if oldest.end_ms + query.grace_ms <= watermark_ms:
            yield rows[first:end]
        first = end
