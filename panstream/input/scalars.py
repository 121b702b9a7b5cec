"""Gives the typed values of Avro, Protobuf and Parquet the form that they would have in JSON."""

from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

# In Avro's JSON encoding, a field that may be null holds its value under the name of its type.
UNION_BRANCHES = ("string", "int", "long", "float", "double", "boolean", "bytes")

_PLAIN = {str, int, float, bool, type(None)}
_MOST_DIGITS = 100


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
    """Different bytes give different text, whether or not they are UTF-8."""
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
