"""Parses each record with the schema that its frame names in a registry."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol
from uuid import UUID

from panstream.config.events import EventsConfig
from panstream.input.formats.parsing import (
    FRAME_BYTES,
    Parse,
    SchemaError,
    malformed,
    needing_extra,
    schema_id,
)
from panstream.input.native.spans import Spans
from panstream.input.registry.client import (
    AccessError,
    Registry,
    RegistrySchema,
    SchemaId,
    UnusableError,
)
from panstream.input.values import Parts
from panstream.windows.batch import Reason

# A byte of 1 and a GUID. It is also what a serializer puts in a header, in place of a frame.
_GUID_FRAME_BYTES = 17

Values = Sequence[bytes | None]


class SchemaFormat(Protocol):
    def from_file(self, paths: Sequence[Parts], events: EventsConfig) -> Parse: ...

    def from_registry(self, paths: Sequence[Parts], schema: RegistrySchema) -> Parse: ...

    def compiled(self, schema: RegistrySchema) -> RegistrySchema:
        """The form that `from_registry` takes most quickly. Raises if it would not take it."""


def schema_format(name: str) -> SchemaFormat:
    with needing_extra(name):
        return importlib.import_module(f"panstream.input.formats.{name}_records")


@contextlib.contextmanager
def compiling(id_: SchemaId) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AccessError(
            f"cannot compile a schema in the temporary folder: {error.strerror}"
        ) from None
    except SchemaError as error:
        raise UnusableError(
            f"schema {id_} cannot be used: {error}. To go on without its records, "
            "list it in events.registry.reject_ids"
        ) from None


class Registered:
    """The parsers that records have needed. So even a prefetched schema's must be forgotten."""

    def __init__(self, registry: Registry, name: str, paths: Sequence[Parts]) -> None:
        self.registry = registry
        self._name = name
        self._format = schema_format(name)
        self._paths = paths
        self._by_frame: dict[bytes, Parse] = {}

    def unknown(self, values: Values) -> list[tuple[int, SchemaId]]:
        """The ids yet to be learnt, each after the place of the first value that has it."""
        samples = values.cut(FRAME_BYTES).coded()[1] if isinstance(values, Spans) else values
        if self._by_frame.keys() >= set(map(_frame, samples)):
            return []
        frames = list(map(_frame, values))
        firsts = dict(zip(reversed(frames), reversed(range(len(frames))), strict=True))
        ids = [(firsts[frame], _id_in(frame)) for frame in firsts.keys() - self._by_frame]
        return [
            (place, id_)
            for place, id_ in ids
            if id_ is not None and not self.registry.is_absent(id_)
        ]

    def learn(self, id_: SchemaId) -> bool:
        """Build the parser for an id, and return whether the id stands for anything."""
        frame = id_.to_bytes(FRAME_BYTES) if isinstance(id_, int) else b"\1" + id_.bytes

        def take(schema: RegistrySchema) -> None:
            self._by_frame[frame] = self._parser(id_, schema)

        if id_ in self.registry.config.reject_ids:
            self._by_frame[frame] = malformed
        elif frame not in self._by_frame and not self.registry.is_absent(id_):
            self.registry.look_up(id_, take)
        return frame in self._by_frame

    def forget(self) -> None:
        self._by_frame = {}

    def parse(self, value: bytes) -> Any:
        if parse := self._by_frame.get(value[:FRAME_BYTES]):
            return parse(value[FRAME_BYTES:])
        frame = _frame(value)
        if parse := self._by_frame.get(frame):
            return parse(value[len(frame) :])
        return Reason.MALFORMED if _id_in(frame) is None else Reason.UNKNOWN_SCHEMA

    def _parser(self, id_: SchemaId, schema: RegistrySchema) -> Parse:
        if schema.format != self._name:
            return malformed
        with compiling(id_):
            return self._format.from_registry(self._paths, schema)


def _frame(value: bytes | None) -> bytes:
    if not value:
        return b""
    return value[: _GUID_FRAME_BYTES if value[0] == 1 else FRAME_BYTES]


def _id_in(frame: bytes) -> SchemaId | None:
    return UUID(bytes=frame[1:]) if len(frame) == _GUID_FRAME_BYTES else schema_id(frame)
