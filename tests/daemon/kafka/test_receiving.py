"""How a broker's answers are taken in, and what is left of them afterwards."""

import asyncio
from random import Random

import pytest

from panstream.daemon.kafka.patches.receiving import FrameReader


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


async def test_a_buffer_is_used_again_only_once_its_frame_is_let_go():
    reader, size = FrameReader(), 2 << 20

    async def receive(data, forgetting=False):
        reading = asyncio.create_task(reader.readexactly(len(data)))
        await asyncio.sleep(0)
        if forgetting:
            assert any(reader.room())
            reader.forget()
            assert not any(reader.room())
        reader.room()[:] = data
        reader.received(len(data))
        return await reading

    held = await receive(b"\1" * size)
    places = [id(await receive(bytes([byte]) * size)) for byte in (2, 3, 4)]
    shorter = await receive(b"\5" * (size - 9))

    assert places[0] == places[2]
    assert held.rstrip(b"\0") == b"\1" * size
    assert shorter.rstrip(b"\0") == b"\5" * (size - 9)
    assert (await receive(b"\x09" * size, forgetting=True)).rstrip(b"\0") == b"\x09" * size


async def test_a_lost_connection_wakes_the_reader():
    reader = FrameReader()
    asyncio.get_running_loop().call_soon(reader.set_exception, ConnectionResetError())

    with pytest.raises(ConnectionResetError):
        await reader.readexactly(4)


async def test_a_frame_that_is_cut_off_leaves_nothing_in_its_buffer():
    reader = FrameReader()
    reading = asyncio.create_task(reader.readexactly(2 << 20))
    await asyncio.sleep(0)
    room = reader.room()
    room[:] = b"\1" * len(room)  # past the first ten bytes, as an earlier frame would have left it
    reader.received(10)
    reader.feed_eof()

    with pytest.raises(asyncio.IncompleteReadError):
        await reading
    with room:
        assert not any(room)
