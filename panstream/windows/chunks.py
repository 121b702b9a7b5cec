"""Decoded records with their places in Kafka, on their way into the stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from panstream.windows.batch import Batch, Times
from panstream.windows.partitions import Partition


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
    """A partition's rows in a turn."""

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
        """The part of the turn that these consecutive runs make up."""
        first, end = runs[0].first, runs[-1].end
        moved = [Run(part, a - first, b - first, offset) for part, a, b, offset in runs]
        return Turn(self.rows[first:end], self.origins[first:end], moved)
