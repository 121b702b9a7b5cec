"""Kafka's record batches, split by the kernel into columns, with no object for a record."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from aiokafka import codec
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError
from aiokafka.record.util import calc_crc32c

from panstream.input.native import compiled
from panstream.input.native.spans import SPAN, Spans
from panstream.windows.batch import Times

# Up to the first record. The leader's epoch, and the producer's epoch and sequence, are skipped.
HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_LENGTH_END, _CRC_END = 12, 21
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_LEAST_RECORD_BYTES = 6
_DECOMPRESSORS: dict[int, Callable[[memoryview], Any]] = {
    1: codec.gzip_decode,
    2: codec.snappy_decode,
    3: codec.lz4_decode,
    4: codec.zstd_decode,
}


class Record(NamedTuple):
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True)
class Records:
    """Of one partition, in order. A record without a time has -1."""

    offsets: Times
    times_ms: Times
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        times_ms = [-1 if record.timestamp is None else record.timestamp for record in records]
        return cls(
            np.array([record.offset for record in records], np.int64),
            np.array(times_ms, np.int64),
            [record.key for record in records],
            [record.value for record in records],
        )

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice) -> "Records":
        return Records(self.offsets[rows], self.times_ms[rows], self.keys[rows], self.values[rows])

    def __iter__(self) -> Iterator[Record]:
        return map(Record, self.offsets.tolist(), self.times_ms.tolist(), self.keys, self.values)

    def between(self, first_offset: int, end_offset: int) -> "Records":
        first, end = np.searchsorted(self.offsets, [first_offset, end_offset]).tolist()
        return self[first:end]


class RawBatch:
    """What aiokafka asks of a batch. Iterating gives nothing, but unpacks it and marks it."""

    __slots__ = (
        *("_attributes", "_count", "_crc", "_data", "_time_ms", "base_offset", "end"),
        *("is_control_batch", "is_transactional", "magic", "next_offset", "producer_id"),
        *("start", "unpacked", "wanted"),
    )

    def __init__(self, data: memoryview, start: int) -> None:
        header = HEADER.unpack_from(data, start)
        self.base_offset, size, self.magic, self._crc, attributes, last_delta = header[:6]
        first_ms, latest_ms, self.producer_id, self._count = header[6:]
        self._data, self._attributes = data, attributes
        self._time_ms = latest_ms if attributes & _LOG_APPEND_TIME else first_ms
        self.start, self.end = start, start + _LENGTH_END + size
        self.next_offset = self.base_offset + last_delta + 1
        self.is_transactional = attributes & _TRANSACTIONAL
        self.is_control_batch = attributes & _CONTROL
        self.wanted = False
        self.unpacked: memoryview | None = None

    def validate_crc(self) -> bool:
        checked = self._data[self.start + _CRC_END : self.end]
        crc = compiled.kernel.crc32c(checked)
        return bool(self._crc == (calc_crc32c(checked) if crc is None else crc))

    def __iter__(self) -> Iterator[Record]:
        self.wanted = True
        if number := self._attributes & _CODEC:
            if number not in _DECOMPRESSORS:
                raise UnsupportedCodecError(f"no compression has the number {number}")
            self.unpacked = memoryview(_DECOMPRESSORS[number](self.body))
        return iter(())

    @property
    def body(self) -> memoryview:
        if self.unpacked is None:
            return self._data[self.start + HEADER.size : self.end]
        return self.unpacked

    def entry(self, start: int, end: int) -> tuple[int, ...]:
        """For the kernel, given where the records lie."""
        if not 0 <= self._count * _LEAST_RECORD_BYTES <= end - start:
            raise CorruptRecordException("a batch cannot hold its number of records")
        has_own_times = not self._attributes & _LOG_APPEND_TIME
        return start, end, self._count, self.base_offset, self._time_ms, has_own_times


def raw_batches(data: bytes) -> list[RawBatch] | None:
    """The whole ones. None if any is in the format from before Kafka 0.11, or is too short."""
    view, batches, start = memoryview(data), [], 0
    while len(data) - start >= HEADER.size:
        batch = RawBatch(view, start)
        if batch.magic != 2 or batch.end < start + HEADER.size:
            return None
        if batch.end > len(data):
            break
        batches.append(batch)
        start = batch.end
    return batches or None


def split(data: bytes, batches: Sequence[RawBatch]) -> Records:
    if any(batch.unpacked is not None for batch in batches):
        bodies = [batch.body for batch in batches]
        data, ends = b"".join(bodies), np.cumsum([body.nbytes for body in bodies]).tolist()
        entries = list(map(RawBatch.entry, batches, [0, *ends], ends))
    else:
        entries = [batch.entry(batch.start + HEADER.size, batch.end) for batch in batches]
    count = sum(entry[2] for entry in entries)
    offsets, times_ms = np.empty((2, count), np.int64)
    keys, values = np.empty((2, count), SPAN)
    table = np.array(entries, np.int64)
    if not compiled.kernel.split_records(data, table, offsets, times_ms, keys, values):
        raise CorruptRecordException("a record does not fit in its batch")
    return Records(offsets, times_ms, Spans(data, keys), Spans(data, values))
