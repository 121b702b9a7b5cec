"""Fetches schemas in advance, by the config alone, so that having one says nothing of any record.

Nothing that a record holds may reach this module, except as the key of `Prefetched.get`.
"""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient

from panstream.config.registry import RegistryConfig
from panstream.input.registry.client import AccessError, RegistrySchema, SchemaId, UnusableError
from panstream.input.registry.connection import (
    Answer,
    NotGivenError,
    RegistryConnection,
    UnknownPathError,
    connect,
    context_of,
)
from panstream.input.registry.parser import compiling, schema_format

log = logging.getLogger(__name__)

_MOST_SCHEMAS, _MOST_CHARACTERS = 1000, 32 << 20
# Between passes. A long one is followed by a longer rest.
_REFRESH_SECONDS, _SECONDS_PER_REQUEST = 60, 1
# So long may the first records wait for the first pass, which spares them lookups of their own.
_HEAD_START_SECONDS = 5


# Hosted registries limit the rate of requests.
_PAUSE_SECONDS = 0.02
_MOST_FAILURES_IN_A_ROW = 5


class Listed(NamedTuple):
    id: int
    guid: UUID | None
    subject: str
    # Whether the config or a topic's name points to the subject.
    is_own: bool


class SubjectScan:
    """One pass over a registry. It skips what it cannot have, and raises if nothing answers."""

    def __init__(self, connection: RegistryConnection) -> None:
        self.connection = connection
        self._failures = 0
        self.requests = 0

    def schemas(self, topics: Sequence[str], parts: Collection[str]) -> Iterator[Listed]:
        """List the schemas of "value" or "key" `parts`: own subjects first, then newer versions."""
        own, others = self._subjects(topics, parts)
        found = itertools.chain(self._of(own, is_own=True), self._of(others, is_own=False))
        return itertools.islice(found, _MOST_SCHEMAS)

    def attempt(self, step: Callable[[], Answer]) -> Answer | None:
        """Make one request, which gives None if the registry does not answer it."""
        time.sleep(_PAUSE_SECONDS)
        self.requests += 1
        try:
            answer = step()
        except (NotGivenError, UnknownPathError):
            answer = None
        except UnusableError:
            raise
        except AccessError:
            self._failures += 1
            if self._failures >= _MOST_FAILURES_IN_A_ROW:
                raise
            return None
        self._failures = 0
        return answer

    def _ask(self, request: Callable[[SchemaRegistryClient], Answer]) -> Answer | None:
        return self.attempt(lambda: self.connection.ask(request))

    def _subjects(
        self, topics: Sequence[str], parts: Collection[str]
    ) -> tuple[list[str], list[str]]:
        # Where no subject is named after a topic, its records may have any of the context's.
        subject, context = self.connection.subject, self.connection.context
        listed = self._ask(
            lambda client: sorted(map(str, client.get_subjects(context or None, deleted=True)))
        )
        # The default context has a name, which listings leave out.
        context = "" if context == ":.:" else context
        names = [name for name in listed or () if context_of(name) == context]
        own, covered = [subject] if subject else [], True
        for topic, part in itertools.product(topics, sorted(parts, reverse=True)):
            start = f"{context}{topic}-"
            by_record = [
                name
                for name in names
                if name.startswith(start) and not name.endswith(("-value", "-key"))
            ]
            own += [start + part, *by_record]
            covered &= bool(by_record) or start + part in names
        own = list(dict.fromkeys(own))
        return own, [] if covered else [name for name in names if name not in own]

    def _of(self, subjects: Sequence[str], *, is_own: bool) -> Iterator[Listed]:
        histories = [self._history(subject, is_own) for subject in subjects[:_MOST_SCHEMAS]]
        while histories:
            for history in list(histories):
                if (listed := next(history, None)) is None:
                    histories.remove(history)
                else:
                    yield listed

    def _history(self, subject: str, is_own: bool) -> Iterator[Listed]:
        for version in self._versions(subject)[:_MOST_SCHEMAS]:
            if listed := self._version(subject, version, is_own):
                yield listed

    def _versions(self, subject: str) -> Sequence[int]:
        """The versions, newest first. Credentials that may not list them may still read them."""
        versions = self._ask(
            lambda client: sorted(map(int, client.get_versions(subject, deleted=True)))
        )
        if versions is None:
            latest = self._ask(lambda client: int(client.get_latest_version(subject).version or 0))
            return range(latest or 0, 0, -1)
        return versions[::-1]

    def _version(self, subject: str, version: int, is_own: bool) -> Listed | None:
        def request(client: SchemaRegistryClient) -> Listed | None:
            found = client.get_version(subject, version, deleted=True)
            if found.schema_id is None:
                return None
            guid = UUID(found.guid) if found.guid else None
            return Listed(int(found.schema_id), guid, subject, is_own)

        return self._ask(request)


