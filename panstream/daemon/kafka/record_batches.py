"""Kafka's record batches, split by the kernel into columns, with no object for a record."""

import contextlib
import io
import itertools
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from aiokafka.errors import CorruptRecordException
from aiokafka.record.util import calc_crc32c
from numpy.typing import NDArray

from panstream.daemon.kafka import unpacking
from panstream.input.native import compiled
from panstream.input.native.spans import SPAN, Spans
from panstream.windows.batch import Times

# Up to the first record. The producer's epoch and sequence are skipped.
HEADER = struct.Struct(">qiibIhiqqq6xi")
_LENGTH_END, _CRC_END = 12, 21
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_LEAST_RECORD_BYTES = 6
_SKIP_BYTES = 1 << 20
# In a marker's key, after its version.
_ABORT = bytes(2)
# Where Confluent's serializers can put what would otherwise be a key's or a value's frame.
KEY_FRAME, VALUE_FRAME = b"__key_schema_id", b"__value_schema_id"
FRAME_MARK = b"_schema_id"


class RawRecord(NamedTuple):
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True)
class RawRecords:
    """One partition's records in order, as columns. A record without a time has -1."""

    offsets: Times
    times_ms: Times
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]

    @classmethod
    def of(cls, records: Sequence[RawRecord]) -> "RawRecords":
        times_ms = [-1 if record.timestamp is None else record.timestamp for record in records]
        return cls(
            np.array([record.offset for record in records], np.int64),
            np.array(times_ms, np.int64),
            [record.key for record in records],
            [record.value for record in records],
        )

    @classmethod
    def joined(cls, parts: Sequence["RawRecords"], *, with_keys: bool) -> "RawRecords":
        """Lays records end to end, whatever partitions they are of."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.times_ms for part in parts]),
            _joined([part.keys for part in parts]) if with_keys else (),
            _joined([part.values for part in parts]),
        )

    @property
    def buffer(self) -> object:
        """What holds their bytes. Other partitions' records may share it."""
        return self.values.data if isinstance(self.values, Spans) else self.values

    @property
    def size_bytes(self) -> int:
        """The size of the whole buffer that they lie in."""
        if isinstance(self.values, Spans):
            return len(self.values.data)
        return sum(len(item) for item in (*self.keys, *self.values) if item)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice) -> "RawRecords":
        return RawRecords(
            self.offsets[rows], self.times_ms[rows], self.keys[rows], self.values[rows]
        )

    def __iter__(self) -> Iterator[RawRecord]:
        return map(RawRecord, self.offsets.tolist(), self.times_ms.tolist(), self.keys, self.values)

    def between(self, first_offset: int, end_offset: int) -> "RawRecords":
        if not len(self) or first_offset <= self.offsets[0] <= self.offsets[-1] < end_offset:
            return self
        first, end = np.searchsorted(self.offsets, [first_offset, end_offset]).tolist()
        return self[first:end]


def _joined(columns: list[Any]) -> Sequence[bytes | None]:
    if not all(isinstance(column, Spans) for column in columns):
        return list(itertools.chain.from_iterable(columns))
    # numpy is slow to join arrays of a type with fields.
    spans = np.concatenate([column.spans.view(np.int64) for column in columns]).view(SPAN)
    buffers = {id(column.data): column.data for column in columns}
    if len(buffers) == 1:
        return Spans(columns[0].data, spans)
    starts = itertools.accumulate(map(len, buffers.values()), initial=0)
    shifts = dict(zip(buffers, starts, strict=False))
    spans["start"] += np.repeat([shifts[id(c.data)] for c in columns], list(map(len, columns)))
    return Spans(b"".join(buffers.values()), spans)


