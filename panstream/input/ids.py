"""Chooses each event's id among the fields that may hold one, spells it, and hashes it.

Open windows depend on how an id is spelled. A change needs a new `ID_EDITION`, and must leave the
coarse form of every id as it is.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import PLACEHOLDER_IDS, EventsConfig
from panstream.config.values import NULL_MARKERS
from panstream.core.placement import Words, coarse_form, dense_numbers, hash_ids
from panstream.input.native import compiled
from panstream.input.native.spans import JSON, Spans, pick
from panstream.input.values import Float32, without_union
from panstream.windows.batch import NO_ID, Reason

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


class Ids(NamedTuple):
    spelled: Sequence[bytes]
    # `NO_ID` where there is a reason.
    hashes: Words
    coarse_hashes: Words
    reasons: NDArray[np.uint8]


class Description(NamedTuple):
    hashes: Words
    coarse_hashes: Words
    forms: NDArray[np.uint8]


class IdChooser:
    def __init__(self, events: EventsConfig, *, sharded: bool) -> None:
        texts = {"", *events.placeholder_ids}
        self._as_written = hash_ids(spelled(list(texts), spelling))
        texts |= NULL_MARKERS if texts.issuperset(PLACEHOLDER_IDS) else set()
        self._in_any_form = described(spelled(list(texts), spelling)).coarse_hashes
        self._loose = events.id_spelling == "loose"
        # Producers send two spellings to two partitions, so to shards they have to be two ids.
        self._merging = not sharded
        # Whether any id so far was like 101.0, which is not the user 101.
        self.met_whole_floats = False
        # Whether the first of several fields has had an id so far.
        self.met_first_choice = False

    def choose(self, columns: Sequence[Sequence[Any]], *, first_edition: bool = False) -> Ids:
        """Each row's first real id, by the current rules or by those of the first edition."""
        read = self._first_edition if first_edition else self._current
        ids = read(columns[0])
        if columns[1:] and not self.met_first_choice:
            self.met_first_choice = bool((ids.reasons != Reason.NO_USER).any())
        for column in columns[1:]:
            missing = np.flatnonzero(ids.reasons == Reason.NO_USER)
            others = read(pick(column, missing))
            ids.reasons[missing] = others.reasons
            for own, other in (
                (ids.hashes, others.hashes),
                (ids.coarse_hashes, others.coarse_hashes),
            ):
                own[missing] = other
                other.fill(0)
            ids = ids._replace(spelled=_replaced(ids.spelled, missing, others.spelled))
        if ids.reasons.any():
            ids.hashes[ids.reasons != 0] = NO_ID
        return ids

    def _first_edition(self, values: Sequence[Any]) -> Ids:
        ids = spelled(values, _first_spelling)
        hashes, coarse, _ = described(ids)
        return Ids(ids, hashes, coarse, _absent(hashes, self._as_written))

    def _current(self, values: Sequence[Any]) -> Ids:
        # The coarse hash is of the id as it came, so no rule here can move it on the circle.
        ids = spelled(values, spelling)
        hashes, coarse, forms = described(ids)
        reasons, odd = _absent(coarse, self._in_any_form), bool(forms.any())
        if odd:
            rows = np.flatnonzero(forms == QUOTED)
            if self._merging and rows.size:
                ids = _replaced(ids, rows, [id_[1:-1] for id_ in _bytes(ids, rows)])
                hashes.fill(0)
                hashes, unquoted, forms = described(ids)
                unquoted.fill(0)
            rows = np.flatnonzero((forms == FLOAT) & (reasons == 0))
            floats = _bytes(ids, rows)
            reasons[rows[list(map(_is_rounded, floats))]] = Reason.ROUNDED_ID
            self.met_whole_floats |= not self._loose and any(map(_is_whole_float, floats))
        if self._loose:
            loose = list(map(coarse_form, _bytes(ids, np.arange(len(ids)))))
            hashes[:] = coarse
            return Ids(loose, hashes, coarse, reasons)
        if odd and self._merging:
            np.copyto(hashes, coarse, where=forms == UUID)
        return Ids(ids, hashes, coarse, reasons)


def id_numbers(ids: Sequence[bytes]) -> Words:
    if isinstance(ids, Spans):
        return ids.mapped(compiled.kernel.dense_numbers, np.uint64)
    return dense_numbers(ids)


def described(ids: Sequence[bytes]) -> Description:
    if not compiled.AVAILABLE:
        return Description(hash_ids(ids), hash_ids(map(coarse_form, ids)), forms_of(ids))
    ids, count = Spans.of(ids), len(ids)
    found = Description(
        np.empty(count, np.uint64), np.empty(count, np.uint64), np.empty(count, np.uint8)
    )
    compiled.kernel.describe_ids(ids.data, ids.spans, *found)
    return found


def _absent(hashes: Words, placeholders: Words) -> NDArray[np.uint8]:
    if compiled.AVAILABLE:
        found = np.empty(hashes.size, bool)
        compiled.kernel.among(hashes, placeholders, found)
    else:
        found = np.isin(hashes, placeholders)
    return found * np.uint8(Reason.NO_USER)


def _bytes(ids: Sequence[bytes], rows: NDArray[np.intp]) -> list[bytes]:
    return ids[rows].pieces() if isinstance(ids, Spans) else list(pick(ids, rows))


def spelled(values: Sequence[Any], spell: Callable[[Any], bytes]) -> Sequence[bytes]:
    # Spans keep their kinds, so only the kernel reads them as ids.
    if not isinstance(values, Spans):
        return [
            value.encode("utf-8", "surrogatepass") if type(value) is str else spell(value)
            for value in values
        ]
    rows = np.flatnonzero(values.spans["kind"] == JSON)
    return _replaced(values, rows, spelled(list(values[rows]), spell)) if rows.size else values


def _replaced(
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


def _first_spelling(value: object) -> bytes:
    """Spell an id so that 7, 7.0 and "7" are one. Booleans, lists, objects and nulls are none."""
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
    """Spell an id, opening Avro's unions, and so that a float that has lost digits shows it."""
    value = without_union(value)
    limit = _EXACT_BELOW_32 if isinstance(value, Float32) else _EXACT_BELOW
    if isinstance(value, float) and limit <= abs(value) < math.inf:
        return b"%.1E" % value
    return _first_spelling(value)


def forms_of(ids: Sequence[bytes]) -> NDArray[np.uint8]:
    matches = map(_FORMS.fullmatch, ids)
    return np.array([match.lastindex if match else USUAL for match in matches], np.uint8)


def _is_whole_float(id_: bytes) -> bool:
    """Whether it is like 101.0, as pandas writes whole numbers in a column with a gap."""
    return bool(_WHOLE.fullmatch(id_))


def _is_rounded(id_: bytes) -> bool:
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
