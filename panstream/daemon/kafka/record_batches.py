"""Kafka's record batches, split by the kernel into columns, with no object for a record."""

import io
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
from aiokafka.errors import CorruptRecordException
from aiokafka.record.util import calc_crc32c

from panstream.daemon.kafka import unpacking
from panstream.input.native import compiled
from panstream.input.native.spans import SPAN, Spans
from panstream.windows.batch import Times

# Up to the first record. The leader's epoch, and the producer's epoch and sequence, are skipped.
HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_LENGTH_END, _CRC_END = 12, 21
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_LEAST_RECORD_BYTES = 6
_SKIP_BYTES = 1 << 20
# In a marker's key, after its version.
_ABORT = bytes(2)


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
    __slots__ = (
        *("_attributes", "_crc", "_data", "_time_ms", "base_offset", "count", "end"),
        *("is_control", "is_transactional", "magic", "next_offset", "producer_id"),
        *("start", "unpacked"),
    )

    def __init__(self, data: memoryview, start: int) -> None:
        header = HEADER.unpack_from(data, start)
        self.base_offset, size, self.magic, self._crc, attributes, last_delta = header[:6]
        first_ms, latest_ms, self.producer_id, self.count = header[6:]
        self._data, self._attributes = data, attributes
        self._time_ms = latest_ms if attributes & _LOG_APPEND_TIME else first_ms
        self.start, self.end = start, start + _LENGTH_END + size
        self.next_offset = self.base_offset + last_delta + 1
        self.is_transactional = attributes & _TRANSACTIONAL
        self.is_control = attributes & _CONTROL
        self.unpacked: bytes | None = None

    def check_crc(self) -> None:
        checked = self._data[self.start + _CRC_END : self.end]
        crc = compiled.kernel.crc32c(checked) if compiled.AVAILABLE else None
        if self._crc != (calc_crc32c(checked) if crc is None else crc):
            raise CorruptRecordException("a batch fails its checksum")

    def is_abort_marker(self) -> bool:
        key = next(self.records(io.BytesIO(self.take_body()), self.end)).key
        return key is not None and key[2:4] == _ABORT

    def unpack(self, most_bytes: int) -> Iterator[bytes] | None:
        """Sets `unpacked`. If that would be too large, it returns the body in steps instead."""
        if not (codec := self._attributes & _CODEC):
            return None
        steps, taken, size = unpacking.steps(codec, self.take_body()), [], 0
        for step in steps:
            taken.append(step)
            size += len(step)
            if size > most_bytes:
                return itertools.chain(taken, steps)
        self.unpacked = b"".join(taken)
        return None

    def take_body(self) -> memoryview:
        """The batch lets go of what it has unpacked."""
        unpacked, self.unpacked = self.unpacked, None
        if unpacked is None:
            return self._data[self.start + HEADER.size : self.end]
        return memoryview(unpacked)

    def entry(self, start: int, end: int) -> tuple[int, ...]:
        """For the kernel, given where the records lie."""
        if not 0 <= self.count * _LEAST_RECORD_BYTES <= end - start:
            raise CorruptRecordException("a batch cannot hold its number of records")
        has_own_times = not self._attributes & _LOG_APPEND_TIME
        return start, end, self.count, self.base_offset, self._time_ms, has_own_times

    def records(self, body: IO[bytes], most_bytes: int) -> Iterator[Record]:
        """Without the kernel. Headers are passed over, so an odd one cannot stop a partition.

        Of a record over `most_bytes`, that many are read. Unless they hold its key and value, they
        stand in for its value.
        """
        has_own_times = not self._attributes & _LOG_APPEND_TIME
        for _ in range(self.count):
            size = _varint(body)
            head = _exactly(body, min(size, most_bytes))
            for place in range(len(head), size, _SKIP_BYTES):
                _exactly(body, min(size - place, _SKIP_BYTES))
            fields = io.BytesIO(head)
            fields.seek(1)  # past the attributes
            time_delta, offset_delta = _varint(fields), _varint(fields)
            try:
                key, value = _sized(fields), _sized(fields)
            except CorruptRecordException:
                if size <= most_bytes:
                    raise
                key, value = None, head
            time_ms = self._time_ms + has_own_times * time_delta
            yield Record(self.base_offset + offset_delta, time_ms, key, value)
        if body.read(1):
            raise CorruptRecordException("a batch holds more than its records")


def raw_batches(data: bytes) -> list[RawBatch]:
    """The whole ones, up to the first that is in the format from before Kafka 0.11."""
    view, batches, start = memoryview(data), [], 0
    while len(data) - start >= HEADER.size:
        batch = RawBatch(view, start)
        if batch.magic != 2 or not start + HEADER.size <= batch.end <= len(data):
            break
        batches.append(batch)
        start = batch.end
    return batches


def split(data: bytes, batches: Sequence[RawBatch]) -> Records:
    """The batches lie in `data`, unless they have been unpacked."""
    if not (compiled.AVAILABLE and batches):
        found: list[Record] = []
        for batch in batches:
            body = batch.take_body()
            found += batch.records(io.BytesIO(body), len(body))
        return Records.of(found)
    if any(batch.unpacked is not None for batch in batches):
        bodies = [batch.take_body() for batch in batches]
        data, ends = b"".join(bodies), list(itertools.accumulate(map(len, bodies)))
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


def _varint(file: IO[bytes]) -> int:
    bits = shift = 0
    while shift < 64 and (byte := file.read(1)):
        bits |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return bits >> 1 ^ -(bits & 1)
        shift += 7
    raise CorruptRecordException("a record does not fit in its batch")


def _sized(file: IO[bytes]) -> bytes | None:
    size = _varint(file)
    return None if size < 0 else _exactly(file, size)


def _exactly(file: IO[bytes], size: int) -> bytes:
    if not 0 <= size < 1 << 31 or len(data := file.read(size)) < size:
        raise CorruptRecordException("a record does not fit in its batch")
    return data
