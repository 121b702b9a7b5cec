"""Parses Protobuf records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor

from panstream.config.events import EventsConfig
from panstream.input.formats.parsing import FRAME_BYTES, Parse, SchemaError, schema_id
from panstream.input.formats.protobuf_fields import Reader, message_reader
from panstream.input.formats.protobuf_schemas import as_descriptors, file_schemas, registry_schema
from panstream.input.paths import Parts
from panstream.input.registry.client import Schema

_MOST_INDEXES = 100


def from_file(paths: Sequence[Parts], events: EventsConfig) -> Parse:
    """No message starts with a zero byte, so a frame shows by itself."""
    assert events.schema_file
    decode, read = _parser(_chosen(file_schemas(events.schema_file), events.message), paths)

    def parse_either(value: bytes) -> Any:
        return read(decode(value if schema_id(value) is None else _split(value[FRAME_BYTES:])[1]))

    return parse_either


def from_registry(paths: Sequence[Parts], schema: Schema) -> Parse:
    file = registry_schema(schema)
    parsers = {
        indexes: _parser(kind, paths)
        for indexes, kind in _numbered(file.message_types_by_name.values(), ())
    }

    def parse(value: bytes) -> Any:
        indexes, message = _split(value)
        decode, read = parsers[indexes]
        return read(decode(message))

    return parse


def compiled(schema: Schema) -> Schema:
    schema = as_descriptors(schema)
    from_registry((), schema)
    return schema


def _parser(kind: Descriptor, paths: Sequence[Parts]) -> tuple[Parse, Reader]:
    try:
        return message_factory.GetMessageClass(kind).FromString, message_reader(kind, paths)
    except (KeyError, TypeError, ValueError):
        raise SchemaError("a message's descriptor is damaged") from None


def _chosen(files: Sequence[FileDescriptor], name: str | None) -> Descriptor:
    own = list(files[-1].message_types_by_name.values())
    if name is None and len(own) == 1:
        return own[0]
    every = [
        kind for file in files for _, kind in _numbered(file.message_types_by_name.values(), ())
    ]
    for candidates in own, every:
        matches = [kind for kind in candidates if name in (kind.full_name, kind.name)]
        if len(matches) == 1:
            return matches[0]
    choices = ", ".join(kind.full_name for kind in own[:20])
    raise SchemaError(f"set events.message to one of its messages ({choices or 'it has none'})")


def _numbered(
    kinds: Iterable[Descriptor], above: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Descriptor]]:
    for index, kind in enumerate(kinds):
        yield (*above, index), kind
        yield from _numbered(kind.nested_types, (*above, index))


def _split(value: bytes) -> tuple[tuple[int, ...], bytes]:
    """After its frame, a value says which of the schema's messages it is: a path of indexes."""
    if value[0] == 0:
        return (0,), value[1:]
    count, place = _zigzag(value, 0)
    if not 0 < count <= _MOST_INDEXES:
        raise ValueError("not a count of message indexes")
    indexes = []
    for _ in range(count):
        index, place = _zigzag(value, place)
        indexes.append(index)
    return tuple(indexes), value[place:]


def _zigzag(value: bytes, place: int) -> tuple[int, int]:
    number = 0
    for size, byte in enumerate(value[place : place + 5]):
        number |= (byte & 0x7F) << 7 * size
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), place + size + 1
    raise ValueError("not a varint")
