"""A partition's records on their way into the stream, and how far they have been counted."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from panstream.clock import MIN_MS
from panstream.windows.batch import Batch, Times
from panstream.windows.states import PARTITION_TRANSITIONS, PartitionEvent, PartitionState
from panstream.windows.times import fingerprint, minute_of
from panstream.windows.watermark import Votes

# After checkpoints have dropped the same unsure records so often, they are believed.
_MOST_DROPS = 2


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Progress(msgspec.Struct, omit_defaults=True):
    """How far a partition is counted: everything before `offset`, and nothing after it."""

    partition: Partition
    offset: int
    watermark_ms: int = MIN_MS
    # Records were skipped. Their times are unknown until the next one is read.
    gap_flag: str | None = None
    # The last record read: its offset, and the fingerprint of its Kafka time. They tell this log
    # from a recreated one.
    last_record: tuple[int, int] | None = None
    # How many records have been seen since those that were skipped.
    after_gap: int = 0
    # Older checkpoints have the last record with its time itself.
    timed_record: tuple[int, int] | None = msgspec.field(default=None, name="landmark")

    def __post_init__(self) -> None:
        if self.timed_record:
            self.note_last(*self.timed_record)
            self.timed_record = None

    @property
    def lag_ms(self) -> int | None:
        """About how far its events' times are behind their Kafka times, once it has had some."""
        if self.last_record is None or self.watermark_ms == MIN_MS:
            return None
        return max(minute_of(self.last_record[1]) - self.watermark_ms, 0)

    def note_last(self, offset: int, record_time_ms: int) -> None:
        self.last_record = (offset, fingerprint(record_time_ms))

    def is_replaced_by(self, offset: int, record_time_ms: int) -> bool:
        """Whether this record stands where the last one read did, and is another."""
        mark = self.last_record
        return bool(mark and mark[0] == offset and mark[1] != fingerprint(record_time_ms))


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

    def __add__(self, later: "Chunk") -> "Chunk":
        rows = np.arange(len(self.batch) + len(later.batch))
        return Chunk(
            Batch.merged([self.batch, later.batch], rows),
            np.concatenate([self.offsets, later.offsets]),
            np.concatenate([self.record_times_ms, later.record_times_ms]),
            later.next_offset,
        )


class Run(NamedTuple):
    partition: Partition
    first: int
    end: int
    next_offset: int


class Turn(NamedTuple):
    """Chunks that were decoded together, laid end to end. `origins` numbers each row's record."""

    rows: Chunk
    origins: Times
    runs: Sequence[Run]

    def only(self, runs: Sequence[Run]) -> "Turn":
        first, end = runs[0].first, runs[-1].end
        moved = [Run(part, a - first, b - first, offset) for part, a, b, offset in runs]
        return Turn(self.rows[first:end], self.origins[first:end], moved)


class Queue:
    """Holds a partition's records from when they are fetched until they are counted."""

    def __init__(self) -> None:
        self.state = PartitionState.DRAINED
        self._held: tuple[Chunk, Votes] | None = None
        # For each chunk, the offset after it and when it was first seen.
        self._arrivals: deque[tuple[int, int]] = deque()
        self._settled_offset = 0
        # The first offset of the unsure records that checkpoints have dropped, once for each drop.
        self._drops: deque[int] = deque(maxlen=_MOST_DROPS)

    @property
    def held(self) -> tuple[Chunk, Votes]:
        """The queued records and their votes. The queue must not be drained."""
        assert self._held
        return self._held

    @property
    def has_settled(self) -> bool:
        """Whether the first queued record has waited long enough for others to outvote it."""
        return self._first_offset < self._settled_offset

    @property
    def is_stuck(self) -> bool:
        """Whether more records than these cannot be read between two checkpoints."""
        return self._drops.count(self._first_offset) == _MOST_DROPS

    def add(self, chunk: Chunk, votes: Votes, now_ms: int) -> None:
        if chunk.next_offset > (self._arrivals[-1][0] if self._arrivals else self._settled_offset):
            self._arrivals.append((chunk.next_offset, now_ms))
        if self._held:
            chunk = self._held[0] + chunk
            votes = Votes(*map(np.concatenate, zip(self._held[1], votes, strict=True)))
        self._held = chunk, votes
        self.note(PartitionEvent.FETCHED)

    def settle(self, seen_by_ms: int) -> None:
        while self._arrivals and self._arrivals[0][1] <= seen_by_ms:
            self._settled_offset = self._arrivals.popleft()[0]

    def take(self, count: int) -> tuple[Chunk, Votes]:
        chunk, votes = self.held
        taken = chunk[:count]
        if count < len(chunk.batch):
            self._held = chunk[count:], votes.of(slice(count, None))
            taken.next_offset = self._first_offset
            self.note(PartitionEvent.STOPPED)
        else:
            self._held = None
            self.note(PartitionEvent.COUNTED_ALL)
        return taken, votes.of(slice(count))

    def drop(self) -> None:
        if self.state is PartitionState.UNSURE:
            self._drops.append(self._first_offset)
        self.held[0].batch.wipe()
        self._held = None
        self.note(PartitionEvent.DROPPED)

    def note(self, event: PartitionEvent) -> None:
        self.state = PARTITION_TRANSITIONS[self.state][event]

    @property
    def _first_offset(self) -> int:
        return int(self.held[0].offsets[0])
