"""Copies the fields in use out of a Protobuf message, into the shape that JSON would give."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from panstream.clock import EPOCH
from panstream.input.paths import EACH, Parts, branches, is_index
from panstream.input.scalars import Float32

Reader = Callable[[Any], Any]

_WRAPPERS = "google/protobuf/wrappers.proto"
_STRUCTS = "google/protobuf/struct.proto"


def message_reader(kind: Descriptor, paths: Sequence[Parts]) -> Reader:
    if kind.file.name == _WRAPPERS:
        return _field_reader(kind.fields_by_name["value"], ())
    if kind.file.name == _STRUCTS:
        return _json
    if kind.full_name == "google.protobuf.Timestamp" and not any(paths):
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
        return message_reader(field.message_type, paths)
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
    """A Struct, a ListValue or a Value."""
    if message.DESCRIPTOR.name == "Struct":
        return {key: _json(value) for key, value in message.fields.items()}
    if message.DESCRIPTOR.name == "ListValue":
        return list(map(_json, message.values))
    kind = message.WhichOneof("kind")
    if kind in ("struct_value", "list_value"):
        return _json(getattr(message, kind))
    return None if kind in (None, "null_value") else getattr(message, kind)
