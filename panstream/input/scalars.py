"""Gives the typed values of Avro, Protobuf and Parquet the form that they would have in JSON."""

from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

_PLAIN = {str, int, float, bool, type(None)}
_MOST_DIGITS = 100


def plain_values(values: Sequence[Any]) -> list[Any]:
    return [value if type(value) in _PLAIN else _plain(value) for value in values]


def as_text(data: bytes) -> str:
    """Different bytes give different text, whether or not they are UTF-8."""
    return data.decode(errors="surrogateescape")


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return as_text(value)
    if isinstance(value, Decimal):
        whole = value == value.to_integral_value() and value.adjusted() < _MOST_DIGITS
        return int(value) if whole else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, UUID) else value
