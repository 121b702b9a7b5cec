"""What a fetch gives, with the kernel and without, from bytes written by aiokafka's producer."""

import struct
import tracemalloc
from random import Random

import cramjam
import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from panstream.daemon.kafka.pieces import PIECE_BYTES, PartitionData, Reading
from panstream.daemon.kafka.pieces import pieces as pieces_of
from panstream.input.native import compiled
from tests.support.core import MARCH
from tests.support.kernels import both_ways, require_kernels

APPEND_TIME, CONTROL = 0x08, 0x20
MOST_RECORD_BYTES = 1 << 20
CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def sealed(data):
    data[17:21] = calc_crc32c(bytes(data[21:])).to_bytes(4)
    return bytes(data)


def batch(offset, values, codec=0, producer=-1, flags=0, key=b"k", headers=(), step=1):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 30)
    for number, value in enumerate(values):
        builder.append(number * step, MARCH - number, key, value, list(headers))
    data = bytearray(builder.build())
    data[:8] = offset.to_bytes(8)
    data[22] |= flags
    return sealed(data)


def marker(offset, producer, *, commit):
    return batch(offset, [bytes(6)], 0, producer, CONTROL, struct.pack(">hh", 0, commit))


def pieces(data, offset, aborted, most_record_bytes, frames=frozenset()):
    """As in a broker's answer, other bytes lie on both sides."""
    answer = PartitionData(b"before" + data + batch(99, [b"other"]), 6, 6 + len(data))
    return pieces_of(answer, offset, aborted, Reading(most_record_bytes, frames))


def fetch(data, offset=0, aborted=()):
    found = list(pieces(data, offset, aborted, MOST_RECORD_BYTES))
    return [tuple(row) for piece in found for row in piece.records], found[-1].next_offset


def with_body(data, body, codec=0, count=None):
    changed = bytearray(data[:61] + body)
    changed[8:12] = (len(changed) - 12).to_bytes(4)
    changed[22] |= codec
    if count is not None:
        changed[57:61] = count.to_bytes(4)
    return sealed(changed)


def agreed(*arguments):
    fast, plain = both_ways(lambda: fetch(*arguments))
    assert fast == plain
    return fast


@pytest.mark.parametrize("codec", range(5), ids=["none", "gzip", "snappy", "lz4", "zstd"])
def test_records_come_from_the_asked_offset_to_the_last_whole_batch(codec):
    values = [b"a" * 300, None, b"", b"b" * 70_000]
    data = batch(10, values, codec, step=2) + batch(20, [b"c"], key=None, flags=APPEND_TIME)

    for cut in (0, 5, 30, 65):
        rows, position = agreed(data + batch(21, [b"cut off"])[:cut], 11)

        expected = [(10 + 2 * at, MARCH - at, b"k", values[at]) for at in (1, 2, 3)]
        assert (rows, position) == ([*expected, (20, MARCH, None, b"c")], 21)


def test_log_append_time_holds_for_every_record():
    rows, _ = agreed(batch(0, [b"a", b"b"], flags=APPEND_TIME))

    assert [row[1] for row in rows] == [MARCH, MARCH]


def test_aborted_records_and_markers_move_the_position_and_give_nothing():
    data = [
        *(batch(0, [b"aborted"] * 2, 4, producer=7), batch(2, [b"kept"], producer=8)),
        *(marker(3, 7, commit=False), marker(4, 8, commit=True), batch(5, [b"again"], producer=7)),
        marker(6, 7, commit=True),
    ]

    rows, position = agreed(b"".join(data), 0, [(7, 0)])

    assert ([row[3] for row in rows], position) == ([b"kept", b"again"], 7)
    assert agreed(data[0], 0, [(7, 0)]) == ([], 2)


def test_batches_and_markers_that_compaction_emptied_are_passed_over():
    def emptied(data):
        return with_body(data, b"", count=0)

    data = [
        *(emptied(batch(0, [b"gone"] * 2, producer=7)), emptied(marker(2, 7, commit=True))),
        *(batch(3, [b"kept"]), batch(4, [b"aborted"], producer=8), marker(5, 8, commit=False)),
        emptied(marker(6, 9, commit=False)),
    ]

    rows, position = agreed(b"".join(data), 0, [(8, 4)])

    assert ([row[3] for row in rows], position) == ([b"kept"], 7)
    assert agreed(data[1], 2) == ([], 3)


def test_a_header_key_that_is_not_utf_8_is_passed_over():
    data = batch(0, [b"a", b"b"], headers=[("odd!", b"x"), ("null", None)])

    rows, _ = agreed(sealed(bytearray(data.replace(b"odd!", b"\xff\xfe\xfd\xfc"))))

    assert [row[3] for row in rows] == [b"a", b"b"]


