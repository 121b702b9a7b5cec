"""Finds values in decoded records by dotted paths, and gives them their plain form in JSON."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from panstream.config.values import DecimalMark

# In Avro's JSON encoding, a field that may be null holds its value under the name of its type.
UNION_BRANCHES = ("string", "int", "long", "float", "double", "boolean", "bytes")

_PLAIN = {str, int, float, bool, type(None)}
_MOST_DIGITS = 100

Parts = Sequence[str]

# In a path, each item of a list. No path in a config has an empty part.
EACH = ""

# A number in a CSV cell is read as spreadsheets write it, by that cell and a decimal mark alone.
_LONGEST = 60
_NUMBER = re.compile(
    r"(?P<before>[-+(]?)(?P<digits>\d+(?:[ ']\d{3})*(?:[.,]\d+)*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>[-)]?)(?: [^\W\d]+| ?%)?"
)
_CURRENCY = re.compile(r" ?[$£¥\u20a0-\u20bf] ?")
EITHER_WAY = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,])")
_OTHER_MARK = {".": ",", ",": "."}
# By the decimal mark.
_WELL_FORMED = {
    mark: re.compile(rf"(\d+|\d{{1,3}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}})([{mark}]\d+)?")
    for mark, other in _OTHER_MARK.items()
}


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


def usual_mark(separator: str) -> DecimalMark:
    # A spreadsheet separates with semicolons where the decimal mark is a comma.
    return "," if separator == ";" else "."


def plain_number(text: str, mark: DecimalMark) -> str:
    """Respell a number plainly, using `mark` only if it is ambiguous. Other text stays as it is."""
    if len(text) > _LONGEST or (text.isdigit() and text.isascii()):
        return text
    tidy = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if not (match := _NUMBER.fullmatch(_CURRENCY.sub("", tidy))):
        return text
    digits = match["digits"]
    fitting = [own for own, pattern in _WELL_FORMED.items() if pattern.fullmatch(digits)]
    if not fitting:
        return text
    own = mark if EITHER_WAY.fullmatch(digits) else max(fitting, key=digits.rfind)
    sign = "-" if match["before"] in ("-", "(") or match["after"] == "-" else ""
    return sign + re.sub(rf"[^\d{own}]", "", digits).replace(",", ".") + (match["exponent"] or "")
