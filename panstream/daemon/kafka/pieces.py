"""Turns a broker's answer for one partition into committed records, a bounded piece at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords

from panstream.daemon.kafka import unpacking
from panstream.daemon.kafka.record_batches import (
    FRAME_MARK,
    RawBatch,
    RawRecord,
    RawRecords,
    raw_batches,
    split,
    split_plain,
)

PIECE_BYTES = 4 << 20
# What a record costs beyond its key and value, once it is a Python object.
_OBJECT_BYTES = 200
# The longest that a record's attributes, time, offset and two sizes can be.
_FRAMING_BYTES = 41
_LENGTH, _MAGIC_AT = slice(8, 12), 16


class PartitionData(NamedTuple):
    """One partition's part of what a broker sent."""

    data: bytes
    start: int
    end: int

    @property
    def has_whole_batch(self) -> bool:
        size = int.from_bytes(self.data[self.start : self.start + _LENGTH.stop][_LENGTH])
        return self.start + _LENGTH.stop + size <= self.end


class Reading(NamedTuple):
    # A record over this size may come cut short, but stays over it. The default is for records
    # that are not events, such as the shards' sums.
    most_record_bytes: int = 64 << 20
    # The names of the headers that stand in for a frame.
    frames: frozenset[bytes] = frozenset()


NOT_EVENTS = Reading()


class Piece(NamedTuple):
    records: RawRecords
    # Markers, aborted records and compaction move this past the last record.
    next_offset: int
    unpacked_bytes: int
    is_last: bool
    # Under which of the partition's leaders the answer's last batch was written.
    leader_epoch: int = -1


def pieces(
    answer: PartitionData, offset: int, aborted: Collection[tuple[int, int]], reading: Reading
) -> Iterator[Piece]:
    """Yields the records from `offset` on. `aborted` has transactions' producers and starts."""
    framed = reading.frames and answer.data.find(FRAME_MARK, answer.start, answer.end) >= 0
    if not (aborted or framed) and (plain := split_plain(*answer)):
        records, last = plain
        end = max(offset, last.next_offset)
        yield Piece(records.between(offset, end), end, 0, True, last.leader_epoch)
    elif batches := raw_batches(*answer):
        for piece in _of_batches(answer.data, batches, offset, aborted, reading):
            yield piece._replace(leader_epoch=batches[-1].leader_epoch)
    else:
        yield _before_kafka_0_11(answer.data[answer.start : answer.end], offset)


def _of_batches(
    data: bytes,
    batches: Sequence[RawBatch],
    offset: int,
    aborted: Iterable[tuple[int, int]],
    reading: Reading,
) -> Iterator[Piece]:
    whole: list[RawBatch] = []
    size = 0
    for batch in _committed(batches, aborted):
        rest = batch.unpack(PIECE_BYTES)
        size += len(batch.unpacked or b"")
        if rest is None:
            whole.append(batch)
        if rest is None and size < PIECE_BYTES:
            continue
        end = max(offset, batch.next_offset if rest is None else batch.base_offset)
        yield Piece(split(data, whole, reading.frames).between(offset, end), end, size, False)
        if rest is not None:
            yield from _in_pieces(batch, rest, end, reading)
        offset, whole, size = max(offset, batch.next_offset), [], 0
    end = max(offset, batches[-1].next_offset)
    yield Piece(split(data, whole, reading.frames).between(offset, end), end, size, True)


def _committed(
    batches: Sequence[RawBatch], aborted: Iterable[tuple[int, int]]
) -> Iterator[RawBatch]:
    """Yields the batches with records to count. Compaction leaves some, markers too, with none."""
    ahead = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    for batch in batches:
        batch.check_crc()
        while ahead and ahead[-1][1] < batch.next_offset:
            aborting.add(ahead.pop()[0])
        if not batch.count:
            continue
        if batch.is_control:
            if batch.is_abort_marker():
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            yield batch


def _in_pieces(
    batch: RawBatch, steps: Iterator[bytes], offset: int, reading: Reading
) -> Iterator[Piece]:
    """Unpacks a batch that is too large to hold, a piece at a time."""
    most_bytes = max(PIECE_BYTES, 2 * (reading.most_record_bytes + 1) + _FRAMING_BYTES)
    records: list[RawRecord] = []
    size = 0
    for record in batch.records(unpacking.as_file(steps), most_bytes, reading.frames):
        if record.offset < offset:
            continue
        records.append(record)
        size += _OBJECT_BYTES + len(record.key or b"") + len(record.value or b"")
        if size >= PIECE_BYTES:
            offset = record.offset + 1
            yield Piece(RawRecords.of(records), offset, size, False)
            records, size = [], 0
    yield Piece(RawRecords.of(records), max(offset, batch.next_offset), size, False)


def _before_kafka_0_11(data: bytes, offset: int) -> Piece:
    """Has aiokafka read batches in the old formats, up to the first one in today's."""
    if data[_MAGIC_AT] not in (0, 1):
        raise CorruptRecordException("a batch is in no known format")
    found: list[RawRecord] = []
    start = size = 0
    while size < PIECE_BYTES and start + _MAGIC_AT < len(data) and data[start + _MAGIC_AT] < 2:
        end = start + _LENGTH.stop + int.from_bytes(data[start : start + _MAGIC_AT][_LENGTH])
        if end > len(data):
            break
        batch, start = MemoryRecords(data[start:end]).next_batch(), end
        if not batch.validate_crc():
            raise CorruptRecordException("a batch fails its checksum")
        for old in itertools.dropwhile(lambda old: old.offset < offset, batch):
            found.append(RawRecord(old.offset, old.timestamp, old.key, old.value))
            size += _OBJECT_BYTES + len(old.key or b"") + len(old.value or b"")
    return Piece(RawRecords.of(found), found[-1].offset + 1 if found else offset, size, True)
