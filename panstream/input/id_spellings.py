"""How a value is spelled as an id, and which spellings are odd.

Open windows depend on all of this. A change needs a new `ID_EDITION`, and must leave the coarse
form of every id as it is.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.input.native.spans import JSON, Spans
from panstream.input.scalars import Float32, without_union

# What `forms_of` tells apart. A UUID counts only if it has capitals.
USUAL, UUID, QUOTED, FLOAT = range(4)

_FORMS = re.compile(
    rb"((?=.*[A-F])(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}))"
    rb'|(".*")|(-?\d(?:.*\.0|[.,].+|[eE]\+.+))',
    re.DOTALL,
)
_WHOLE = re.compile(rb"-?(\d{1,400})\.0")
_SCIENTIFIC = re.compile(rb"-?\d(?:[.,](\d+))?[eE](\+?)(\d{1,3})")
# From here on, floats skip whole numbers.
_EXACT_BELOW, _EXACT_BELOW_32 = 2**53, 2**24


def spelled(values: Sequence[Any], spell: Callable[[Any], bytes]) -> Sequence[bytes]:
    """Spans keep their kinds, so only the kernel reads them as ids."""
    if not isinstance(values, Spans):
        return [
            value.encode("utf-8", "surrogatepass") if type(value) is str else spell(value)
            for value in values
        ]
    rows = np.flatnonzero(values.spans["kind"] == JSON)
    return replaced(values, rows, spelled(list(values[rows]), spell)) if rows.size else values


def replaced(
    ids: Sequence[bytes], rows: NDArray[np.intp], others: Sequence[bytes]
) -> Sequence[bytes]:
    if not rows.size:
        return ids
    if isinstance(ids, Spans) or isinstance(others, Spans):
        return Spans.of(ids).replacing(rows, Spans.of(others))
    changed = list(ids)
    for row, id_ in zip(rows.tolist(), others, strict=True):
        changed[row] = id_
    return changed


def first_spelling(value: object) -> bytes:
    """7, 7.0 and "7" are one user. Booleans, lists, objects and nulls are none."""
    if isinstance(value, int) and not isinstance(value, bool):
        return b"%d" % value
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return value
    if isinstance(value, float) and math.isfinite(value):
        number = float(np.float32(value) if isinstance(value, Float32) else value)
        return b"%d" % number if number.is_integer() else repr(number).encode()
    return b""


def spelling(value: object) -> bytes:
    """It also opens Avro's unions, and spells a float that has lost digits so that it shows."""
    value = without_union(value)
    limit = _EXACT_BELOW_32 if isinstance(value, Float32) else _EXACT_BELOW
    if isinstance(value, float) and limit <= abs(value) < math.inf:
        return b"%.1E" % value
    return first_spelling(value)


def forms_of(ids: Sequence[bytes]) -> NDArray[np.uint8]:
    matches = map(_FORMS.fullmatch, ids)
    return np.array([match.lastindex if match else USUAL for match in matches], np.uint8)


def is_whole_float(id_: bytes) -> bool:
    """As pandas writes a column of whole numbers that has a gap."""
    return bool(_WHOLE.fullmatch(id_))


def is_rounded(id_: bytes) -> bool:
    """Whether a spreadsheet or a float has cost it digits, so that it stands for many ids."""
    if whole := _WHOLE.fullmatch(id_):
        return int(whole[1]) >= _EXACT_BELOW
    if not (match := _SCIENTIFIC.fullmatch(id_)):
        return False
    decimals, exponent = len(match[1] or b""), int(match[3])
    if abs(float(id_.replace(b",", b"."))) >= _EXACT_BELOW:
        return True
    # Java writes 1.2E7 and R writes 1e+05 only where that is the exact number.
    return bool(match[2]) and decimals < exponent and (decimals > 0 or b"E" in id_)
