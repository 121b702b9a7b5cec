"""Holds a partition's records from when they are fetched until they are counted."""

from collections import deque

import numpy as np

from panstream.windows.chunks import Chunk
from panstream.windows.states import PARTITION_TRANSITIONS, PartitionEvent, PartitionState
from panstream.windows.watermark import Votes

# After checkpoints have dropped the same unsure records so often, they are believed.
_MOST_DROPS = 2


class Queue:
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
        """The records that were first seen by this time have waited long enough."""
        while self._arrivals and self._arrivals[0][1] <= seen_by_ms:
            self._settled_offset = self._arrivals.popleft()[0]

    def take(self, count: int) -> tuple[Chunk, Votes]:
        """Removes so many rows from the front."""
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
