"""Gives an engine the batches of files, whose events may come in any order."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from panstream.clock import DAWN_MS
from panstream.windows.batch import Batch, Times
from panstream.windows.completeness import uncounted
from panstream.windows.completeness.strays import Bulk
from panstream.windows.engine import Engine
from panstream.windows.routing import Overlap
from panstream.windows.spans import Spans, holding
from panstream.windows.window import Rows

# Rejected rows that have no place in time are spread over this many times.
_PLACES = 10_000


class FileCounter:
    """`watermark_ms` is where earlier files or the topic had come to. Windows before it are closed.

    Without `charges_late`, the records of closed windows are history, and no fault of the files.
    """

    def __init__(
        self, engine: Engine, watermark_ms: int = DAWN_MS, *, charges_late: bool = False
    ) -> None:
        self.engine = engine
        self._watermark_ms, self._charges_late = watermark_ms, charges_late
        self._unplaced: Counter[uncounted.Kind] = Counter()

    def add(self, batch: Batch, overlaps: Mapping[str, Overlap] = {}, repeated: Spans = ()) -> None:
        """The rejected rows of the time that is `repeated` have been charged before."""
        rejected, is_usable = uncounted.by_kind(batch.reasons), batch.reasons == 0
        turned_away = self.engine.add(batch, self._watermark_ms, overlaps).turned_away
        records, queries = self.engine.coverage.records, self.engine.queries
        for kind, rows in rejected.items():
            if rows.size:
                times_ms = uncounted.times_in_file(batch, is_usable, rows)
                self._unplaced[kind] += int(np.count_nonzero(times_ms == DAWN_MS))
                fresh_ms = times_ms[~holding(repeated, times_ms)]
                uncounted.charge(records, queries.values(), kind, fresh_ms)
        if self._charges_late:
            is_counted = batch.reasons == 0

            def times_of(rows: Rows) -> Times:
                times_ms = uncounted.times_in_file(batch, is_counted, rows)
                return np.maximum(times_ms, self._watermark_ms)

            uncounted.charge_turned_away(records, queries, turned_away, times_of)

    def finish(self, fresh: Bulk) -> None:
        """Spreads the rejected rows that had no place in time over the records that were new."""
        for kind, rows in self._unplaced.items() if fresh.records else ():
            each = -(-rows // _PLACES) or 1
            starts_ms, counts = fresh.bins.T[:2]
            ranks = np.linspace(0, fresh.records, rows // each + 2)[1:-1]
            times_ms = starts_ms[np.cumsum(counts).searchsorted(ranks)]
            engine = self.engine
            uncounted.charge(engine.coverage.records, engine.queries.values(), kind, times_ms, each)
        self._unplaced.clear()
        for window in self.engine.windows:
            window.apply_deferred()