def test_the_format_from_before_kafka_0_11_is_read_too():
    builder = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    builder.append(0, MARCH, None, b"old")

    rows, position = agreed(bytes(builder.build()) + batch(1, [b"left for the next fetch"]))

    assert ([row[3] for row in rows], position) == ([b"old"], 1)


@pytest.mark.parametrize("codec", [0, 4])
def test_a_schema_id_in_a_header_becomes_the_frame(codec):
    headers = [("a", None), ("__key_schema_id", b"K"), ("__value_schema_id", b"V")]
    data = batch(0, [b"a", None], codec, headers=headers) + batch(2, [b"b"], codec)

    (piece,) = pieces(data, 0, (), MOST_RECORD_BYTES, frozenset([b"__value_schema_id"]))

    assert [row[2:] for row in piece.records] == [(b"k", b"Va"), (b"k", None), (b"k", b"b")]
    assert [row[3] for row in agreed(data)[0]] == [b"a", None, b"b"]


def outcome(data):
    try:
        return fetch(data)
    except CorruptRecordException:
        return "refused"


def test_any_changed_byte_fails_the_crc():
    data = batch(0, [b"value"] * 3)

    for place in range(17, len(data)):
        changed = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        assert both_ways(lambda changed=changed: outcome(changed)) == ("refused", "refused")


def test_the_crc_of_every_length():
    require_kernels()
    pieces = [Random(size).randbytes(size) for size in [*range(1, 70), *range(3000, 3200), 99_999]]

    assert all(compiled.kernel.crc32c(piece) in (None, calc_crc32c(piece)) for piece in pieces)


def test_damage_under_a_valid_crc_is_refused_or_read_as_the_plain_path_reads_it():
    require_kernels()
    random, read = Random(0), 0
    places = [*range(8, 17), *range(21, 110)]
    for _ in range(3000):
        data = bytearray(batch(0, [b"value", None, b"x" * 200], headers=[("h", b"v")]))
        data[random.choice(places)] = random.choice([0, 1, 2, 0x7F, 0x80, 0xFF])
        fast, plain = both_ways(lambda data=data: outcome(sealed(data)))
        if fast != "refused":
            assert fast == plain
            read += 1

    assert 500 < read < 2800


def test_many_batches_are_unpacked_a_few_at_a_time():
    data = b"".join(batch(offset, [bytes(3 << 20)], 4) for offset in range(5))

    found = [piece.records.offsets.tolist() for piece in pieces(data, 0, (), 1 << 30)]

    assert found == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("sizes", [[900_000] * 70, [10, 60_000_000, 10]], ids=["many", "one"])
def test_a_batch_that_unpacks_to_much_is_read_in_little_memory(codec, sizes):
    data = batch(0, [b"before"]) + batch(1, map(bytes, sizes), CODECS[codec])
    data += batch(1 + len(sizes), [b"after"], CODECS[codec])
    found = []

    tracemalloc.start()
    try:
        for piece in pieces(data, 0, (), MOST_RECORD_BYTES):
            found += [(row.offset, len(row.value)) for row in piece.records]
            assert found[-1][0] + 1 == piece.next_offset
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert found == list(enumerate([6, *(min(size, PIECE_BYTES) for size in sizes), 5]))
    assert peak < 24 << 20


def test_a_large_batch_can_be_taken_up_at_any_record():
    values = [bytes([number]) * 900_000 for number in range(12)]
    data = batch(5, values, 4)

    for skipped in (0, 1, 7, 11, 12):
        rows, position = agreed(data, 5 + skipped)

        assert ([row[3] for row in rows], position) == (values[skipped:], 17)


def test_huge_headers_do_not_cost_a_record_its_value():
    data = batch(0, [b"a", b"b"], 4, headers=[("padding", bytes(3 * PIECE_BYTES))])

    assert [row[2:] for row in agreed(data)[0]] == [(b"k", b"a"), (b"k", b"b")]


def test_snappy_without_frames_and_several_frames_of_the_others():
    data = batch(0, [b"a" * 5000, b"b"])
    halves = data[61:100], data[100:]
    bodies = {2: bytes(cramjam.snappy.compress_raw(data[61:]))} | {
        CODECS[name]: b"".join(getattr(cramjam, name).compress(half) for half in halves)
        for name in ("gzip", "lz4", "zstd")
    }

    for codec, body in bodies.items():
        assert fetch(with_body(data, body, codec)) == fetch(data)


@pytest.mark.parametrize("codec", CODECS)
def test_damaged_compression_is_refused(codec):
    data = batch(0, [Random(0).randbytes(100) * 50], CODECS[codec])

    for body in (data[61:-9], b"\xff\xff\xff\xff\x0f" + data[66:], b""):
        assert outcome(with_body(data, body)) == "refused"
