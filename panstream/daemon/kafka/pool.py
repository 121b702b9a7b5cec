"""Records that have been fetched and wait to be decoded together, since each turn has a cost."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from panstream.daemon.kafka.record_batches import Records
from panstream.windows.stream import Partition

# Smaller buffers are copied into one. Records in a larger one are decoded where they lie.
_MOST_COPIED_BYTES = 256 << 10
_MOST_BYTES = 4 << 20


class Part(NamedTuple):
    partition: Partition
    records: Records
    next_offset: int


class Pool:
    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._sizes: dict[int, int] = {}
        self._since = 0.0
        self.partitions: set[Partition] = set()
        # No record in it can move a watermark past this time.
        self.latest_ms = 0

    def add(self, parts: list[Part], now_ms: int) -> None:
        if not parts:
            return
        if not self._parts:
            self._since, self.latest_ms = time.monotonic(), 0
        self._parts += parts
        self._sizes |= {id(part.records.buffer): part.records.size_bytes for part in parts}
        self.partitions |= {part.partition for part in parts}
        times_ms = np.concatenate([part.records.times_ms for part in parts])
        latest_ms = now_ms if times_ms.min() < 0 else int(times_ms.max())
        self.latest_ms = max(self.latest_ms, latest_ms)

    def is_ripe(self, patience_seconds: float) -> bool:
        sizes = self._sizes.values()
        full = sum(sizes) >= _MOST_BYTES or max(sizes, default=0) > _MOST_COPIED_BYTES
        return full or time.monotonic() - self._since >= patience_seconds

    def drain(self) -> Iterator[list[Part]]:
        """Groups that are cheap to join, each in the order of its partitions' numbers."""
        groups: dict[int, list[Part]] = defaultdict(list, {0: []})
        for part in self._parts:
            buffer = id(part.records.buffer)
            groups[buffer * (self._sizes[buffer] > _MOST_COPIED_BYTES)].append(part)
        self.drop()
        for group in filter(None, groups.values()):
            yield sorted(group, key=lambda part: part.partition[::-1])

    def drop(self) -> set[Partition]:
        """These partitions must be read again."""
        dropped, self._parts, self._sizes, self.partitions = self.partitions, [], {}, set()
        return dropped
