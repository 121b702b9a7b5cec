"""Chooses each event's id among the fields that may hold one, and hashes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import PLACEHOLDER_IDS, EventsConfig
from panstream.config.values import NULL_MARKERS
from panstream.core.placement import Words, coarse_form, dense_numbers, hash_ids
from panstream.input import id_spellings as spellings
from panstream.input.id_spellings import FLOAT, QUOTED, UUID, forms_of, replaced, spelled
from panstream.input.native import compiled
from panstream.input.native.spans import Spans, pick
from panstream.windows.batch import NO_ID, Reason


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
        self._as_written = hash_ids(spelled(list(texts), spellings.spelling))
        texts |= NULL_MARKERS if texts.issuperset(PLACEHOLDER_IDS) else set()
        self._in_any_form = described(spelled(list(texts), spellings.spelling)).coarse_hashes
        self._loose = events.id_spelling == "loose"
        # Producers send two spellings to two partitions, so to shards they have to be two ids.
        self._merging = not sharded
        # Whether any id so far was like 101.0, which is not the user 101.
        self.met_whole_floats = False
        # Whether the first of several fields has had an id so far.
        self.met_first_choice = False

    def choose(self, columns: Sequence[Sequence[Any]], *, former: bool = False) -> Ids:
        """Each row's first real id. The `former` rules are those of the first edition."""
        read = self._former if former else self._current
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
            ids = ids._replace(spelled=replaced(ids.spelled, missing, others.spelled))
        if ids.reasons.any():
            ids.hashes[ids.reasons != 0] = NO_ID
        return ids

    def _former(self, values: Sequence[Any]) -> Ids:
        ids = spelled(values, spellings.first_spelling)
        hashes, coarse, _ = described(ids)
        return Ids(ids, hashes, coarse, _absent(hashes, self._as_written))

    def _current(self, values: Sequence[Any]) -> Ids:
        """The coarse hash is of the id as it came, so no rule here can move it on the circle."""
        ids = spelled(values, spellings.spelling)
        hashes, coarse, forms = described(ids)
        reasons, odd = _absent(coarse, self._in_any_form), bool(forms.any())
        if odd:
            rows = np.flatnonzero(forms == QUOTED)
            if self._merging and rows.size:
                ids = replaced(ids, rows, [id_[1:-1] for id_ in _bytes(ids, rows)])
                hashes.fill(0)
                hashes, unquoted, forms = described(ids)
                unquoted.fill(0)
            rows = np.flatnonzero((forms == FLOAT) & (reasons == 0))
            floats = _bytes(ids, rows)
            reasons[rows[list(map(spellings.is_rounded, floats))]] = Reason.ROUNDED_ID
            self.met_whole_floats |= not self._loose and any(map(spellings.is_whole_float, floats))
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
