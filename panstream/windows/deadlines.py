"""The times that a watermark must stop at, as the queries' calendars give them."""

from collections import deque
from collections.abc import Collection

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS
from panstream.config.calendar import oldest_open, span_from
from panstream.config.query import QueryConfig
from panstream.config.values import Period
from panstream.core.names import Role

# How many windows a partition may run ahead of one that has nothing to read.
_LEAD_WINDOWS = 2
# An event is `future` when it is this many of the shortest windows ahead of its Kafka time.
_FUTURE_WINDOWS = 10


class Deadlines:
    def __init__(self, queries: Collection[QueryConfig]) -> None:
        self._queries = queries
        self._drawing = [query for query in queries if query.draws]
        # The stretches between two deadlines that were asked about last.
        self._known: deque[range] = deque(maxlen=4)
        lengths_ms = [query.window.longest_ms for query in queries if query.window != "all"]
        self.most_ahead_ms = _FUTURE_WINDOWS * min(lengths_ms)
        # A record agrees with its Kafka time if it was written no later than this after its own.
        self.longest_delay_ms = max(query.grace_ms for query in queries) + UNIT_MS["m"]

    def after(self, time_ms: int) -> int:
        """The next time at which a window of any query could have a release due."""
        known = next((span for span in self._known if time_ms in span), None)
        if known is None:
            known = range(time_ms, min(next_deadline_ms(q, time_ms) for q in self._queries))
            self._known.append(known)
        return known.stop

    def close_after(self, time_ms: int) -> int:
        """The next time at which a window of any query closes."""
        return min(_closing_ms(query, time_ms, query.grace_ms) for query in self._queries)

    def arcs_freed_after(self, time_ms: int) -> int:
        """The next time at which a window that draws on the budget closes."""
        closes_ms = (_closing_ms(query, time_ms, query.grace_ms) for query in self._drawing)
        return min(closes_ms, default=NEVER_MS)

    def horizon_ms(self, time_ms: int) -> int:
        """How far the other partitions may go while one is stalled at this time."""
        spans = ((span_from(query, time_ms), query.grace_ms) for query in self._queries)
        ends_ms = (s.end_ms + _LEAD_WINDOWS * s.longest_ms + grace_ms for s, grace_ms in spans if s)
        return min(ends_ms, default=NEVER_MS)

    def oldest_starts_ms(self, watermark_ms: int) -> list[int]:
        """For each query, the time before which records are late. A fixed window sets none."""
        if watermark_ms == DAWN_MS:
            return [DAWN_MS]
        oldest = (
            oldest_open(q, watermark_ms) if isinstance(q.window, Period) else None
            for q in self._queries
        )
        return [span.start_ms if span else DAWN_MS for span in oldest]


def next_deadline_ms(query: QueryConfig, watermark_ms: int) -> int:
    """The next time at which a window of this query, open or not, could have a release due."""
    # Lost users are counted best if all partitions finish one window before they begin the next.
    delays = {query.grace_ms, 0 if query.role is Role.GROWTH else query.provisional_after_ms}
    deadline_ms = min(_closing_ms(query, watermark_ms, ms) for ms in delays if ms is not None)
    if query.publish_every_ms and (span := span_from(query, watermark_ms)):
        slots = max(watermark_ms - span.start_ms, 0) // query.publish_every_ms + 1
        return min(deadline_ms, span.start_ms + slots * query.publish_every_ms, span.end_ms)
    return deadline_ms


def _closing_ms(query: QueryConfig, watermark_ms: int, delay_ms: int) -> int:
    """The next time that is so long after the end of one of the query's windows."""
    closing = span_from(query, watermark_ms - delay_ms)
    return closing.end_ms + delay_ms if closing else NEVER_MS
