"""Gives an engine the topic's records, which take over from where any files ended."""

from collections.abc import Iterable

import numpy as np

from panstream.clock import DAWN_MS
from panstream.config.values import Span
from panstream.windows.batch import Batch, Times
from panstream.windows.completeness import uncounted
from panstream.windows.engine import Engine
from panstream.windows.filters import Mask
from panstream.windows.partitions import Progress
from panstream.windows.routing import Overlap
from panstream.windows.window import Rows


class TopicCounter:
    """A straggler is written to Kafka at most `longest_delay_ms` after its own time."""

    def __init__(self, engine: Engine, longest_delay_ms: int, progress: Iterable[Progress]) -> None:
        self._engine, self._longest_delay_ms = engine, longest_delay_ms
        # How long after its own time the last counted record was written. Loads of history lag far.
        lags_ms = (item.lag_ms for item in progress)
        self._lag_ms = min((lag_ms for lag_ms in lags_ms if lag_ms is not None), default=0)

    def add(self, batch: Batch, written_ms: Times, watermark_ms: int) -> Mask:
        """Returns which rows were in time, or early, for some query, whatever its filter says."""
        coverage, queries = self._engine.coverage, self._engine.queries
        rejected, overlaps = uncounted.by_kind(batch.reasons), self._overlaps(batch, written_ms)
        files_ms, times_ms = coverage.files.span.end_ms, batch.times_ms
        router = self._engine.add(batch, watermark_ms, overlaps)
        if not (overlaps or batch.reasons.any()):
            coverage.traffic.note(times_ms)
            self._lag_ms = written_ms.item(-1) - times_ms.item(-1)
            return router.in_time
        is_counted = batch.reasons == 0
        coverage.traffic.note(times_ms[(is_counted | router.in_time) & (times_ms >= files_ms)])
        if (counted := np.flatnonzero(is_counted)).size:
            self._lag_ms = written_ms.item(counted[-1]) - times_ms.item(counted[-1])

        def times_of(rows: Rows) -> Times:
            if counted.size:
                came_ms = uncounted.times_in_topic(batch, counted, rows, written_ms)
            else:
                came_ms = np.maximum(written_ms[rows] - self._lag_ms, watermark_ms)
            # The files had the rejected records of their time too.
            return np.where(came_ms < files_ms, DAWN_MS, came_ms)

        for kind, rows in rejected.items():
            if rows.size:
                uncounted.charge(coverage.records, queries.values(), kind, times_of(rows))
        uncounted.charge_turned_away(coverage.records, queries, router.turned_away, times_of)
        return router.in_time

    def _overlaps(self, batch: Batch, written_ms: Times) -> dict[str, Overlap]:
        """Also charges the stragglers that came after the files ended, which those may lack."""
        coverage, queries, times_ms = self._engine.coverage, self._engine.queries, batch.times_ms
        if (files_ms := coverage.files.span.end_ms) == DAWN_MS:
            return {}
        if not (is_repeat := (times_ms < files_ms) & (batch.reasons == 0)).any():
            return {}
        on_its_way = (written_ms >= files_ms) & (written_ms <= times_ms + self._longest_delay_ms)
        doubtful_ms = times_ms[is_repeat & on_its_way]
        uncounted.charge(coverage.records, queries.values(), "uncounted", doubtful_ms)
        return dict.fromkeys(queries, Overlap([Span(DAWN_MS, files_ms)]))
