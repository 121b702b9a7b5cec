"""Finds values in decoded records by dotted paths, and gives typed ones their form in JSON."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

# In Avro's JSON encoding, a field that may be null holds its value under the name of its type.
UNION_BRANCHES = ("string", "int", "long", "float", "double", "boolean", "bytes")

_PLAIN = {str, int, float, bool, type(None)}
_MOST_DIGITS = 100

Parts = Sequence[str]

# In a path, each item of a list. No path in a config has an empty part.
EACH = ""


class Float32(float):
    """A float that was stored in 32 bits."""


def without_union(value: Any) -> Any:
    if type(value) is not dict:
        return value
    branches = [value[name] for name in UNION_BRANCHES if name in value]
    return branches[0] if len(branches) == 1 else value


def plain_values(values: Sequence[Any]) -> list[Any]:
    if _PLAIN.issuperset(map(type, values)):
        return list(values)
    return [value if type(value) in _PLAIN else _plain(value) for value in values]


def as_text(data: bytes) -> str:
    """Decode so that different bytes give different text, whether or not they are UTF-8."""
    return data.decode(errors="surrogateescape")


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return as_text(value)
    if isinstance(value, Float32):
        # The shortest decimal that its bits stand for: 19.99, not 19.989999771118164.
        return Float32(str(np.float32(value)))
    if isinstance(value, Decimal):
        whole = value == value.to_integral_value() and value.adjusted() < _MOST_DIGITS
        return int(value) if whole else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, UUID) else value


def branches(paths: Iterable[Parts]) -> dict[str, list[Parts]]:
    """The names that these paths can start with, and what remains of the paths after each."""
    below: dict[str, list[Parts]] = {}
    for parts in filter(None, paths):
        below.setdefault(parts[0], []).append(parts[1:])
        if len(parts) > 1 and EACH not in parts:
            below.setdefault(".".join(parts), [])
    return below


def column(values: Sequence[Any], parts: Parts) -> Sequence[Any]:
    """What each value holds at this path, or None. A name may itself hold the remaining dots."""
    if not parts:
        return values
    first, *rest = parts
    inner = [value.get(first) if type(value) is dict else _step(value, first) for value in values]
    found = column(inner, rest)
    if not rest:
        return found
    whole = ".".join(parts)
    return [
        _step(value, whole) if item is None else item
        for item, value in zip(found, values, strict=True)
    ]


def embedded(value: Any) -> Any:
    """The object or the list that a text holds as JSON. Any other value stays as it is."""
    if type(value) is str and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def _step(value: Any, name: str) -> Any:
    value = embedded(value)
    if type(value) is dict:
        return value.get(name)
    if type(value) is not list:
        return None
    if is_index(name):
        return value[int(name)] if int(name) < len(value) else None
    # A map, as Parquet holds one, or as GA4 and OpenTelemetry spell one.
    for entry in value:
        if type(entry) is tuple and entry[0] == name:
            return entry[1]
        if type(entry) is dict and entry.get("key") == name:
            return entry.get("value")
    return None


def is_index(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 10
