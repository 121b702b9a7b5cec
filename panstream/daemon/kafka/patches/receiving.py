"""Takes in a broker's large answers with few copies and no page faults.

Under the wiping allocator each copy costs three passes: one to fill the new block, one to copy, and
one to overwrite it when it is freed. This relies on private parts of asyncio and of aiokafka.
"""

import asyncio
import contextlib
import ctypes
import io
from typing import Any

from aiokafka import conn

_M_TRIM_THRESHOLD = -1
_KEPT_BYTES = 64 << 20
_PIECE_BYTES = 16 << 10
# A server that is not Kafka seems to announce a huge answer. No room is made ahead for that.
_MOST_AWAITED_BYTES = 32 << 20


def patch_receiving() -> None:
    """For the whole process."""
    conn.AIOKafkaProtocol = _Protocol
    # glibc would give each answer's memory back to the system, and fault it in for the next.
    # It overwrites a block when it is freed, whether or not it keeps it.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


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
    """Only for `readexactly`. It needs no flow control, since a broker only answers requests."""

    _eof: bool
    _wait_for_data: Any
    _wakeup_waiter: Any

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # What came before it was asked for, and where the next such bytes go.
        self._early = bytearray()
        self._piece = bytearray()
        # What is still missing of the large frame that is being awaited.
        self._missing: memoryview | None = None

    def room(self) -> memoryview:
        if self._missing:
            return self._missing
        self._piece = bytearray(_PIECE_BYTES)
        return memoryview(self._piece)

    def received(self, size: int) -> None:
        """So many bytes have been written at the start of the last `room`."""
        if self._missing:
            self._missing = self._missing[size:]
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
        frame = io.BytesIO(bytes(size))
        filled = frame.write(self._early)
        self._early, self._missing = bytearray(), frame.getbuffer()[filled:]
        try:
            while self._missing:
                await self._more(size)
        finally:
            self._missing = None
        return frame.getvalue()  # no copy, now that nothing else points into it

    async def _more(self, size: int) -> None:
        if error := self.exception():
            raise error
        if self._eof:
            self._early = bytearray()
            raise asyncio.IncompleteReadError(b"", size)
        await self._wait_for_data("readexactly")
