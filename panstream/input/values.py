"""Finds values in decoded records by dotted paths, and gives them their plain form in JSON."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import compress
from typing import Any
from uuid import UUID

import numpy as np

from panstream.config.matching import pattern_test
from panstream.config.paths import Selector, is_fork, path_of, selector_of, stem_of
from panstream.config.values import field_text

# In Avro's JSON encoding, a field that may be null holds its value under the name of its type.
UNION_BRANCHES = ("string", "int", "long", "float", "double", "boolean", "bytes")

_PLAIN = {str, int, float, bool, type(None)}
_MOST_DIGITS = 100

Parts = Sequence[str]

# In a path, each item of a list. No path in a config has an empty part.
EACH = ""
# After a path that has a fall-back: a format's default for a field is no value.
IF_SET = '"'

# A list as Python and PostgreSQL write one in a cell: ['a', 'b'] or {a,"b c"}.
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,\s][^,]*)""")


class Float32(float):
    """A float that was stored in 32 bits."""


class Several(tuple[Any, ...]):
    """The values that a path finds in the items of a list."""

    __slots__ = ()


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
    if type(value) is Several:
        return Several(plain_values(value))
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


def places_of(steps: Parts) -> list[Parts]:
    """Every place in a record that is read to follow these steps."""
    stem = stem_of(steps)
    if len(stem) == len(steps):
        return [steps]
    selector, rest = selector_of(steps[len(stem)]), steps[len(stem) + 1 :]
    inside = [*places_of(rest), *([selector.steps] if selector else [])]
    return [[*stem, *each, *parts] for each in ([EACH], []) for parts in inside]


def column(values: Sequence[Any], parts: Parts) -> Sequence[Any]:
    """What each value holds at this path, or None. A name may itself hold the remaining dots."""
    if not parts:
        return values
    first, *rest = parts
    if is_fork(first):
        return _in_items(values, selector_of(first), rest)
    inner = [value.get(first) if type(value) is dict else _step(value, first) for value in values]
    found = column(inner, rest)
    if not rest:
        return found
    whole = path_of(parts)
    return [
        _step(value, whole) if item is None else item
        for item, value in zip(found, values, strict=True)
    ]


def _in_items(values: Sequence[Any], selector: Selector | None, parts: Parts) -> list[Any]:
    """For each value, what its items hold at this path, or those that the selector picks."""
    lists = {row: _items(value) for row, value in enumerate(values) if value is not None}
    rows = [row for row, items in lists.items() for _ in items]
    items = [item for own in lists.values() for item in own]
    if selector:
        picks = _selection(selector.value)
        picked = [
            picks(field_text(without_union(key)))
            for key in plain_values(column(items, selector.steps))
        ]
        rows, items = list(compress(rows, picked)), list(compress(items, picked))
    found: dict[int, list[Any]] = {}
    for row, item in zip(rows, column(items, parts), strict=True):
        if item is not None:
            found.setdefault(row, []).extend(item if type(item) is Several else [item])
    return [Several(found[row]) if row in found else None for row in range(len(values))]


def _selection(wanted: str) -> Callable[[str | None], bool]:
    if "*" not in wanted:
        return {field_text(wanted)}.__contains__
    matches = pattern_test([wanted])
    return lambda text: text is not None and matches(text)


def _items(value: Any) -> list[Any]:
    """The items of a list. A single value is a list of one, as some producers send it."""
    value = embedded(value)
    if type(value) is str and value[:1] + value[-1:] in ("[]", "{}"):
        return list(map("".join, _ITEM.findall(value[1:-1])))
    return value if type(value) is list else [] if value == {} else [value]


def first_of(values: Sequence[Any]) -> list[Any]:
    return [value[0] if type(value) is Several else value for value in values]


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
