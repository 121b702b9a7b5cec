"""Answers the keeper's HTTP requests, within limits that are checked before a body is read."""

import asyncio
import contextlib
import logging
import socket
import sqlite3
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

import msgspec
import numpy as np
from aiohttp import web
from aiohttp.http import HttpProcessingError
from numpy.typing import NDArray
from prometheus_client.exposition import choose_encoder

from panstream.core.keeper.registration import (
    MOST_SEEDS,
    MOST_TABLE_BYTES,
    MOST_TERMS_BYTES,
    Answer,
    Refusal,
    UnsoundTermsError,
)
from panstream.core.keeper.seals import SEALED_BYTES
from panstream.daemon.keeper import protocol
from panstream.daemon.keeper.protocol import Contact, Greeting, Registered, machine_mark
from panstream.daemon.threads import JobThread
from panstream.daemon.web.access import Access
from panstream.daemon.web.listener import Listener
from panstream.errors import PanstreamError
from panstream.keeper.keeper import Keeper, RequestError
from panstream.keeper.metrics import Metrics
from panstream.state import hygiene
from panstream.state.disk import FencedError

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
Reply = Registered | Answer | Greeting

STORAGE_ERRORS = (OSError, sqlite3.Error, FencedError)
_MOST_READING_BYTES = MOST_TABLE_BYTES + MOST_SEEDS * SEALED_BYTES
# A sender that stalls for the first loses its turn. No request gets longer than the second.
_STALL_SECONDS, _LONGEST_SECONDS = 30, 3600
_CLOSING_SECONDS = 0.02


class CutOffError(Exception):
    """A request's body stopped coming."""