class Prefetched:
    def __init__(self, config: RegistryConfig, topics: Sequence[str]) -> None:
        self._config = config
        self._topics = topics
        self._schemas: dict[int, RegistrySchema] = {}
        self._guids: dict[SchemaId, int] = {}
        self._due_at = self._head_start_until = -math.inf
        self._first_pass = threading.Event()
        # The warnings of the last pass, which the next does not repeat.
        self._warnings: set[str] = set()

    def get(self, schema_id: SchemaId) -> RegistrySchema | None:
        self._first_pass.wait(max(self._head_start_until - time.monotonic(), 0))
        id_ = schema_id if isinstance(schema_id, int) else self._guids.get(schema_id, -1)
        return self._schemas.get(id_)

    def keep_fresh(self, formats: Mapping[str, str]) -> None:
        """Starts a pass if one is due, and does not wait. `formats` are by "value" and "key"."""
        if time.monotonic() < self._due_at:
            return
        if not self._first_pass.is_set():
            self._head_start_until = time.monotonic() + _HEAD_START_SECONDS
        self._due_at = math.inf
        threading.Thread(target=self.refresh, args=(formats,), name="schemas", daemon=True).start()

    def refresh(self, formats: Mapping[str, str]) -> None:
        """Make one pass over the registry. A failure takes nothing away."""
        warnings: set[str] = set()
        listed: list[int] = []
        scan = None
        try:
            with connect(self._config) as connection:
                scan = SubjectScan(connection)
                room = _MOST_CHARACTERS
                for item in scan.schemas(self._topics, formats.keys()):
                    if item.id in listed or {item.id, item.guid} & {*self._config.reject_ids}:
                        continue
                    if warning := self._keep(scan, item, formats):
                        warnings.add(warning)
                    if schema := self._schemas.get(item.id):
                        listed.append(item.id)
                        if (room := room - _size(schema)) < 0:
                            break
            if not self._schemas:
                warnings.add(
                    "the registry shows no schema of these topics, so each is looked up again "
                    "after every checkpoint; check events.registry.subject and the credentials"
                )
        except AccessError as error:
            warnings.add(f"cannot fetch schemas in advance from {self._config.url}: {error}")
        finally:
            self._trim(listed)
            for warning in sorted(warnings - self._warnings):
                log.warning("%s", warning)
            self._warnings = warnings
            rest = _SECONDS_PER_REQUEST * scan.requests if scan else 0
            self._due_at = time.monotonic() + max(_REFRESH_SECONDS, rest)
            self._first_pass.set()

    def _keep(self, scan: SubjectScan, item: Listed, formats: Mapping[str, str]) -> str | None:
        """Fetch and keep a schema. Returns a warning if its records could not be read."""
        name = f"schema {item.id} of {item.subject[:200]!r}"
        if (schema := self._schemas.get(item.id)) is None:
            try:
                schema = scan.attempt(lambda: scan.connection.read_schema(item.id))
                if schema is None:
                    return None
                if schema.format in formats.values():
                    with compiling(item.id):
                        schema = schema_format(schema.format).compiled(schema)
            except UnusableError as error:
                return f"a record with {name} would pause reading: {error}"
            self._schemas[item.id] = schema
        if item.guid:
            self._guids[item.guid] = item.id
        if item.is_own and schema.format not in formats.values():
            wanted = " or ".join(sorted(set(formats.values())))
            cause = f"it is {schema.format[:20]!r}, not {wanted}"
            return f"any records with {name} are rejected as malformed: {cause}"
        return None

    def _trim(self, listed: Sequence[int]) -> None:
        """Keep to the limits. Unlisted schemas stay if they fit, as the registry may be wrong."""
        kept, room = {}, _MOST_CHARACTERS
        for id_ in list(dict.fromkeys([*listed, *self._schemas]))[:_MOST_SCHEMAS]:
            if (size := _size(self._schemas[id_])) <= room:
                kept[id_], room = self._schemas[id_], room - size
        self._schemas = kept
        self._guids = {guid: id_ for guid, id_ in self._guids.items() if id_ in kept}


def _size(schema: RegistrySchema) -> int:
    return len(schema.text) + sum(map(len, schema.references.values()))
