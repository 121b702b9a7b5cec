"""What a fetch gives, with the kernel and without, from bytes written by aiokafka's producer."""

import asyncio
import struct
from random import Random

import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from panstream.daemon.kafka.patches import internals
from panstream.daemon.kafka.patches.receiving import FrameReader
from panstream.input.native import compiled
from tests.support.core import MARCH
from tests.support.kernels import both_ways, require_kernels

APPEND_TIME, CONTROL = 0x08, 0x20
READ_COMMITTED = 1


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


def fetch(data, offset=0, aborted=()):
    buffer = internals._Buffer(data)
    fetched = internals._PartitionRecords(
        "t", buffer, aborted, offset, None, None, True, READ_COMMITTED
    )
    return [tuple(row) for rows in fetched for row in rows], fetched.next_fetch_offset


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


def test_a_header_key_that_is_not_utf_8_is_passed_over():
    data = batch(0, [b"a", b"b"], headers=[("odd!", b"x"), ("null", None)])

    rows, _ = agreed(sealed(bytearray(data.replace(b"odd!", b"\xff\xfe\xfd\xfc"))))

    assert [row[3] for row in rows] == [b"a", b"b"]


def test_the_format_from_before_kafka_0_11_is_read_too():
    builder = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    builder.append(0, MARCH, None, b"old")

    rows, _ = agreed(bytes(builder.build()))

    assert [row[3] for row in rows] == [b"old"]


def outcome(data):
    try:
        return fetch(data)
    except (CorruptRecordException, IndexError, ValueError, OverflowError):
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
    # Not each record's byte of attributes, which aiokafka takes for a varint.
    places = sorted(set(range(57, 110)) - {62, 79, 92})
    for _ in range(3000):
        data = bytearray(batch(0, [b"value", None, b"x" * 200], headers=[("h", b"v")]))
        data[random.choice(places)] = random.choice([0, 1, 2, 0x7F, 0x80, 0xFF])
        fast = outcome(sealed(data))
        if fast != "refused":
            plain = both_ways(lambda data=data: outcome(sealed(data)))[1]
            # A broker refuses offsets out of order, and only the plain path drops such records.
            assert fast == plain or [row[0] for row in plain[0]] != [0, 1, 2]
            read += fast == plain

    assert 500 < read < 2500


def test_what_would_unpack_to_too_much_is_left_for_the_next_fetch():
    require_kernels()
    data = b"".join(batch(offset, [bytes(3 << 20)], 4) for offset in range(5))

    rows, position = fetch(data)

    assert ([row[0] for row in rows], position) == ([0, 1], 2)


@pytest.mark.parametrize("last_size", [4, 100_000, 1 << 30])
@pytest.mark.parametrize("seed", range(5))
async def test_frames_are_whole_however_they_arrive(seed, last_size):
    random, reader = Random(seed), FrameReader()
    frames = [random.randbytes(size) for size in (4, 0, 1000, 4, 1, 70_000, 4, 200_000, 9)]
    data = b"".join(frames) + b"cut"

    async def feed():
        place = 0
        while place < len(data):
            room = reader.room()
            piece = data[place : place + min(len(room), random.choice([1, 3, 5000, 50_000]))]
            room[: len(piece)] = piece
            reader.received(len(piece))
            place += len(piece)
            if random.random() < 0.7:
                await asyncio.sleep(0)
        reader.feed_eof()

    feeding = asyncio.create_task(feed())
    assert [await reader.readexactly(len(frame)) for frame in frames] == frames
    with pytest.raises(asyncio.IncompleteReadError):
        await reader.readexactly(last_size)
    await feeding
    assert reader.at_eof()


async def test_a_lost_connection_wakes_the_reader():
    reader = FrameReader()
    asyncio.get_running_loop().call_soon(reader.set_exception, ConnectionResetError())

    with pytest.raises(ConnectionResetError):
        await reader.readexactly(4)
