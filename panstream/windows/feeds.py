"""Gives an engine the batches of a topic or of files, and charges the records that go uncounted.

Those are charged to the window that they came during. A rejected record may have no time, and a
late one has that of a closed window, so each takes the time of a counted record beside it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from panstream.clock import MIN_MS
from panstream.config.values import Span
from panstream.windows.batch import Batch, Mask, Reason, Rows, Times
from panstream.windows.completeness.records import Kind
from panstream.windows.completeness.strays import Bulk
from panstream.windows.engine import Engine
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.partitions import Progress
from panstream.windows.routing import Overlap, Router
from panstream.windows.times import Spans, holding

# Rejected rows that have no place in time are spread over this many times.
_PLACES = 10_000
# In a file, so many rejected rows in a row may be a part of their own, from any time.
_BLOCK_ROWS = 20


class TopicFeed:
    """Counts the topic's records, which take over from where any files ended.

    A straggler is written to Kafka at most `longest_delay_ms` after its own time.
    """

    def __init__(self, engine: Engine, longest_delay_ms: int, progress: Iterable[Progress]) -> None:
        self._engine, self._longest_delay_ms = engine, longest_delay_ms
        # How long after its own time the last counted record was written. Loads of history lag far.
        lags_ms = (item.lag_ms for item in progress)
        self._lag_ms = min((lag_ms for lag_ms in lags_ms if lag_ms is not None), default=0)

    @cached_property
    def masks(self) -> bool:
        return self._engine.needs.masked

    @cached_property
    def _may_wait(self) -> bool:
        return self.masks or any(query.top for query in self._engine.queries.values())

    def is_ready_for(self, batch: Batch, watermark_ms: int) -> bool:
        """Says whether the batch's windows can count yet. It opens any that may have to wait."""
        if not self._may_wait:
            return True
        is_new = batch.times_ms >= self._engine.coverage.files.span.end_ms
        self._engine.open_for(batch, np.flatnonzero(is_new & (batch.reasons == 0)), watermark_ms)
        return not (self._engine.keeper_needs or self._engine.opener.surveyor.wanted)

    def add(self, batch: Batch, written_ms: Times, watermark_ms: int) -> Mask:
        """Counts a batch, and returns which rows were in time, or early, for some query."""
        coverage, queries = self._engine.coverage, self._engine.queries
        rejected, overlaps = _by_kind(batch.reasons), self._overlaps(batch, written_ms)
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
                # The time of a counted neighbour, moved on by how much later Kafka got this row.
                beside = counted[np.maximum(counted.searchsorted(rows) - 1, 0)]
                came_ms = times_ms[beside] + np.maximum(written_ms[rows] - written_ms[beside], 0)
            else:
                came_ms = np.maximum(written_ms[rows] - self._lag_ms, watermark_ms)
            # The files had the rejected records of their time too.
            return np.where(came_ms < files_ms, MIN_MS, came_ms)

        for kind, rows in rejected.items():
            if rows.size:
                coverage.records.charge(queries.values(), kind, times_of(rows))
        _charge_turned_away(self._engine, router, times_of)
        return router.in_time

    def _overlaps(self, batch: Batch, written_ms: Times) -> dict[str, Overlap]:
        """Finds what the files had, and charges the later stragglers, which they may lack."""
        coverage, queries, times_ms = self._engine.coverage, self._engine.queries, batch.times_ms
        if (files_ms := coverage.files.span.end_ms) == MIN_MS:
            return {}
        if not (is_repeat := (times_ms < files_ms) & (batch.reasons == 0)).any():
            return {}
        on_its_way = (written_ms >= files_ms) & (written_ms <= times_ms + self._longest_delay_ms)
        doubtful_ms = times_ms[is_repeat & on_its_way]
        coverage.records.charge(queries.values(), "uncounted", doubtful_ms)
        return dict.fromkeys(queries, Overlap([Span(MIN_MS, files_ms)]))


