"""Which partitions' records are decoded together, since each turn of decoding has a cost."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from panstream.daemon.kafka.record_batches import Records
from panstream.windows.partitions import Partition

# Smaller buffers are copied into one. Records in a larger one are decoded where they lie.
_MOST_COPIED_BYTES = 256 << 10


class Part(NamedTuple):
    partition: Partition
    records: Records
    next_offset: int


def joinable(parts: Iterable[Part]) -> Iterable[list[Part]]:
    """Groups that are cheap to join, each in the order of its partitions' numbers."""
    groups: dict[int, list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.partition[::-1]):
        large = part.records.size_bytes > _MOST_COPIED_BYTES
        groups[id(part.records.buffer) * large].append(part)
    return groups.values()
