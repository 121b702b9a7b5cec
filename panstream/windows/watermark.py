"""Finds where a partition's records pass a deadline, so that a few wrong clocks cannot move it.

Walk along the records: up for each that speaks for passing, down for each that speaks against, and
never below zero. The partition passes where the walk last left zero before it was sure. Any smaller
run of early records is outvoted by those that follow it. A record that is already late has no vote,
since it would gain nothing by a wait.

There are two walks. In `by_event_time`, a record speaks for passing if all its events are
past the deadline. Under a budget, the next window cannot open until an earlier one has closed, so a
majority of stragglers must not hold that close up. `by_kafka_time` therefore lets the records that
were written on time end a grace, against all but those that were written before its end.
"""

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.calendar import oldest_open, span_from
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.names import Role
from panstream.windows.batch import Times

# How many windows a partition may run ahead of one that has nothing to read.
_LEAD_WINDOWS = 2
# An event is `future` when it is this many of the shortest windows ahead of its Kafka time.
_FUTURE_WINDOWS = 10
# A walk is sure when it is this many votes high.
SURE = 1000
# A walk that has stayed above zero for this many rows is sure too.
_LONGEST_WALK = 20 * SURE
# It takes so many overdue records, as in a load of history, to outvote one that is on time.
_OVERDUE_FOR_ONE = 20


class Deadlines:
    """The times that a watermark must stop at, as the queries' calendars give them."""

    def __init__(self, queries: Collection[QueryConfig]) -> None:
        self._queries = queries
        # The stretches between two deadlines that were asked about last.
        self._known: deque[range] = deque(maxlen=4)
        lengths_ms = [query.window.longest_ms for query in queries if query.window != "all"]
        self.most_ahead_ms = _FUTURE_WINDOWS * min(lengths_ms)
        # A record agrees with its Kafka time if it was written no later than this after its own.
        self.longest_delay_ms = max(query.grace_ms for query in queries) + UNIT_MS["m"]

    def after(self, time_ms: int) -> int:
        known = next((span for span in self._known if time_ms in span), None)
        if known is None:
            known = range(time_ms, min(next_deadline_ms(q, time_ms) for q in self._queries))
            self._known.append(known)
        return known.stop

    def close_after(self, time_ms: int, *, drawing: bool = False) -> int:
        """The next time at which a window closes, or with `drawing` one that frees its arcs."""
        queries = (query for query in self._queries if query.draws or not drawing)
        return min((_closing_ms(q, time_ms, q.grace_ms) for q in queries), default=NEVER_MS)

    def horizon_ms(self, time_ms: int) -> int:
        """How far the other partitions may go while one is stalled at this time."""
        spans = ((span_from(query, time_ms), query.grace_ms) for query in self._queries)
        ends_ms = (s.end_ms + _LEAD_WINDOWS * s.longest_ms + grace_ms for s, grace_ms in spans if s)
        return min(ends_ms, default=NEVER_MS)

    def oldest_starts_ms(self, watermark_ms: int) -> list[int]:
        """For each query, the time before which records are late. A fixed window sets none."""
        if watermark_ms == MIN_MS:
            return [MIN_MS]
        oldest = (
            oldest_open(q, watermark_ms) if isinstance(q.window, Period) else None
            for q in self._queries
        )
        return [span.start_ms if span else MIN_MS for span in oldest]


def next_deadline_ms(query: QueryConfig, watermark_ms: int) -> int:
    """The next time at which a window of this query, open or not, could have a release due."""
    # Lost users are counted best if all partitions finish one window before they begin the next.
    delays = {query.grace_ms, 0 if query.role is Role.GROWTH else query.provisional_after_ms}
    deadline_ms = min(_closing_ms(query, watermark_ms, ms) for ms in delays if ms is not None)
    if query.publish_every_ms and (span := span_from(query, watermark_ms)):
        steps = max(watermark_ms - span.start_ms, 0) // query.publish_every_ms + 1
        return min(deadline_ms, span.start_ms + steps * query.publish_every_ms, span.end_ms)
    return deadline_ms


