"""What counts as a user id. Open windows depend on these rules, so they can never change."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.core.placement import Words, coarse_form, dense_numbers, hash_ids
from panstream.input.native import compiled
from panstream.input.native.spans import JSON, Spans, pick


class IdChooser:
    def __init__(self, placeholders: Iterable[str]) -> None:
        self._placeholders = hash_ids(_spellings(["", *placeholders]))

    def choose(
        self, columns: Sequence[Sequence[Any]]
    ) -> tuple[Sequence[bytes], Words, NDArray[np.intp]]:
        """Each row's first real id among the columns, its hash, and the rows that have none."""
        ids = _ids(columns[0])
        hashes = _hashes(ids)
        missing = np.flatnonzero(self._are_placeholders(hashes))
        for column in columns[1:]:
            fall_backs = _ids(pick(column, missing))
            ids = _replaced(ids, missing, fall_backs)
            hashes[missing] = _hashes(fall_backs)
            missing = missing[self._are_placeholders(hashes[missing])]
        return ids, hashes, missing

    def _are_placeholders(self, hashes: Words) -> NDArray[np.bool_]:
        if not compiled.AVAILABLE:
            return np.isin(hashes, self._placeholders)
        found = np.empty(hashes.size, bool)
        compiled.kernel.among(hashes, self._placeholders, found)
        return found


def id_numbers(ids: Sequence[bytes]) -> Words:
    if isinstance(ids, Spans):
        return ids.mapped(compiled.kernel.dense_numbers, np.uint64)
    return dense_numbers(ids)


def coarse_hashes(ids: Sequence[bytes]) -> Words:
    if isinstance(ids, Spans):
        return ids.mapped(compiled.kernel.hash_coarse_ids, np.uint64)
    return hash_ids(map(coarse_form, ids))


def _hashes(ids: Sequence[bytes]) -> Words:
    if isinstance(ids, Spans):
        return ids.mapped(compiled.kernel.hash_ids, np.uint64)
    return hash_ids(ids)


def _ids(values: Sequence[Any]) -> Sequence[bytes]:
    """Spans keep their kinds, so only the kernel reads them as ids."""
    if not isinstance(values, Spans):
        return _spellings(values)
    rows = np.flatnonzero(values.spans["kind"] == JSON)
    return _replaced(values, rows, _spellings(values[rows])) if rows.size else values


def _replaced(
    ids: Sequence[bytes], rows: NDArray[np.intp], others: Sequence[bytes]
) -> Sequence[bytes]:
    if isinstance(ids, Spans) or isinstance(others, Spans):
        return Spans.of(ids).replacing(rows, Spans.of(others))
    replaced = list(ids)
    for row, id_ in zip(rows.tolist(), others, strict=True):
        replaced[row] = id_
    return replaced


def _spellings(values: Sequence[Any]) -> list[bytes]:
    return [
        value.encode("utf-8", "surrogatepass") if type(value) is str else _spelling(value)
        for value in values
    ]


def _spelling(value: object) -> bytes:
    """7, 7.0 and "7" are one user. Booleans, lists, objects and nulls are none."""
    if isinstance(value, int) and not isinstance(value, bool):
        return b"%d" % value
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return b"%d" % value if value.is_integer() else repr(float(value)).encode()
    return b""
