"""Parses Protobuf records, and copies the fields in use into the shape that JSON would give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor

from panstream.clock import EPOCH
from panstream.config.events import EventsConfig
from panstream.input.formats.parsing import FRAME_BYTES, Parse, SchemaError, schema_id
from panstream.input.formats.protobuf_schemas import as_descriptors, file_schemas, registry_schema
from panstream.input.registry.client import RegistrySchema
from panstream.input.values import EACH, IF_SET, Float32, Parts, branches, is_index

_MOST_INDEXES = 100

Reader = Callable[[Any], Any]

_WRAPPERS = "google/protobuf/wrappers.proto"
_STRUCTS = "google/protobuf/struct.proto"


def from_file(paths: Sequence[Parts], events: EventsConfig) -> Parse:
    # No message starts with a zero byte, so a frame shows by itself.
    assert events.schema_file
    decode, read = _parser(_chosen(file_schemas(events.schema_file), events.message), paths)

    def parse_either(value: bytes) -> Any:
        return read(decode(value if schema_id(value) is None else _split(value[FRAME_BYTES:])[1]))

    return parse_either


def from_registry(paths: Sequence[Parts], schema: RegistrySchema) -> Parse:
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


def compiled(schema: RegistrySchema) -> RegistrySchema:
    schema = as_descriptors(schema)
    from_registry((), schema)
    return schema


def _parser(kind: Descriptor, paths: Sequence[Parts]) -> tuple[Parse, Reader]:
    try:
        return message_factory.GetMessageClass(kind).FromString, _message_reader(kind, paths)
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
    """Split a value into the path of indexes that names its message type, and the message."""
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


def _message_reader(kind: Descriptor, paths: Sequence[Parts]) -> Reader:
    if kind.file.name == _WRAPPERS:
        return _field_reader(kind.fields_by_name["value"], ())
    if kind.file.name == _STRUCTS:
        return _json
    if kind.full_name == "google.protobuf.Timestamp" and not (any(paths) and all(paths)):
        return _moment
    fields = {field.json_name: field for field in kind.fields} | dict(kind.fields_by_name)
    readers = [
        (name, _field_reader(fields[name], rests))
        for name, rests in branches(paths).items()
        if name in fields
    ]

    def read(message: Any) -> dict[str, Any]:
        record = {}
        for name, read_field in readers:  # a comprehension would cost one more call
            record[name] = read_field(message)
        return record

    return read


def _field_reader(field: FieldDescriptor, paths: Sequence[Parts]) -> Reader:
    name, entry, below = field.name, field.message_type, branches(paths)
    get = attrgetter(name)
    if entry and entry.GetOptions().map_entry:
        return _map_reader(get, entry, below)
    if field.is_repeated:
        rests = [
            rest
            for part, rests in below.items()
            for rest in (rests if part == EACH or is_index(part) else _entry_paths(rests))
        ]
        read_item = _value_reader(field, rests)
        return lambda message: list(map(read_item, get(message))) or None
    read = _value_reader(field, paths)
    if field.has_presence:
        return lambda message: read(get(message)) if message.HasField(name) else None
    if IF_SET in below:
        return lambda message: read(get(message)) or None
    return get if read is _unchanged else lambda message: read(get(message))


def _entry_paths(paths: Sequence[Parts]) -> list[Parts]:
    """What is read of a list of keys and values, to follow these paths below one key."""
    return [["key"], *(["value", *parts] for parts in paths or [[]])]


def _map_reader(get: Reader, entry: Descriptor, below: dict[str, list[Parts]]) -> Reader:
    key_field, value_field = entry.fields_by_name["key"], entry.fields_by_name["value"]
    readers = {key: _value_reader(value_field, rests) for key, rests in below.items()}

    def read(message: Any) -> dict[str, Any] | None:
        entries = get(message)
        if key_field.type != key_field.TYPE_STRING:
            entries = {str(key).lower(): entries[key] for key in entries}
        if not entries:
            return None
        return {key: read(entries[key]) for key, read in readers.items() if key in entries}

    return read


def _value_reader(field: FieldDescriptor, paths: Sequence[Parts]) -> Reader:
    if field.message_type:
        return _message_reader(field.message_type, paths)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    return Float32 if field.type == field.TYPE_FLOAT else _unchanged


def _unchanged(value: Any) -> Any:
    return value


def _moment(timestamp: Any) -> str | None:
    try:
        since = timedelta(seconds=timestamp.seconds, microseconds=timestamp.nanos // 1000)
        return (EPOCH + since).isoformat()
    except OverflowError:
        return None


def _json(message: Any) -> Any:
    if message.DESCRIPTOR.name == "Struct":
        return {key: _json(value) for key, value in message.fields.items()}
    if message.DESCRIPTOR.name == "ListValue":
        return list(map(_json, message.values))
    kind = message.WhichOneof("kind")
    if kind in ("struct_value", "list_value"):
        return _json(getattr(message, kind))
    return None if kind in (None, "null_value") else getattr(message, kind)
