"""The schemas that are held whether or not a record has them, and so say nothing of any record.

Nothing that a record holds may reach this module, except as the key of `Standing.get`.
"""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence

from panstream.config.registry import RegistryConfig
from panstream.input.registry.access import AccessError, UnusableError
from panstream.input.registry.client import Schema, SchemaId
from panstream.input.registry.connection import Connection, connect
from panstream.input.registry.lookup import read_schema
from panstream.input.registry.parser import compiling, schema_format
from panstream.input.registry.subjects import Listed, Survey

log = logging.getLogger(__name__)

_MOST_SCHEMAS, _MOST_CHARACTERS = 1000, 32 << 20
# Between passes. A long one is followed by a longer rest.
_REFRESH_SECONDS, _SECONDS_PER_REQUEST = 60, 1
# So long may the first records wait for the first pass, which spares them lookups of their own.
_HEAD_START_SECONDS = 5


class Standing:
    def __init__(self, config: RegistryConfig, topics: Sequence[str]) -> None:
        self._config = config
        self._topics = topics
        self._schemas: dict[int, Schema] = {}
        self._guids: dict[SchemaId, int] = {}
        self._due_at = self._head_start_until = -math.inf
        self._first_pass = threading.Event()
        # The warnings of the last pass, which the next does not repeat.
        self._warnings: set[str] = set()

    def get(self, schema_id: SchemaId) -> Schema | None:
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
        """One pass. A failure takes nothing away."""
        warnings: set[str] = set()
        listed: list[int] = []
        survey = None
        try:
            with connect(self._config) as connection:
                survey = Survey(connection, self._config.subject, _MOST_SCHEMAS)
                room = _MOST_CHARACTERS
                for item in survey.schemas(self._topics, formats.keys()):
                    if item.id in listed or self._is_rejected(item):
                        continue
                    if warning := self._hold(connection, survey, item, formats):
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
            rest = _SECONDS_PER_REQUEST * survey.requests if survey else 0
            self._due_at = time.monotonic() + max(_REFRESH_SECONDS, rest)
            self._first_pass.set()

    def _is_rejected(self, item: Listed) -> bool:
        return not {item.id, item.guid}.isdisjoint(self._config.reject_ids)

    def _hold(
        self, connection: Connection, survey: Survey, item: Listed, formats: Mapping[str, str]
    ) -> str | None:
        """Returns a warning, if the schema's records could not be read."""
        name = f"schema {item.id} of {item.subject[:200]!r}"
        if (schema := self._schemas.get(item.id)) is None:
            try:
                schema = survey.attempt(lambda: read_schema(connection, item.id, survey.context))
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
        """What is no longer listed stays while there is room: the registry may be at fault."""
        kept, room = {}, _MOST_CHARACTERS
        for id_ in list(dict.fromkeys([*listed, *self._schemas]))[:_MOST_SCHEMAS]:
            if (size := _size(self._schemas[id_])) <= room:
                kept[id_], room = self._schemas[id_], room - size
        self._schemas = kept
        self._guids = {guid: id_ for guid, id_ in self._guids.items() if id_ in kept}


def _size(schema: Schema) -> int:
    return len(schema.text) + sum(map(len, schema.references.values()))
