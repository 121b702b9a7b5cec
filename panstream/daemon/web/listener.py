"""Accepts HTTP connections, and keeps idle or half-sent ones from using up the process's files.

aiohttp has no cap on connections, and asyncio's server shows none until its TLS handshake is done.
"""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable

from panstream.config.values import Address
from panstream.errors import PanstreamError

MOST_CONNECTIONS = 128
# From connecting to the end of the first request's headers, and from there to the next's.
_FIRST_SECONDS, _LATER_SECONDS = 10, 120
_RETRY_SECONDS = 0.1


class Listener:
    def __init__(
        self, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._protocol, self._tls, self._loop = protocol, tls, asyncio.get_running_loop()
        self._deadlines: dict[socket.socket, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def listening(self, address: Address, setting: str) -> AsyncIterator[Address]:
        """Accepts connections meanwhile, and yields the address that it got."""
        try:
            binder = await self._loop.create_server(
                self._protocol, address.host or None, address.port, start_serving=False
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise PanstreamError(f"cannot listen on {address} ({setting}): {cause}") from None
        with contextlib.ExitStack() as stack:
            with contextlib.closing(binder):
                servers = [stack.enter_context(bound.dup()) for bound in binder.sockets]
            for server in servers:
                server.listen(socket.SOMAXCONN)
            self._tasks |= {asyncio.create_task(self._accept(server)) for server in servers}
            try:
                yield Address(*servers[0].getsockname()[:2])
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    def note_request(
        self, transport: asyncio.BaseTransport | None, seconds: float = _LATER_SECONDS
    ) -> None:
        """Gives the connection so long from now."""
        own = transport and transport.get_extra_info("socket")
        for connection in self._deadlines:
            if own and connection.fileno() == own.fileno():
                self._deadlines[connection] = self._loop.time() + seconds

    async def _accept(self, server: socket.socket) -> None:
        while True:
            try:
                connection, _ = await self._loop.sock_accept(server)
            except OSError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            # A new client always gets in, or else a flood would shut the health probes out.
            self._deadlines = {s: at for s, at in self._deadlines.items() if s.fileno() >= 0}
            if len(self._deadlines) >= MOST_CONNECTIONS:
                self._hang_up(min(self._deadlines, key=self._deadlines.__getitem__))
            self._deadlines[connection] = self._loop.time() + _FIRST_SECONDS
            task = asyncio.create_task(self._serve(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(0)  # so that what was hung up on is closed

    async def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            await self._loop.connect_accepted_socket(
                self._protocol,
                connection,
                ssl=self._tls,
                ssl_handshake_timeout=_FIRST_SECONDS if self._tls else None,
            )
        while connection in self._deadlines:
            if connection.fileno() < 0 or self._loop.time() >= self._deadlines[connection]:
                self._hang_up(connection)
            else:
                await asyncio.sleep(1)

    def _hang_up(self, connection: socket.socket) -> None:
        """Shuts a connection down. Its transport then sees the end, and closes it."""
        del self._deadlines[connection]
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
