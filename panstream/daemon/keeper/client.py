"""Makes a daemon's requests of the keeper."""

import contextlib
import errno
import os
import ssl
from collections.abc import AsyncIterator, Collection, Sequence
from typing import TypeVar

import aiohttp
import msgspec

from panstream.config.http import bearer_token
from panstream.config.kafka import KafkaTlsConfig
from panstream.config.keeper import KeeperConfig
from panstream.core.cells.sketch import Cells
from panstream.core.keeper.registration import Answer, Refusal
from panstream.daemon.kafka.credentials import CredentialsError, secret, tls_context
from panstream.daemon.keeper import protocol
from panstream.daemon.keeper.protocol import Contact, Greeting, Registered
from panstream.errors import PanstreamError

Message = TypeVar("Message")
_BRIEFLY = aiohttp.ClientTimeout(total=20)
# The keeper goes on with a reading whose request has timed out, and the next attempt collects it.
_PATIENTLY = aiohttp.ClientTimeout(total=900, sock_connect=20)
_STEP_BYTES = 256 << 10
_MOST_REPLY_BYTES = 128 << 20
_HUNG_UP = (errno.ECONNRESET, errno.EPIPE)


class KeeperUnavailableError(PanstreamError):
    """The keeper gave neither an answer nor a refusal, so the same request must be made again."""


class KeeperClient:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url, self._session = url, session

    async def register(self, terms: bytes) -> bytes | Refusal:
        """Gets the public key for these terms. The same terms always get the same one."""
        reply = await self._post(protocol.REGISTRATIONS, terms, Registered)
        if outcome := reply.public_key or reply.refusal:
            return outcome
        raise self.misunderstood()

    async def read(
        self, name: str, number: int, tables: Sequence[Cells], seeds: Sequence[bytes]
    ) -> Answer:
        """Sends the masked cells, and then the sealed seeds."""
        sealed = b"".join(seeds)

        async def body() -> AsyncIterator[bytes]:
            for cells in tables:
                for first in range(0, cells.nbytes, _STEP_BYTES):
                    yield cells.view("u1")[first : first + _STEP_BYTES].tobytes()
            yield sealed

        path, size = protocol.READINGS.format(name=name, number=number), len(sealed)
        size += sum(cells.nbytes for cells in tables)
        return await self._post(path, body(), Answer, _PATIENTLY, {"Content-Length": str(size)})

    async def contact(self, names: Collection[str]) -> Greeting:
        message = msgspec.json.encode(Contact(tuple(names)[: protocol.MOST_NAMES]))
        return await self._post(protocol.CONTACT, message, Greeting)

    def misunderstood(self) -> KeeperUnavailableError:
        return KeeperUnavailableError(f"{self._url} (keeper.url) does not answer as a keeper does")

    async def _post(
        self,
        path: str,
        body: bytes | AsyncIterator[bytes],
        kind: type[Message],
        timeout: aiohttp.ClientTimeout = _BRIEFLY,
        headers: dict[str, str] | None = None,
    ) -> Message:
        try:
            async with self._session.post(
                self._url + path, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                reply = bytearray()
                async for part in response.content.iter_any():
                    reply += part
                    if len(reply) > _MOST_REPLY_BYTES:
                        raise self.misunderstood()
        except (aiohttp.ClientError, OSError) as error:
            reason = f"cannot reach the keeper at {self._url}: {_cause(error, self._url)}"
            raise KeeperUnavailableError(reason) from None
        if response.status == 401:
            raise KeeperUnavailableError(f"the keeper at {self._url} does not accept the token")
        if response.status != 200:
            is_text = response.content_type == "text/plain"
            said = reply[:300].decode(errors="replace").strip() if is_text else response.reason
            raise KeeperUnavailableError(
                f"the keeper at {self._url} answered with status {response.status}: {said!r}"
            )
        try:
            return msgspec.json.decode(reply, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self.misunderstood() from None


@contextlib.asynccontextmanager
async def connect(config: KeeperConfig) -> AsyncIterator[KeeperClient]:
    """A client with the credentials as their files have them now. It uses no proxy."""
    try:
        token = bearer_token(secret(config.token, config.token_file, "keeper.token_file") or "")
        tls = tls_context(config.tls or KafkaTlsConfig(), "keeper.tls") if config.has_tls else True
    except CredentialsError as error:
        raise KeeperUnavailableError(str(error)) from None
    except ValueError as error:
        raise KeeperUnavailableError(f"{config.token_file} (keeper.token_file): {error}") from None
    connector, headers = aiohttp.TCPConnector(ssl=tls), {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        yield KeeperClient(config.url, session)


def _cause(error: Exception, url: str) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted: {reason} (keeper.tls)"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return "the TLS handshake failed, as it does if the keeper has no --tls-cert"
    if isinstance(error, OSError) and error.errno and error.errno not in _HUNG_UP:
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    hint = ", as it is if the keeper expects https" * url.startswith("http:")
    return f"the connection was closed{hint}"
