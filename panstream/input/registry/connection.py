"""confluent-kafka's registry client, with our credentials and with errors that are safe to log."""

import contextlib
import logging
import ssl
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from typing import TypeVar

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from panstream.config.registry import RegistryConfig
from panstream.input.registry.access import AccessError, authorization, tls_context

Answer = TypeVar("Answer")

_TIMEOUT_SECONDS = 5
# Only these say that a subject, a version or a schema is absent. A bare 404 is a wrong URL.
_NOT_FOUND_CODES = (40401, 40402, 40403)

# They log each URL, and the schema id of a record that is not framed is a part of its payload.
for _name in ("httpx", "httpx2", "httpcore", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class RefusedError(AccessError):
    """The thing does not exist, or may not be read. Registries differ in how they say which."""

    def __init__(self, *, forbidden: bool) -> None:
        super().__init__(
            "it answered 403; check its credentials" if forbidden else "it answered 404"
        )
        self.forbidden = forbidden


class UnknownPathError(AccessError):
    pass


class Connection:
    def __init__(self, client: SchemaRegistryClient) -> None:
        self._client = client

    def ask(self, request: Callable[[SchemaRegistryClient], Answer]) -> Answer:
        try:
            return request(self._client)
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status == 403 or (status == 404 and error.error_code in _NOT_FOUND_CODES):
                raise RefusedError(forbidden=status == 403) from None
            if status in (404, 405):
                cause = f"it answered {status}, but not as a registry; check its url"
                raise UnknownPathError(cause) from None
            hint = "; check its credentials" if status == 401 else ""
            raise AccessError(f"it answered {status}{hint}") from None
        except Exception as error:  # the client raises all kinds on an odd answer
            raise AccessError(_cause(error)) from None


@contextlib.contextmanager
def connect(config: RegistryConfig) -> Iterator[Connection]:
    """The client's own settings take neither a plain bearer token nor the system's authorities."""
    credentials, secure = authorization(config), config.url.lower().startswith("https")
    # The session that this makes is never used, so it need not load any authorities.
    client = SchemaRegistryClient({"url": config.url, "max.retries": 0, "ssl.ca.location": False})
    rest = client._rest_client
    rest.session.close()
    rest.session = type(rest.session)(
        verify=tls_context(config) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        headers={"Authorization": credentials} if credentials else {},
        timeout=_TIMEOUT_SECONDS,
        follow_redirects=True,
    )
    try:
        with rest.session:
            yield Connection(client)
    finally:
        _forget_urls(type(rest.session).__module__.partition(".")[0])


def _forget_urls(library: str) -> None:
    """The client's own caches go with it. These are the process's, and a URL has a schema's id."""
    urllib.parse.clear_cache()  # type: ignore[attr-defined]
    parser = sys.modules.get(f"{library}._urlparse")
    for function in vars(parser).values() if parser else ():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def _cause(error: BaseException) -> str:
    """Never an error's own text, which may repeat what the server sent."""
    if not type(error).__module__.startswith("httpx"):
        return "it answered 200, but not as a registry; check its url"
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, TimeoutError):
        return f"no answer within {_TIMEOUT_SECONDS} s"
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({cause.verify_message}); check ca_file"
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({cause.reason})"
    return (isinstance(cause, OSError) and cause.strerror) or "the connection broke"
