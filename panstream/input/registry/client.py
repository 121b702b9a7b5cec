"""A client of a Confluent-compatible schema registry. It blocks, and keeps what it has fetched."""

import contextlib
import functools
import http.client
import math
import ssl
import threading
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

import msgspec

from panstream.config.registry import RegistryConfig
from panstream.errors import PanstreamError
from panstream.input.registry.access import AccessError, authorization, tls_context

_TIMEOUT_SECONDS = 5
_MOST_ANSWER_BYTES = 16 << 20
_MOST_REFERENCES = 1000
# That an id does not exist is believed for this long: it may be registered later.
_ABSENT_SECONDS = 10
_MOST_ABSENT = 10_000
# Only these say that a subject, a version or a schema is absent. A bare 404 is a wrong URL.
_NOT_FOUND_CODES = (40401, 40402, 40403)

Body = TypeVar("Body")


class RegistryUnavailableError(PanstreamError):
    """A later attempt may succeed. The text holds no secret and nothing from a record."""


@dataclass(frozen=True)
class Schema:
    # avro, protobuf or json
    format: str
    text: str
    # By the name that refers to them, each after those that it refers to.
    references: dict[str, str]


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class _AbsentError(Exception):
    pass


class Registry:
    def __init__(self, config: RegistryConfig) -> None:
        self._config = config
        self.schemas: dict[int, Schema] = {}
        self._absent_until: dict[int, float] = {}
        # The id of the last lookup, if that failed, and why it did.
        self._outage: tuple[int, str] | None = None
        self._retry: threading.Thread | None = None

    def is_absent(self, schema_id: int) -> bool:
        """Whether the registry has lately said that there is no such schema."""
        return schema_id < 0 or time.monotonic() < self._absent_until.get(schema_id, -math.inf)

    def look_up(self, schema_id: int) -> None:
        try:
            answer = self._get(f"/schemas/ids/{schema_id}?format=serialized", _Answer)
            references: dict[str, str] = {}
            self._add_references(answer, references)
        except _AbsentError:
            if len(self._absent_until) >= _MOST_ABSENT:
                self._absent_until.clear()
            self._absent_until[schema_id] = time.monotonic() + _ABSENT_SECONDS
        except RegistryUnavailableError as error:
            self._outage = (schema_id, str(error))
            raise
        else:
            kind = (answer.schema_type or "avro").lower()
            self.schemas[schema_id] = Schema(kind, answer.schema, references)
        self._outage = None

    def require_recovery(self) -> None:
        """Raises for as long as the last lookup has failed. It tries again, but does not wait."""
        if (outage := self._outage) is None:
            return
        if not (self._retry and self._retry.is_alive()):
            self._retry = threading.Thread(target=self._try, args=outage[:1], daemon=True)
            self._retry.start()
        raise RegistryUnavailableError(outage[1])

    def _try(self, schema_id: int) -> None:
        with contextlib.suppress(RegistryUnavailableError):
            self.look_up(schema_id)

    def _add_references(self, answer: _Answer, found: dict[str, str]) -> None:
        seen, stack = set(), [("", answer, iter(answer.references or ()))]
        while stack:
            name, current, references = stack[-1]
            reference = next(references, None)
            if reference is None:
                stack.pop()
                if stack:
                    found[name] = current.schema
            elif reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > _MOST_REFERENCES:
                    raise self._unavailable(f"a schema has over {_MOST_REFERENCES:,} references")
                path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                other = self._get(f"{path}?format=serialized&deleted=true", _Answer)
                stack.append((reference.name, other, iter(other.references or ())))

    def _get(self, path: str, kind: type[Body]) -> Body:
        status, body = self._request(path)
        if status == 200 and (answer := _decoded(body, kind)) is not None:
            return answer
        refusal = _decoded(body, _Refusal)
        if status == 404 and refusal and refusal.error_code in _NOT_FOUND_CODES:
            raise _AbsentError
        if status in (401, 403):
            raise self._unavailable(f"it answered {status}; check its credentials")
        if status in (200, 404):
            raise self._unavailable(f"it answered {status}, but not as a registry; check its url")
        raise self._unavailable(f"it answered {status}")

    def _request(self, path: str) -> tuple[int, bytes]:
        accepted = "application/vnd.schemaregistry.v1+json, application/json"
        request = urllib.request.Request(self._config.url + path, headers={"Accept": accepted})
        try:
            if credentials := authorization(self._config):
                request.add_unredirected_header("Authorization", credentials)
            context = tls_context(self._config) if request.type == "https" else None
            opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
            try:
                response = opener.open(request, timeout=_TIMEOUT_SECONDS)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.read(_MOST_ANSWER_BYTES)
        except AccessError as error:
            raise self._unavailable(str(error)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self._unavailable(_cause(error)) from None

    def _unavailable(self, cause: str) -> RegistryUnavailableError:
        return RegistryUnavailableError(
            f"cannot get a schema from {self._config.url} (events.registry): {cause}"
        )


# One for the life of the process, so that a rebalance during an outage loses no schema.
shared_registry = functools.cache(Registry)


def _decoded(body: bytes, kind: type[Body]) -> Body | None:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _cause(error: object) -> str:
    """Never an error's own text, which may repeat what the server sent."""
    if isinstance(error, urllib.error.URLError):
        error = error.reason
    if isinstance(error, TimeoutError):
        return f"no answer within {_TIMEOUT_SECONDS} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); check ca_file"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "the connection broke"