class RawBatch:
    __slots__ = (
        *("_attributes", "_crc", "_data", "_time_ms", "base_offset", "count", "end"),
        *("is_control", "is_transactional", "magic", "next_offset", "producer_id"),
        *("leader_epoch", "start", "unpacked"),
    )

    def __init__(self, data: memoryview, start: int) -> None:
        header = HEADER.unpack_from(data, start)
        self.base_offset, size, self.leader_epoch, self.magic, self._crc, attributes = header[:6]
        last_delta, first_ms, latest_ms, self.producer_id, self.count = header[6:]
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

    def holds(self, mark: bytes) -> bool:
        return mark in (self.unpacked or bytes(self._data[self.start : self.end]))

    def take_body(self) -> memoryview:
        """Returns the records' bytes, and lets go of what it has unpacked."""
        unpacked, self.unpacked = self.unpacked, None
        if unpacked is None:
            return self._data[self.start + HEADER.size : self.end]
        return memoryview(unpacked)

    def entry(self, start: int, end: int) -> tuple[int, ...]:
        """Describes the batch to the kernel, given where its records lie."""
        if not 0 <= self.count * _LEAST_RECORD_BYTES <= end - start:
            raise CorruptRecordException("a batch cannot hold its number of records")
        has_own_times = not self._attributes & _LOG_APPEND_TIME
        return start, end, self.count, self.base_offset, self._time_ms, has_own_times

    def records(
        self, body: IO[bytes], most_bytes: int, frames: Collection[bytes] = ()
    ) -> Iterator[RawRecord]:
        """Parses records without the kernel. Headers named in `frames` go before key or value.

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
            if frames:
                found = _headers(fields, frames)
                key = None if key is None else found.get(KEY_FRAME, b"") + key
                value = None if value is None else found.get(VALUE_FRAME, b"") + value
            time_ms = self._time_ms + has_own_times * time_delta
            yield RawRecord(self.base_offset + offset_delta, time_ms, key, value)
        if body.read(1):
            raise CorruptRecordException("a batch holds more than its records")


def raw_batches(data: bytes, start: int = 0, end: int | None = None) -> list[RawBatch]:
    """Finds the whole batches, up to the first in the format from before Kafka 0.11."""
    view, batches = memoryview(data)[:end], []
    while len(view) - start >= HEADER.size:
        batch = RawBatch(view, start)
        if batch.magic != 2 or not start + HEADER.size <= batch.end <= len(view):
            break
        batches.append(batch)
        start = batch.end
    return batches


def split_plain(data: bytes, start: int, end: int) -> tuple[RawRecords, RawBatch] | None:
    """Splits the quickest way, and gives the last batch too. None if any is packed or unsound."""
    if not (compiled.AVAILABLE and (found := compiled.kernel.plain_batches(data, start, end))):
        return None
    batches, count, last = found
    table = np.empty((batches, 6), np.int64)
    if not compiled.kernel.plain_batches(data, start, end, table):
        return None
    return _split_by(table, data, count), RawBatch(memoryview(data), last)


def split(data: bytes, batches: Sequence[RawBatch], frames: Collection[bytes] = ()) -> RawRecords:
    """Splits batches into columns. They lie in `data`, unless they have been unpacked."""
    framed = frames and any(batch.holds(FRAME_MARK) for batch in batches)
    if framed or not (compiled.AVAILABLE and batches):
        found: list[RawRecord] = []
        for batch in batches:
            body = batch.take_body()
            found += batch.records(io.BytesIO(body), len(body), frames)
        return RawRecords.of(found)
    if any(batch.unpacked is not None for batch in batches):
        bodies = [batch.take_body() for batch in batches]
        data, ends = b"".join(bodies), list(itertools.accumulate(map(len, bodies)))
        entries = list(map(RawBatch.entry, batches, [0, *ends], ends))
    else:
        entries = [batch.entry(batch.start + HEADER.size, batch.end) for batch in batches]
    return _split_by(np.array(entries, np.int64), data, sum(entry[2] for entry in entries))


def _split_by(table: NDArray[np.int64], data: bytes, count: int) -> RawRecords:
    offsets, times_ms = np.empty(count, np.int64), np.empty(count, np.int64)
    keys, values = np.empty(count, SPAN), np.empty(count, SPAN)
    if not compiled.kernel.split_records(data, table, offsets, times_ms, keys, values):
        raise CorruptRecordException("a record does not fit in its batch")
    return RawRecords(offsets, times_ms, Spans(data, keys), Spans(data, values))


def _varint(file: IO[bytes]) -> int:
    bits = shift = 0
    while shift < 64 and (byte := file.read(1)):
        bits |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return bits >> 1 ^ -(bits & 1)
        shift += 7
    raise CorruptRecordException("a record does not fit in its batch")


def _headers(file: IO[bytes], names: Collection[bytes]) -> dict[bytes, bytes]:
    """Reads the headers of these names. A malformed one is skipped, and stops no partition."""
    found = {}
    with contextlib.suppress(CorruptRecordException):
        for _ in range(_varint(file)):
            name, value = _sized(file), _sized(file)
            if name and value and name in names:
                found[name] = value
    return found


def _sized(file: IO[bytes]) -> bytes | None:
    size = _varint(file)
    return None if size < 0 else _exactly(file, size)


def _exactly(file: IO[bytes], size: int) -> bytes:
    if not 0 <= size < 1 << 31 or len(data := file.read(size)) < size:
        raise CorruptRecordException("a record does not fit in its batch")
    return data
