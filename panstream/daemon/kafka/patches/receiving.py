"""Takes in a broker's large answers with few copies and no page faults.

Under the wiping allocator each new block costs two passes beside the one that receives it, so a
connection uses its last few buffers again until `forget_frames`. This relies on private parts of
asyncio and of aiokafka.
"""

import asyncio
import contextlib
import ctypes
import io
import socket
import sys
import weakref
from collections import deque
from typing import Any

from aiokafka import conn

_M_TRIM_THRESHOLD = -1
_KEPT_BYTES = 64 << 20
_PIECE_BYTES = 16 << 10
# A server that is not Kafka seems to announce a huge answer. No room is made ahead for that.
_MOST_AWAITED_BYTES = 32 << 20
# Only larger frames get a buffer that is kept. One is being read while the next comes in.
_LEAST_KEPT_BYTES, _KEPT_FRAMES = 1 << 20, 2
# The loop is woken once so much of a frame has come, and not for every packet.
_WAKING_BYTES = 2 << 20

_readers: weakref.WeakSet["FrameReader"] = weakref.WeakSet()


def patch_receiving() -> None:
    """Replaces how aiokafka receives answers, for the whole process."""
    conn.AIOKafkaProtocol = _Protocol
    # glibc would give each answer's memory back to the system, and fault it in for the next.
    # A block is wiped when it is freed, whether or not glibc keeps it.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def forget_frames() -> None:
    """Wipes the earlier answers out of every connection's buffers."""
    for reader in _readers:
        reader.forget()


class _Protocol(conn.AIOKafkaProtocol, asyncio.BufferedProtocol):  # type: ignore[misc]
    def __init__(self, closed: Any, reader: Any, **options: Any) -> None:
        reader.__class__ = FrameReader
        reader.__init__(loop=options["loop"])
        super().__init__(closed, reader, **options)
        self._frames: FrameReader = reader

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.room()

    def buffer_updated(self, nbytes: int) -> None:
        self._frames.received(nbytes)


class FrameReader(asyncio.StreamReader):
    """Serves `readexactly`. It needs no flow control, since a broker only answers requests.

    Zeros may follow a very large frame. Kafka's answers state their own sizes.
    """

    _eof: bool
    _transport: asyncio.Transport | None
    _wait_for_data: Any
    _wakeup_waiter: Any

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # What came before it was asked for, and where the next such bytes go.
        self._early = bytearray()
        self._piece = bytearray()
        # What is still missing of the large frame that is being awaited.
        self._missing: memoryview | None = None
        self._kept: deque[io.BytesIO] = deque(maxlen=_KEPT_FRAMES)
        _readers.add(self)

    def forget(self) -> None:
        """Wipes earlier frames, even where they lie in the room of the one that is coming."""
        self._kept.clear()
        if self._missing:
            self._missing[:] = bytes(len(self._missing))

    def room(self) -> memoryview:
        if self._missing:
            return self._missing
        self._piece = bytearray(_PIECE_BYTES)
        return memoryview(self._piece)

    def received(self, size: int) -> None:
        """Notes that so many bytes have been written at the start of the last `room`."""
        if self._missing:
            self._missing = self._missing[size:]
            self._wake_for_missing()
        else:
            self._early += self._piece[:size]
            self._piece = bytearray()
        if not self._missing:
            self._wakeup_waiter()

    def at_eof(self) -> bool:
        return self._eof and not self._early

    async def readexactly(self, n: int) -> bytes:
        if n < 0:
            raise ValueError("readexactly size can not be less than zero")
        if len(self._early) + _PIECE_BYTES < n <= _MOST_AWAITED_BYTES:
            return await self._read_in_place(n)
        while len(self._early) < n:
            await self._more(n)
        frame, self._early = bytes(self._early[:n]), self._early[n:]
        return frame

    async def _read_in_place(self, size: int) -> bytes:
        frame = self._frame_for(size)
        filled = frame.write(self._early)
        self._early, self._missing = bytearray(), frame.getbuffer()[filled:size]
        try:
            self._wake_for_missing()
            while self._missing:
                await self._more(size)
        except BaseException:
            frame.getbuffer()[:size] = bytes(size)  # a dead connection keeps the traceback
            raise
        finally:
            self._missing = None
        return frame.getvalue()  # no copy, now that nothing else points into it

    def _frame_for(self, size: int) -> io.BytesIO:
        """Picks a buffer. A BytesIO is written in place, unless its last value is still in use."""
        if size < _LEAST_KEPT_BYTES:
            return io.BytesIO(bytes(size))
        frame = self._kept.popleft() if len(self._kept) == _KEPT_FRAMES else io.BytesIO()
        excess = frame.seek(0, io.SEEK_END) - size
        if 0 <= excess <= size // 4:
            frame.seek(size)
            frame.write(bytes(excess))
            frame.seek(0)
        else:
            frame = io.BytesIO(bytes(size + size // 32))
        self._kept.append(frame)
        return frame

    def _wake_for_missing(self) -> None:
        """Has the socket wait for more bytes, unless TLS may have taken some of them already."""
        transport, size = self._transport, min(len(self._missing or b"."), _WAKING_BYTES)
        if transport and sys.platform == "linux" and not transport.get_extra_info("sslcontext"):
            with contextlib.suppress(OSError):
                own = transport.get_extra_info("socket")
                own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    async def _more(self, size: int) -> None:
        if error := self.exception():
            raise error
        if self._eof:
            self._early = bytearray()
            raise asyncio.IncompleteReadError(b"", size)
        await self._wait_for_data("readexactly")
