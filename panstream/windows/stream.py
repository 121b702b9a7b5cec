"""Event time over several partitions: offsets, watermarks, and the order in which records count.

A partition's watermark is the latest event time it has shown, capped by the record's own time and
by now. The stream's is the least of them. All of this follows from the traffic's shape.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS
from panstream.config.query import QueryConfig
from panstream.core.plan import Measurement
from panstream.windows.batch import Batch, Reason, Tally, Times
from panstream.windows.calendar import span_from
from panstream.windows.engine import Engine, Gap

# How many windows a partition may run ahead of one that has nothing to read.
_LEAD_WINDOWS = 2
# An event is `future` when it is an hour ahead of now, or this many windows ahead of its record.
_FUTURE_WINDOWS = 10


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Progress(msgspec.Struct):
    """Everything before `offset` has been counted, and nothing after it."""

    partition: Partition
    offset: int
    watermark_ms: int = DAWN_MS
    # Records were skipped. Their times are unknown until the next one is read.
    gap_flag: str | None = None
    # The offset and Kafka time of the last record read. They tell this log from a recreated one.
    landmark: tuple[int, int] | None = None


@dataclass
class Chunk:
    """Consecutive records of one partition. Reading goes on at `next_offset`.

    A record that wraps several events has a row for each, all with its offset.
    """

    batch: Batch
    offsets: Times
    record_times_ms: Times
    next_offset: int

    def __getitem__(self, rows: slice) -> "Chunk":
        return Chunk(
            self.batch[rows], self.offsets[rows], self.record_times_ms[rows], self.next_offset
        )


class _Held(NamedTuple):
    chunk: Chunk
    # What the partition's watermark becomes on reaching each row, and then after the last.
    watermarks_ms: Times


class Stream:
    def __init__(
        self, engine: Engine, progress: Iterable[Progress] = (), watermark_ms: int = DAWN_MS
    ) -> None:
        self.engine = engine
        self.progress = {item.partition: item for item in progress}
        self.watermark_ms = watermark_ms
        self._reading: set[Partition] = set()
        self._active: set[Partition] = set()
        self._held: dict[Partition, _Held] = {}
        # Below `watermark_ms`, which never retreats, only while a new partition catches up.
        self._slowest_ms = DAWN_MS
        lengths = [q.window.longest_ms for q in engine.queries.values() if q.window != "all"]
        self._future_ms = _FUTURE_WINDOWS * min(lengths)

    def read(self, partitions: Iterable[Partition]) -> None:
        """Name the partitions that windows must wait for. Each has its entry in `progress`."""
        self._reading = set(partitions)
        self._update_watermark()

    def finish(self, partitions: Collection[Partition], now_ms: int) -> None:
        """These will give no more records, so windows stop waiting for them."""
        for partition in partitions:
            self._settle_gap(self.progress[partition], now_ms)
        self.read(self._reading.difference(partitions))

    @property
    def held(self) -> set[Partition]:
        """Partitions whose last chunk still waits for the others to catch up."""
        return set(self._held)

    def offer(self, partition: Partition, chunk: Chunk, now_ms: int) -> None:
        batch = chunk.batch
        caps = np.minimum(
            np.where(chunk.record_times_ms < 0, now_ms, chunk.record_times_ms), now_ms
        )
        latest_ms = np.minimum(caps + self._future_ms, now_ms + UNIT_MS["h"])
        batch.reasons[(batch.reasons == 0) & (batch.times_ms > latest_ms)] = Reason.FUTURE
        # Skipped records were written before this one, whatever the events say of their time.
        self._settle_gap(self.progress[partition], int(caps[0]))
        shown = np.where(batch.reasons == 0, np.minimum(batch.times_ms, caps), DAWN_MS)
        self._held[partition] = _Held(chunk, _watermarks_ms(shown, chunk.offsets))

    def advance(self, behind: Collection[Partition], tally: Tally) -> None:
        """Count held records, until a release is due or the rest must wait for other partitions.

        `behind` are the partitions that have more records on the broker and are delivering them.
        """
        while self._held and not self.due:
            limit_ms = self._limit_ms(behind)
            moved = [self._take(partition, limit_ms, tally) for partition in list(self._held)]
            self._update_watermark()
            if not any(moved):
                return

    def take_active(self) -> set[Partition]:
        """The partitions that have had a record in time for some query since the last call."""
        active, self._active = self._active, set()
        return active

    def follow_clock(self, partition: Partition, quiet_through_ms: int) -> None:
        """The partition is known to have had nothing new up to this time."""
        progress = self.progress[partition]
        self._settle_gap(progress, quiet_through_ms)
        progress.watermark_ms = max(progress.watermark_ms, quiet_through_ms)
        self._update_watermark()

    def drop_held(self) -> set[Partition]:
        """Forget the records not yet counted. These partitions must be read again from `offset`."""
        dropped, self._held = self._held, {}
        for held in dropped.values():
            held.chunk.batch.wipe()
        return set(dropped)

    @property
    def due(self) -> bool:
        return self._slowest_ms >= self.engine.due_ms

    def release_due(self) -> list[Measurement]:
        return self.engine.release_due(self._slowest_ms)

    def finalize(self, now_ms: int) -> list[Measurement]:
        self.finish(self.progress, now_ms)
        return list(self.engine.close_all(now_ms))

    def release(self, finalized_ms: int | None = None) -> list[Measurement]:
        """What is due, or with a time, every window that has begun by then."""
        return self.release_due() if finalized_ms is None else self.finalize(finalized_ms)

    def wipe(self) -> None:
        self.drop_held()
        self.engine.wipe()

    def _take(self, partition: Partition, limit_ms: int, tally: Tally) -> bool:
        """Count the rows before the watermark reaches the limit. Says whether anything changed."""
        progress, (chunk, watermarks_ms) = self.progress[partition], self._held[partition]
        if progress.watermark_ms >= limit_ms:
            return False
        cut = int(np.searchsorted(watermarks_ms[:-1], limit_ms))
        if cut:
            taken = chunk.batch[:cut]
            if self.engine.add(taken, self.watermark_ms):
                self._active.add(partition)
            tally.count(taken)
            taken.wipe()
            progress.landmark = (int(chunk.offsets[cut - 1]), int(chunk.record_times_ms[cut - 1]))
        # The first row left over moves the watermark too, or a slow partition could never go on.
        progress.watermark_ms = max(progress.watermark_ms, int(watermarks_ms[cut]))
        if cut < len(chunk.batch):
            progress.offset = int(chunk.offsets[cut])
            self._held[partition] = _Held(chunk[cut:], watermarks_ms[cut:])
        else:
            progress.offset = chunk.next_offset
            del self._held[partition]
        return True

    def _settle_gap(self, progress: Progress, until_ms: int) -> None:
        if progress.gap_flag:
            self.engine.note_gap(Gap(progress.gap_flag, max(until_ms, progress.watermark_ms)))
            progress.gap_flag = None

    def _update_watermark(self) -> None:
        watermarks = [self.progress[partition].watermark_ms for partition in self._reading]
        self._slowest_ms = min(watermarks, default=self._slowest_ms)
        self.watermark_ms = max(self.watermark_ms, self._slowest_ms)

    def _limit_ms(self, behind: Collection[Partition]) -> int:
        """How far a partition's watermark may go for now.

        While a slower partition is catching up, the others stop at the next release, so that a
        backfill gives the releases that a live run would have. A stalled one gets a longer leash.
        """
        moving = [
            self.progress[partition].watermark_ms
            for partition in self._reading
            if partition in self._held or partition in behind
        ]
        base_ms = self._slowest_ms
        if base_ms == DAWN_MS:
            if DAWN_MS in moving:
                return DAWN_MS + 1
            base_ms = min([*moving, *(window.plan.start_ms for window in self.engine.windows)])
        queries = self.engine.queries.values()
        deadline_ms = min(self.engine.due_ms, *(next_deadline_ms(q, base_ms) for q in queries))
        if min(moving) < deadline_ms:
            return deadline_ms
        return max(deadline_ms, min(_horizon_ms(query, base_ms) for query in queries))


def _watermarks_ms(shown_ms: Times, offsets: Times) -> Times:
    """The rows of one record get one value, so that no cut, and no checkpoint, falls among them.

    Until it is counted, a record shows only its earliest event. Its latest could close a window
    that the others belong to.
    """
    latest_ms = np.maximum.accumulate(shown_ms)
    starts = np.flatnonzero(np.diff(offsets, prepend=-1))
    if starts.size == offsets.size:
        return np.append(latest_ms, latest_ms[-1])
    earliest_ms = np.minimum.reduceat(np.where(shown_ms == DAWN_MS, NEVER_MS, shown_ms), starts)
    earliest_ms[earliest_ms == NEVER_MS] = DAWN_MS
    before_ms = np.append(DAWN_MS, latest_ms[starts[1:] - 1])
    sizes = np.diff(starts, append=offsets.size)
    return np.append(np.repeat(np.maximum(earliest_ms, before_ms), sizes), latest_ms[-1])


def next_deadline_ms(query: QueryConfig, watermark_ms: int) -> int:
    """The next time at which a window of this query, open or not, could have a release due."""
    closing = span_from(query, watermark_ms - query.grace_ms)
    deadline_ms = closing.end_ms + query.grace_ms if closing else NEVER_MS
    if query.publish_every_ms and (span := span_from(query, watermark_ms)):
        slots = max(watermark_ms - span.start_ms, 0) // query.publish_every_ms + 1
        return min(deadline_ms, span.start_ms + slots * query.publish_every_ms, span.end_ms)
    return deadline_ms


def _horizon_ms(query: QueryConfig, watermark_ms: int) -> int:
    span = span_from(query, watermark_ms)
    return span.end_ms + _LEAD_WINDOWS * span.longest_ms + query.grace_ms if span else NEVER_MS
