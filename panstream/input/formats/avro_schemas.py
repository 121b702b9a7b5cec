"""Rewrites an Avro schema so that fastavro can safely read any bytes with it.

The encoding stays the same. Left alone, fastavro overflows the C stack on a recursive type that
nests deeply, loops for ever on a huge count of items that take no bytes, and fails a whole record
over one date that is out of range.
"""

import itertools
import json
from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS

from panstream.input.formats.parsing import SchemaError
from panstream.input.scalars import Float32

# The one field of the record that every schema is wrapped in: fastavro keeps only records parsed.
ROOT = "root"

_MOST_DEPTH = 100
_MOST_DECIMAL_BYTES = 32
_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
_LOCAL_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 (events.timezone supplies the zone)


def _decimal(data: bytes, schema: dict[str, Any]) -> Decimal | None:
    if len(data) > _MOST_DECIMAL_BYTES:
        return None
    return Decimal(f"{int.from_bytes(data, signed=True)}e{-schema.get('scale', 0)}")


# Other timestamps stay numbers, whose size tells their unit.
_CONVERSIONS: dict[str, Callable[[Any, dict[str, Any]], object]] = {
    "float-None": lambda number, _: Float32(number),
    "bytes-decimal": _decimal,
    "fixed-decimal": _decimal,
    "fixed-uuid": lambda data, _: UUID(bytes=data),
    "int-date": lambda days, _: _LOCAL_EPOCH.date() + timedelta(days),
    "long-local-timestamp-millis": lambda ms, _: _LOCAL_EPOCH + timedelta(milliseconds=ms),
    "long-local-timestamp-micros": lambda us, _: _LOCAL_EPOCH + timedelta(microseconds=us),
    "long-local-timestamp-nanos": lambda ns, _: _LOCAL_EPOCH + timedelta(microseconds=ns // 1000),
}


def _converted(data: object, schema: Any, _reader: object) -> object:
    try:
        return _CONVERSIONS[schema["conversion"]](data, schema)
    except (ArithmeticError, ValueError, TypeError):
        return None


LOGICAL_READERS.update({f"{name.partition('-')[0]}-panstream": _converted for name in _CONVERSIONS})


def safe_schema(text: str | bytes, references: Iterable[str], names: Collection[str]) -> Any:
    """`names` are those of the fields in use."""
    try:
        named: dict[str, Any] = {}
        for source in [*references, text]:
            # Defaults play no part in reading, and registries hold some that fastavro refuses.
            plain = json.loads(source, object_hook=_without_default)
            schema = fastavro.parse_schema(plain, named)
        field = {"name": ROOT, "type": _Rewriter(named, names).rewrite(schema, 0)}
        return fastavro.parse_schema({"type": "record", "name": "Root", "fields": [field]})
    except RecursionError:
        raise SchemaError("the Avro schema nests too deeply") from None
    except Exception as error:  # fastavro raises all kinds on a bad schema
        cause = f"{type(error).__name__} {str(error)[:200]!r}"
        raise SchemaError(f"not an Avro schema: {cause}") from None


def _without_default(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != "default"}


class _Rewriter:
    """Gives each record one copy per depth, so that recursion comes to an end."""

    def __init__(self, named: dict[str, Any], names: Collection[str]) -> None:
        self._named = named
        self._names = names
        self._fresh_names = (f"Type{number}" for number in itertools.count())
        self._copies: dict[tuple[str, int], str] = {}
        # The types that take no bytes.
        self._weightless = {"null"}

    def rewrite(self, schema: Any, depth: int) -> Any:
        if isinstance(schema, list):
            return list(map(self.rewrite, schema, itertools.repeat(depth)))
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return self._scalar({"type": schema})
            schema = self._named[schema]
        kind = schema["type"]
        if kind not in ("record", "error", "array", "map"):
            return self._scalar(schema)
        if depth > _MOST_DEPTH:
            return self._unreadable()
        if kind == "map":
            return {"type": kind, "values": self.rewrite(schema["values"], depth + 1)}
        if kind == "array":
            items = self.rewrite(schema["items"], depth + 1)
            if self._takes_no_bytes(items):
                fields = [
                    {"name": "item", "type": items},
                    {"name": "end", "type": self._unreadable()},
                ]
                items = {"type": "record", "name": next(self._fresh_names), "fields": fields}
            return {"type": kind, "items": items}
        return self._copies.get((schema["name"], depth)) or self._record(schema, depth)

    def _record(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        name = self._copies[schema["name"], depth] = next(self._fresh_names)
        taken, fields = {field["name"] for field in schema["fields"]}, []
        for field in schema["fields"]:
            # A renamed field goes by its alias, if that is the name in use.
            spellings = [
                field["name"],
                *(old for old in field.get("aliases", ()) if old not in taken),
            ]
            spelling = next((item for item in spellings if item in self._names), field["name"])
            fields.append({"name": spelling, "type": self.rewrite(field["type"], depth + 1)})
        if all(self._takes_no_bytes(field["type"]) for field in fields):
            self._weightless.add(name)
        return {"type": "record", "name": name, "fields": fields}

    def _scalar(self, schema: dict[str, Any]) -> Any:
        kind, conversion = schema["type"], f"{schema['type']}-{schema.get('logicalType')}"
        copy: dict[str, Any] = {
            key: schema[key] for key in ("type", "size", "symbols", "scale") if key in schema
        }
        if kind not in _PRIMITIVES:
            copy["name"] = next(self._fresh_names)
        if kind == "fixed" and schema["size"] <= 0:
            self._weightless.add(copy["name"])
        if conversion in _CONVERSIONS:
            return copy | {"logicalType": "panstream", "conversion": conversion}
        return kind if kind in _PRIMITIVES else copy

    def _unreadable(self) -> dict[str, Any]:
        return {"type": "enum", "name": next(self._fresh_names), "symbols": []}

    def _takes_no_bytes(self, schema: Any) -> bool:
        name = schema.get("name") if isinstance(schema, dict) else schema
        return isinstance(name, str) and name in self._weightless