def _closing_ms(query: QueryConfig, watermark_ms: int, delay_ms: int) -> int:
    """The next time that is so long after the end of one of the query's windows."""
    closing = span_from(query, watermark_ms - delay_ms)
    return closing.end_ms + delay_ms if closing else NEVER_MS


class Votes(NamedTuple):
    """For each row: the time that it votes for, or MIN_MS, and when it was written to Kafka.

    A record that wraps several events votes at its first row alone, so no cut, and no checkpoint,
    falls among its rows. `times_ms` has its earliest event, and `latest_ms` its latest.
    """

    times_ms: Times
    latest_ms: Times
    written_ms: Times

    @classmethod
    def cast(cls, times_ms: Times, written_ms: Times, records: Times) -> "Votes":
        """Makes the votes. `records` tells the rows' records apart. Rejected rows have MIN_MS."""
        if (changes := records[1:] != records[:-1]).all():
            return cls(times_ms, times_ms, written_ms)
        starts = np.flatnonzero(np.append(True, changes))
        firsts_ms = np.minimum.reduceat(np.where(times_ms == MIN_MS, NEVER_MS, times_ms), starts)
        earliest_ms, latest_ms = np.full((2, records.size), MIN_MS)
        earliest_ms[starts] = np.where(firsts_ms == NEVER_MS, MIN_MS, firsts_ms)
        latest_ms[starts] = np.maximum.reduceat(times_ms, starts)
        return cls(earliest_ms, latest_ms, written_ms)

    def of(self, rows: slice) -> "Votes":
        return Votes(self.times_ms[rows], self.latest_ms[rows], self.written_ms[rows])


class Passing(NamedTuple):
    # The rows before this one count before the deadline.
    row: int
    # The earliest time past the deadline that the rows from there on vote for.
    time_ms: int
    sure: bool


def by_event_time(
    votes: Votes, deadline_ms: int, late_until_ms: int, repeated: Span | None = None
) -> Passing | None:
    """Finds a passing by the events' own times. Those before `late_until_ms` are already late.

    Records that were written in the `repeated` time, which files have covered, speak against.
    """
    times_ms = votes.times_ms
    voting = times_ms >= max(late_until_ms, MIN_MS + 1)
    steps = np.where(times_ms >= deadline_ms, 1, -1) * voting
    if repeated:
        steps[(times_ms >= repeated.start_ms) & (votes.written_ms < repeated.end_ms)] = -1
    return _walk(steps, times_ms, SURE)


def by_kafka_time(
    votes: Votes, close_ms: int, late_until_ms: int, longest_delay_ms: int
) -> Passing | None:
    """Finds a passing by the records written within `longest_delay_ms` of their latest event."""
    times_ms, written_ms = votes.latest_ms, votes.written_ms
    on_time = times_ms >= written_ms - longest_delay_ms
    against = np.where(written_ms < close_ms, _OVERDUE_FOR_ONE, ~on_time)
    steps = np.where(times_ms >= close_ms, on_time * _OVERDUE_FOR_ONE, -against)
    voting = times_ms >= max(late_until_ms, MIN_MS + 1)
    return _walk(steps * voting, times_ms, SURE * _OVERDUE_FOR_ONE)


def _walk(steps: NDArray[np.int64], times_ms: Times, sure_height: int) -> Passing | None:
    ups, first = np.flatnonzero(steps > 0), 0
    while (next_up := int(ups.searchsorted(first))) < ups.size:
        first = int(ups[next_up])
        walk = np.cumsum(steps[first : first + _LONGEST_WALK])
        height = walk - np.minimum(np.minimum.accumulate(walk), 0)
        is_high = height >= sure_height
        end = int(is_high.argmax()) + 1 if is_high.any() else height.size
        if (grounded := np.flatnonzero(height[:end] == 0)).size:
            first += int(grounded[-1]) + 1
            continue
        time_ms = int(times_ms[ups[next_up : ups.searchsorted(first + end)]].min())
        return Passing(first, time_ms, sure=bool(is_high[end - 1] or end == _LONGEST_WALK))
    return None