class Routes:
    def __init__(self, keeper: Keeper, access: Access, metrics: Metrics) -> None:
        self.access, self._keeper, self._metrics = access, keeper, metrics
        self.listener: Listener
        # Why the folder cannot be used, if it cannot.
        self.problem: str | None = None
        self._threads = {"folder": JobThread("folder"), "readings": JobThread("readings")}
        # One body of each sort is in memory at a time.
        self._turns = {name: asyncio.Lock() for name in self._threads}
        self._scrubs: set[asyncio.Task[None]] = set()

    def table(self) -> list[web.RouteDef]:
        readings = protocol.READINGS.format(
            name="{name:[0-9a-f]{32}}", number="{number:[0-9]{1,9}}"
        )
        return [
            web.get("/-/healthy", self._healthy),
            web.get("/-/ready", self._ready),
            web.get("/metrics", self._scrape),
            web.post(protocol.REGISTRATIONS, self._guarded("registration", self._register)),
            web.post(readings, self._guarded("reading", self._read)),
            web.post(protocol.CONTACT, self._guarded("contact", self._contact)),
        ]

    async def tidy(self) -> None:
        """Erases what has expired, and finds out whether the folder still works."""
        try:
            expired = await self._threads["folder"].run(self._keeper.tidy)
        except (FileNotFoundError, FencedError):
            # Only a new process can start over with what is there now.
            raise PanstreamError(
                "the keeper's folder, or part of it, was removed or taken over"
            ) from None
        except STORAGE_ERRORS as error:
            self._note_problem(error)
            return
        if expired:
            log.warning("erased %d keys, whose daemon has not been heard from", expired)
        self.problem = None
        self._metrics.expired.inc(expired)

    def close(self) -> None:
        for thread in self._threads.values():
            thread.close()

    async def _healthy(self, _request: web.Request) -> web.Response:
        return web.Response(text="The keeper is running.\n")

    async def _ready(self, _request: web.Request) -> web.Response:
        if self.problem:
            return web.Response(status=503, text=f"The keeper is not ready: {self.problem}\n")
        return web.Response(text="The keeper is ready.\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        self._metrics.ready.set(not self.problem)
        self._metrics.keys.set(self._keeper.keys)
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(
            body=encode(self._metrics.registry), headers={"Content-Type": content_type}
        )

    def _guarded(
        self, kind: str, handler: Callable[[web.Request], Awaitable[Reply]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def guarded(request: web.Request) -> web.Response:
            connection = request.transport.get_extra_info("socket") if request.transport else None
            outcome, response = await self._respond(request, handler)
            self._metrics.requests.labels(kind, outcome).inc()
            if kind == "reading" or outcome not in ("answered", "refused"):
                # The connection's buffers hold the end of the request for as long as it is open.
                await _reply_and_close(request, response, connection)
            if kind == "reading" and outcome != "unauthorized":
                self._scrubs.add(scrub := asyncio.create_task(_scrub_once_closed(connection)))
                scrub.add_done_callback(self._scrubs.discard)
            return response

        return guarded

    async def _respond(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[Reply]]
    ) -> tuple[str, web.Response]:
        if not self.access.admits(request.headers.get("Authorization", "")):
            challenge = {"WWW-Authenticate": 'Bearer realm="panstream keeper"'}
            text = "A bearer token is needed.\n"
            return "unauthorized", web.Response(status=401, text=text, headers=challenge)
        self.listener.note_request(request.transport, _LONGEST_SECONDS)
        self._metrics.contacted.set_to_current_time()
        try:
            reply = await handler(request)
        except (RequestError, UnsoundTermsError) as error:
            log.warning("turned a request away: %s", error)
            return "invalid", web.Response(status=400, text=f"{error}\n")
        except CutOffError:
            return "invalid", web.Response(status=408, text="The request was cut off.\n")
        except STORAGE_ERRORS as error:
            self._note_problem(error)
            return "failed", web.Response(status=503, text=f"{self.problem}\n")
        except Exception as error:  # its text could quote a cell
            text = f"a request failed with an unexpected {type(error).__name__}"
            log.error("%s", text)
            return "failed", web.Response(status=500, text=f"{text}\n")
        finally:
            self.listener.note_request(request.transport)
        if refusal := getattr(reply, "refusal", None):
            log.warning("refused a request for %s as %s", request.path, refusal)
            self._metrics.refused.set_to_current_time()
        body = msgspec.json.encode(reply)
        return "refused" if refusal else "answered", web.Response(
            body=body, content_type="application/json"
        )

    async def _register(self, request: web.Request) -> Registered:
        async with self._turns["folder"]:
            terms = (await _body(request, MOST_TERMS_BYTES)).tobytes()
            outcome = await self._wiping("folder", self._keeper.register, terms)
        return Registered(refusal=outcome) if isinstance(outcome, Refusal) else Registered(outcome)

    async def _contact(self, request: web.Request) -> Greeting:
        async with self._turns["folder"]:
            body = await _body(request, MOST_TERMS_BYTES)
            try:
                names = msgspec.json.decode(body.data, type=Contact).names
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise RequestError(f"the contact is malformed: {error}") from None
            unknown = await self._threads["folder"].run(self._keeper.contact, names)
        return Greeting(self._metrics.version, tuple(unknown), machine_mark())

    async def _read(self, request: web.Request) -> Answer:
        name, number = request.match_info["name"], int(request.match_info["number"])
        size = _size_of(request, _MOST_READING_BYTES)
        with self._metrics.reading.track_inprogress():
            if not await self._threads["folder"].run(self._keeper.admits, name, number, size):
                # A reply to a sender that is still writing might not arrive.
                while await _next_part(request):
                    pass
                return Answer(refusal=Refusal.UNKNOWN)
            async with self._turns["readings"]:
                try:
                    body = await _body(request, _MOST_READING_BYTES)
                finally:
                    hygiene.wipe_thread()
                answer = await self._wiping("readings", self._keeper.read, name, number, body)
        return answer

    async def _wiping(
        self, thread: str, job: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Runs a job that sees a key, and then clears what it left in caches and on its thread."""
        try:
            return await self._threads[thread].run(job, *arguments)
        finally:
            await self._threads[thread].run(hygiene.scrub)

    def _note_problem(self, error: Exception) -> None:
        problem = f"cannot use its folder: {getattr(error, 'strerror', None) or error}"
        if problem != self.problem:
            log.error("%s", problem)
        self.problem = problem


async def _scrub_once_closed(connection: socket.socket | None) -> None:
    """Frees, and so wipes, the buffers of a connection that only cycles still hold."""
    while connection and connection.fileno() >= 0:
        await asyncio.sleep(_CLOSING_SECONDS)
    await asyncio.sleep(_CLOSING_SECONDS)  # its handler lets go of it last
    hygiene.scrub()


async def _reply_and_close(
    request: web.Request, response: web.Response, connection: socket.socket | None
) -> None:
    """Closes without waiting for the sender to, as TLS otherwise would for half a minute."""
    response.force_close()

    def stop_reading() -> None:
        if connection:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)

    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write_eof()
        request.content.on_eof(stop_reading)


def _size_of(request: web.Request, most_bytes: int) -> int:
    if request.content_length is None or request.content_length > most_bytes:
        raise RequestError(f"the request needs a Content-Length of at most {most_bytes:,} bytes")
    return request.content_length


async def _body(request: web.Request, most_bytes: int) -> NDArray[np.uint8]:
    body, filled = np.empty(_size_of(request, most_bytes), np.uint8), 0
    try:
        while part := await _next_part(request):
            body.data[filled : filled + len(part)] = part
            filled += len(part)
        if filled < body.size:
            raise CutOffError
    except BaseException:
        body[:filled] = 0
        raise
    return body


async def _next_part(request: web.Request) -> bytes:
    try:
        return await asyncio.wait_for(request.content.readany(), _STALL_SECONDS)
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise CutOffError from None