class FileFeed:
    """Counts the batches of files, whose events may come in any order.

    Windows before `watermark_ms`, where earlier files or the topic had come to, are closed. Without
    `charges_late`, their records are history, and no fault of the files.
    """

    def __init__(
        self, engine: Engine, watermark_ms: int = MIN_MS, *, charges_late: bool = False
    ) -> None:
        self.engine = engine
        self._watermark_ms, self._charges_late = watermark_ms, charges_late
        self._unplaced: Counter[Kind] = Counter()

    def survey(self, ballots: BallotBox) -> bool:
        """Takes the surveys of its lists, before any batch. Says whether there were any."""
        return self.engine.survey_files(ballots, self._watermark_ms)

    def add(self, batch: Batch, overlaps: Mapping[str, Overlap] = {}, repeated: Spans = ()) -> None:
        """Counts a batch. The rejected rows of the `repeated` time have been charged before."""
        rejected, is_usable = _by_kind(batch.reasons), batch.reasons == 0
        router = self.engine.add(batch, self._watermark_ms, overlaps)
        records, queries = self.engine.coverage.records, self.engine.queries
        for kind, rows in rejected.items():
            if rows.size:
                times_ms = _times_in_file(batch, is_usable, rows)
                self._unplaced[kind] += int(np.count_nonzero(times_ms == MIN_MS))
                records.charge(queries.values(), kind, times_ms[~holding(repeated, times_ms)])
        if self._charges_late:
            is_counted = batch.reasons == 0

            def times_of(rows: Rows) -> Times:
                times_ms = _times_in_file(batch, is_counted, rows)
                return np.maximum(times_ms, self._watermark_ms)

            _charge_turned_away(self.engine, router, times_of)

    def finish(self, fresh: Bulk) -> None:
        """Spreads the rejected rows that had no place in time over the records that were new."""
        for kind, rows in self._unplaced.items() if fresh.records else ():
            each = -(-rows // _PLACES) or 1
            starts_ms, counts = fresh.bins.T[:2]
            ranks = np.linspace(0, fresh.records, rows // each + 2)[1:-1]
            times_ms = starts_ms[np.cumsum(counts).searchsorted(ranks)]
            self.engine.coverage.records.charge(self.engine.queries.values(), kind, times_ms, each)
        self._unplaced.clear()
        for window in self.engine.windows:
            window.apply_deferred()


def _by_kind(reasons: NDArray[np.uint8]) -> dict[Kind, Rows]:
    """The rows that were rejected. Those with no user are normal on many topics."""
    rows = np.flatnonzero(reasons)
    own = reasons[rows]
    is_anonymous = (own == Reason.NO_USER) | (own == Reason.TOMBSTONE)
    return {"uncounted": rows[~is_anonymous], "anonymous": rows[is_anonymous]}


def _times_in_file(batch: Batch, counted: Mask, rows: Rows) -> Times:
    """For each row, its own time if it only lacks an id, or else that of a counted neighbour.

    It is MIN_MS for a block of rows that the file's order gives no place in time.
    """
    beside = np.flatnonzero(counted)
    places = beside.searchsorted(rows)
    known_ms = np.concatenate([[MIN_MS], batch.times_ms[beside], [MIN_MS]])
    before_ms, after_ms = known_ms[places], known_ms[places + 1]
    # By turns, so that in a file of any order each window gets its share.
    times_ms = np.where(rows % 2, before_ms, after_ms)
    times_ms = np.where(times_ms == MIN_MS, np.maximum(before_ms, after_ms), times_ms)
    is_block = np.diff(beside, prepend=-1, append=len(batch))[places] > _BLOCK_ROWS
    times_ms[is_block & ((before_ms == MIN_MS) | (after_ms < before_ms))] = MIN_MS
    lacks_id = np.isin(batch.reasons[rows], [Reason.NO_USER, Reason.ROUNDED_ID])
    own_ms = batch.times_ms[rows]
    return np.where(lacks_id & (own_ms > 0), own_ms, times_ms)


def _charge_turned_away(engine: Engine, router: Router, times_of: Callable[[Rows], Times]) -> None:
    """Charges the rows that were late or early for a query to that query's windows alone."""
    for name in router.turned_away.keys() & engine.queries.keys():
        rows = np.unique(np.concatenate(router.turned_away[name]))
        engine.coverage.records.charge([engine.queries[name]], "uncounted", times_of(rows))
