"""Fetches schemas through confluent-kafka's client, with errors that are safe to log.

The credentials and certificates are read anew for each connection.
"""

import base64
import contextlib
import logging
import operator
import re
import ssl
import sys
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from pydantic import SecretStr

from panstream.config.registry import RegistryConfig
from panstream.input.registry.client import AccessError, RegistrySchema, SchemaId, UnusableError

Answer = TypeVar("Answer")

_TIMEOUT_SECONDS = 5
_MOST_REFERENCES = 1000
_UNUSED_ID = 2**31 - 1
# Only these say that a subject, a version or a schema is absent. A bare 404 is a wrong URL.
_NOT_FOUND_CODES = (40401, 40402, 40403)

# They log each URL, and the schema id of a record that is not framed is a part of its payload.
for _name in ("httpx", "httpx2", "httpcore", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class NotGivenError(AccessError):
    """The thing does not exist, or may not be read. Registries differ in how they say which."""

    def __init__(self, *, forbidden: bool) -> None:
        super().__init__("it answered " + ("403; check its credentials" if forbidden else "404"))
        self.forbidden = forbidden


class UnknownPathError(AccessError):
    pass


class RegistryConnection:
    def __init__(self, client: SchemaRegistryClient, subject: str | None) -> None:
        self._client, self.subject, self.context = client, subject, context_of(subject or "")

    def ask(self, request: Callable[[SchemaRegistryClient], Answer]) -> Answer:
        try:
            return request(self._client)
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status == 403 or (status == 404 and error.error_code in _NOT_FOUND_CODES):
                raise NotGivenError(forbidden=status == 403) from None
            if status in (404, 405):
                cause = f"it answered {status}, but not as a registry; check its url"
                raise UnknownPathError(cause) from None
            hint = "; check its credentials" if status == 401 else ""
            raise AccessError(f"it answered {status}{hint}") from None
        except Exception as error:  # the client raises all kinds on an odd answer
            raise AccessError(_cause(error)) from None

    def read_schema(self, schema_id: SchemaId) -> RegistrySchema:
        """Fetch a schema as it was registered, since registries agree on no other form."""
        found = self._by_id(schema_id)
        if not isinstance(found.schema_str, str):
            raise AccessError("it answered 200, but not as a registry; check its url")
        kind = (found.schema_type or "avro").lower()
        try:
            return RegistrySchema(kind, found.schema_str, self._references(found))
        except UnusableError as error:
            raise UnusableError(f"schema {schema_id} cannot be used: {error}") from None

    def _by_id(self, schema_id: SchemaId) -> Any:
        if isinstance(schema_id, UUID):
            try:
                return self.ask(lambda client: client.get_schema_by_guid(str(schema_id)))
            except UnknownPathError:  # this registry has no GUIDs, or the URL is wrong altogether
                return self._by_id(_UNUSED_ID)
        return self.ask(lambda client: client.get_schema(schema_id, self.context or None))

    def require_absence(self, refusal: NotGivenError, subjects: Sequence[str]) -> None:
        """Raise unless a refusal means that the schema does not exist.

        Redpanda answers 403 for an unused id, and Karapace 404 for a missing permission.
        Whoever may read the records' own subjects would have been given any schema of theirs.
        """
        if refusal.forbidden and not self._forbids_unused_ids():
            raise refusal
        with contextlib.suppress(NotGivenError):
            for subject in subjects:
                self.ask(operator.methodcaller("get_latest_version", subject))
            if subjects:
                return
        if refusal.forbidden:
            raise AccessError(
                f"{refusal}. If they are right, set events.registry.subject to a subject of "
                "these records, so that junk can be told from a missing permission"
            )
        try:
            listed = self.ask(lambda client: client.get_subjects(deleted=True))
        except NotGivenError:
            return  # it says so when a permission is missing
        if not listed:
            raise AccessError("it is empty, or these credentials may read none of its subjects")

    def _forbids_unused_ids(self) -> bool:
        try:
            self._by_id(_UNUSED_ID)
        except NotGivenError as refusal:
            return refusal.forbidden
        return False

    def _references(self, schema: Any) -> dict[str, str]:
        found: dict[str, str] = {}
        seen, stack = set(), [("", schema, iter(schema.references or ()))]
        while stack:
            name, current, references = stack[-1]
            reference = next(references, None)
            if reference is None:
                stack.pop()
                if stack:
                    found[name] = str(current.schema_str)
            elif reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > _MOST_REFERENCES:
                    raise UnusableError(f"it has over {_MOST_REFERENCES:,} references")
                other = self._version(str(reference.subject), reference.version)
                stack.append((str(reference.name), other, iter(other.references or ())))
        return found

    def _version(self, subject: str, version: int) -> Any:
        name = subject if context_of(subject) else self.context + subject
        try:
            return self.ask(lambda client: client.get_version(name, version, deleted=True)).schema
        except NotGivenError:
            raise UnusableError(
                f"it refers to version {version} of {name[:200]!r}, "
                "which does not exist or may not be read"
            ) from None


def fetch(
    config: RegistryConfig, topics: Sequence[str], schema_id: SchemaId
) -> RegistrySchema | None:
    """The schema, or None if there is none. Raises `AccessError` unless that is settled."""
    subjects = [config.subject] if config.subject else [f"{topic}-value" for topic in topics]
    with connect(config) as connection:
        try:
            return connection.read_schema(schema_id)
        except NotGivenError as refusal:
            connection.require_absence(refusal, subjects)
            return None


def context_of(subject: str) -> str:
    match = re.match(r":\.[^:]*:", subject)
    return match[0] if match else ""


@contextlib.contextmanager
def connect(config: RegistryConfig) -> Iterator[RegistryConnection]:
    # The client's own settings take neither a plain bearer token nor the system's authorities.
    credentials, secure = _authorization(config), config.url.lower().startswith("https")
    # The session that this makes is never used, so it need not load any authorities.
    client = SchemaRegistryClient({"url": config.url, "max.retries": 0, "ssl.ca.location": False})
    rest = client._rest_client
    rest.session.close()
    rest.session = type(rest.session)(
        verify=_tls_context(config) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        headers={"Authorization": credentials} if credentials else {},
        timeout=_TIMEOUT_SECONDS,
        follow_redirects=True,
    )
    try:
        with rest.session:
            yield RegistryConnection(client, config.subject)
    finally:
        _forget_urls(type(rest.session).__module__.partition(".")[0])


def _forget_urls(library: str) -> None:
    """Clear the process's caches of URLs, since a URL has a schema's id."""
    urllib.parse.clear_cache()  # type: ignore[attr-defined]
    parser = sys.modules.get(f"{library}._urlparse")
    for function in vars(parser).values() if parser else ():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def _cause(error: BaseException) -> str:
    """Describe an error without its own text, which may repeat what the server sent."""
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


def _authorization(config: RegistryConfig) -> str | None:
    if config.username is not None:
        password = _secret(config.password, config.password_file, "password_file")
        pair = config.username.encode(errors="surrogateescape") + b":" + password
        return f"Basic {base64.b64encode(pair).decode()}"
    if config.token is None and config.token_file is None:
        return None
    token = _secret(config.token, config.token_file, "token_file").strip()
    if not re.fullmatch(rb"[!-~]+", token):
        raise AccessError("its token is not ASCII text without spaces; leave out the word Bearer")
    return f"Bearer {token.decode()}"


def _tls_context(config: RegistryConfig) -> ssl.SSLContext:
    context, key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ca_file"
    try:
        if config.ca_file:
            context.load_verify_locations(config.ca_file)
        else:
            context.load_default_certs()
        if config.cert_file:
            key = "cert_file or key_file"
            # Given no password at all, OpenSSL would ask the terminal for one.
            context.load_cert_chain(config.cert_file, config.key_file, "")
    except OSError as error:
        cause = "not PEM, or encrypted" if isinstance(error, ssl.SSLError) else error.strerror
        raise AccessError(f"cannot read its {key}: {cause}") from None
    return context


def _secret(value: SecretStr | None, path: Path | None, key: str) -> bytes:
    if path is None:
        return value.get_secret_value().encode(errors="surrogateescape") if value else b""
    try:
        return path.read_bytes().rstrip(b"\r\n")
    except OSError as error:
        raise AccessError(f"cannot read its {key}: {error.strerror}") from None
