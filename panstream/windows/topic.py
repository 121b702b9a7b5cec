"""Gives an engine the topic's records, which take over from where any files ended."""

import numpy as np

from panstream.clock import DAWN_MS
from panstream.config.values import Span
from panstream.windows.batch import Batch, Times
from panstream.windows.completeness import uncounted
from panstream.windows.engine import Engine
from panstream.windows.filters import Mask
from panstream.windows.routing import Overlap
from panstream.windows.window import Rows


def add_from_topic(
    engine: Engine, batch: Batch, written_ms: Times, watermark_ms: int, longest_delay_ms: int
) -> Mask:
    """Returns which rows were in time, or early, for some query, whatever its filter says."""
    coverage, rejected, overlaps = engine.coverage, uncounted.by_kind(batch.reasons), {}
    files_ms, times_ms = coverage.files.span.end_ms, batch.times_ms
    if files_ms > DAWN_MS and (is_repeat := (times_ms < files_ms) & (batch.reasons == 0)).any():
        overlaps = dict.fromkeys(engine.queries, Overlap([Span(DAWN_MS, files_ms)]))
        # A straggler that was still on its way when the files ended may not be in them.
        was_on_its_way = (written_ms >= files_ms) & (written_ms <= times_ms + longest_delay_ms)
        doubtful_ms = times_ms[is_repeat & was_on_its_way]
        uncounted.charge(coverage.records, engine.queries.values(), "uncounted", doubtful_ms)
    router = engine.add(batch, watermark_ms, overlaps)
    if not (overlaps or batch.reasons.any()):
        coverage.traffic.note(times_ms)
        return router.in_time
    is_counted = batch.reasons == 0
    coverage.traffic.note(times_ms[is_counted & (times_ms >= files_ms)])

    def times_of(rows: Rows) -> Times:
        beside_ms = uncounted.times_in_topic(batch, is_counted, rows, watermark_ms)
        # The files had the rejected records of their time too.
        return np.where(beside_ms < files_ms, DAWN_MS, beside_ms)

    for kind, rows in rejected.items():
        if rows.size:
            uncounted.charge(coverage.records, engine.queries.values(), kind, times_of(rows))
    uncounted.charge_turned_away(coverage.records, engine.queries, router.turned_away, times_of)
    return router.in_time
