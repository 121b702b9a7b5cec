"""Parses each record with the schema that its frame names in a registry."""

import importlib
import logging
from collections.abc import Sequence
from typing import Any, Protocol

from panstream.config.events import EventsConfig
from panstream.errors import PanstreamError
from panstream.input.formats.parsing import (
    FRAME_BYTES,
    Parse,
    SchemaError,
    needing_extra,
    schema_id,
)
from panstream.input.paths import Parts
from panstream.input.registry.client import Registry, Schema
from panstream.windows.batch import Reason

log = logging.getLogger(__name__)

Values = Sequence[bytes | None]


class SchemaFormat(Protocol):
    def from_file(self, paths: Sequence[Parts], events: EventsConfig) -> Parse: ...

    def from_registry(self, paths: Sequence[Parts], schema: Schema) -> Parse: ...


def schema_format(name: str) -> SchemaFormat:
    with needing_extra(name):
        return importlib.import_module(f"panstream.input.formats.{name}_records")


class Registered:
    def __init__(self, registry: Registry, name: str, paths: Sequence[Parts]) -> None:
        self.registry = registry
        self._name = name
        self._format = schema_format(name)
        self._paths = paths
        self._by_frame: dict[bytes, Parse] = {}

    def unknown(self, values: Values) -> list[tuple[int, int]]:
        """The ids yet to be learnt, each after the place of the first value that has it."""
        frames = [value[:FRAME_BYTES] if value else b"" for value in values]
        firsts = dict(zip(reversed(frames), reversed(range(len(frames))), strict=True))
        ids = [(firsts[frame], schema_id(frame)) for frame in firsts.keys() - self._by_frame]
        return [
            (place, id_)
            for place, id_ in ids
            if id_ is not None and not self.registry.is_absent(id_)
        ]

    def learn(self, id_: int) -> None:
        registry, frame = self.registry, id_.to_bytes(FRAME_BYTES)
        if id_ not in registry.schemas and not registry.is_absent(id_):
            registry.look_up(id_)
        if id_ in registry.schemas and frame not in self._by_frame:
            self._by_frame[frame] = self._parser(id_, registry.schemas[id_])

    def parse(self, value: bytes) -> Any:
        if parse := self._by_frame.get(value[:FRAME_BYTES]):
            return parse(value[FRAME_BYTES:])
        return Reason.MALFORMED if schema_id(value) is None else Reason.UNKNOWN_SCHEMA

    def _parser(self, id_: int, schema: Schema) -> Parse:
        try:
            if schema.format != self._name:
                raise SchemaError(f"it is {schema.format[:20]!r}, not {self._name}")
            return self._format.from_registry(self._paths, schema)
        except OSError as error:
            raise PanstreamError(
                f"cannot compile schema {id_} in the temporary folder: {error.strerror}"
            ) from None
        except SchemaError as error:
            log.warning("records of schema %d are rejected as malformed: %s", id_, error)
            return lambda _: Reason.MALFORMED
