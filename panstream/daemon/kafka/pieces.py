"""Turns a broker's answer for one partition into committed records, a bounded piece at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords

from panstream.daemon.kafka import unpacking
from panstream.daemon.kafka.record_batches import RawBatch, Record, Records, raw_batches, split

PIECE_BYTES = 4 << 20
# What a record costs beyond its key and value, once it is a Python object.
_OBJECT_BYTES = 200
# The longest that a record's attributes, time, offset and two sizes can be.
_FRAMING_BYTES = 41
_LENGTH, _MAGIC_AT = slice(8, 12), 16


class Piece(NamedTuple):
    records: Records
    # Markers, aborted records and compaction move this past the last record.
    next_offset: int
    unpacked_bytes: int
    is_last: bool


def pieces(
    data: bytes, offset: int, aborted: Iterable[tuple[int, int]], most_record_bytes: int
) -> Iterator[Piece]:
    """From `offset` on. `aborted` has the producer and first offset of each aborted transaction.

    A record over `most_record_bytes` may come cut short, but stays over that size.
    """
    if not (batches := raw_batches(data)):
        yield _before_kafka_0_11(data, offset)
        return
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
        yield Piece(split(data, whole).between(offset, end), end, size, False)
        if rest is not None:
            yield from _in_pieces(batch, rest, end, most_record_bytes)
        offset, whole, size = max(offset, batch.next_offset), [], 0
    end = max(offset, batches[-1].next_offset)
    yield Piece(split(data, whole).between(offset, end), end, size, True)


def _committed(
    batches: Sequence[RawBatch], aborted: Iterable[tuple[int, int]]
) -> Iterator[RawBatch]:
    """Those that hold records to count. Compaction leaves batches, markers too, that hold none."""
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
    batch: RawBatch, steps: Iterator[bytes], offset: int, most_record_bytes: int
) -> Iterator[Piece]:
    """A batch that is too large to hold."""
    most_bytes = max(PIECE_BYTES, 2 * (most_record_bytes + 1) + _FRAMING_BYTES)
    records: list[Record] = []
    size = 0
    for record in batch.records(unpacking.as_file(steps), most_bytes):
        if record.offset < offset:
            continue
        records.append(record)
        size += _OBJECT_BYTES + len(record.key or b"") + len(record.value or b"")
        if size >= PIECE_BYTES:
            offset = record.offset + 1
            yield Piece(Records.of(records), offset, size, False)
            records, size = [], 0
    yield Piece(Records.of(records), max(offset, batch.next_offset), size, False)


def _before_kafka_0_11(data: bytes, offset: int) -> Piece:
    """aiokafka reads these, up to the first batch in today's format."""
    if data[_MAGIC_AT] not in (0, 1):
        raise CorruptRecordException("a batch is in no known format")
    found: list[Record] = []
    start = size = 0
    while size < PIECE_BYTES and start + _MAGIC_AT < len(data) and data[start + _MAGIC_AT] < 2:
        end = start + _LENGTH.stop + int.from_bytes(data[start : start + _MAGIC_AT][_LENGTH])
        if end > len(data):
            break
        batch, start = MemoryRecords(data[start:end]).next_batch(), end
        if not batch.validate_crc():
            raise CorruptRecordException("a batch fails its checksum")
        for old in itertools.dropwhile(lambda old: old.offset < offset, batch):
            found.append(Record(old.offset, old.timestamp, old.key, old.value))
            size += _OBJECT_BYTES + len(old.key or b"") + len(old.value or b"")
    return Piece(Records.of(found), found[-1].offset + 1 if found else offset, size, True)
