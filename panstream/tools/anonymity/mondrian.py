"""Makes a table k-anonymous by cutting it at medians, as LeFevre, DeWitt and Ramakrishnan do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panstream.tools.anonymity.distance import Floats, tally
from panstream.tools.anonymity.measures import checked_names, read_columns
from panstream.tools.settings import check_whole
from panstream.tools.tables.column import Codes, Column, coded
from panstream.tools.tables.reading import Source, Table

_MOST_LISTED = 5


class _Axis(NamedTuple):
    """A column's distinct texts in order, where each lies from 0 to 1, and each row's text."""

    texts: list[str]
    places: Floats
    ranks: Codes
    numeric: bool
    # This many of the first texts are missing values.
    missing: int


def generalise(
    table: Source, quasi: Sequence[str], sensitive: str | None = None, *, k: int
) -> dict[str, list[str]]:
    """The named columns alone, blurred until each row is like at least k - 1 others."""
    quasi = checked_names(quasi, sensitive)
    return cells_of(blur(read_columns(table, quasi, sensitive), quasi, k))


def cells_of(table: Table) -> dict[str, list[str]]:
    return {name: np.array(item.texts, object)[item.codes].tolist() for name, item in table.items()}


def blur(table: Table, quasi: Sequence[str], k: int) -> Table:
    """The rows come out sorted by what they show, since their order could identify them."""
    check_whole("k", k, 1, len(table[quasi[0]]))
    axes = {name: _axis(table[name]) for name in quasi}
    parts = _partition(list(axes.values()), k)
    others = [_ranks(item.texts)[item.codes] for name, item in table.items() if name not in axes]
    order = np.lexsort([*others, parts])
    blurred = {}
    for name, column in table.items():
        if name in axes:
            texts, codes = coded(_labels(axes[name], parts))
            blurred[name] = Column(name, texts, codes[parts[order]])
        else:
            blurred[name] = Column(name, column.texts, column.codes[order], column.decimal_mark)
    return blurred


def _ranks(texts: list[str]) -> Codes:
    return np.argsort(sorted(range(len(texts)), key=texts.__getitem__))


def _axis(column: Column) -> _Axis:
    if (scale := column.scale()) is None:
        ranks, missing = _ranks(column.texts), int("" in column.texts)
        places = np.arange(ranks.size, dtype=float)
    else:
        ranks = np.argsort(np.argsort(np.where(np.isnan(scale), -np.inf, scale)))
        missing = int(np.isnan(scale).sum())
        places = np.sort(np.nan_to_num(scale - np.nanmin(scale)))
    texts = [column.texts[place] for place in np.argsort(ranks).tolist()]
    return _Axis(texts, places / (places[-1] or 1), ranks[column.codes], scale is not None, missing)


def _partition(axes: list[_Axis], k: int) -> Codes:
    """Each round cuts every part along its widest axis that leaves k rows on both sides."""
    ranks = np.array([axis.ranks for axis in axes])
    result, finished = np.zeros(ranks.shape[1], np.int64), 0
    rows, parts = np.arange(result.size), np.zeros(result.size, np.int64)
    while rows.size:
        sizes = np.bincount(parts)
        options = [_cuts(axis, axis.ranks[rows], parts, sizes, k) for axis in axes]
        widths, cuts = (np.array(items) for items in zip(*options, strict=True))
        best, goes_on = widths.argmax(axis=0), widths.max(axis=0) >= 0
        stays = ~goes_on[parts]
        result[rows[stays]] = finished + (np.cumsum(~goes_on) - 1)[parts[stays]]
        finished += int(np.sum(~goes_on))
        rows, parts = rows[~stays], parts[~stays]
        above = ranks[best[parts], rows] >= cuts[best, np.arange(best.size)][parts]
        parts = 2 * (np.cumsum(goes_on) - 1)[parts] + above
    return result


def _cuts(axis: _Axis, ranks: Codes, parts: Codes, sizes: Codes, k: int) -> tuple[Floats, Codes]:
    """For each part: its width, or -1 if it cannot be cut, and the least rank above the cut."""
    kinds, ends = len(axis.texts), np.cumsum(sizes)
    keys, starts = np.sort(parts * kinds + ranks), ends - sizes
    median = keys[starts + sizes // 2]
    # Equal values stay together, so the cut falls just below the median or just above it.
    below, through = (np.searchsorted(keys, median + step) - starts for step in (0, 1))
    smaller = np.minimum(below, sizes - below), np.minimum(through, sizes - through)
    width = axis.places[keys[ends - 1] % kinds] - axis.places[keys[starts] % kinds]
    return np.where(np.maximum(*smaller) >= k, width, -1), median % kinds + (
        smaller[1] > smaller[0]
    )


def _labels(axis: _Axis, parts: Codes) -> list[str]:
    found = tally(parts, axis.ranks)
    ranks, starts = found.values.tolist(), found.starts.tolist()
    ends = [*starts[1:], len(ranks)]
    return [_label(axis, ranks[start:end]) for start, end in zip(starts, ends, strict=True)]


def _label(axis: _Axis, ranks: list[int]) -> str:
    texts = axis.texts
    if len(ranks) == 1:
        return texts[ranks[0]]
    if ranks[0] < axis.missing:
        known = [rank for rank in ranks if rank >= axis.missing]
        return f"{_label(axis, known)} or empty" if known else ""
    if axis.numeric or len(ranks) > _MOST_LISTED:
        return f"[{texts[ranks[0]]}, {texts[ranks[-1]]}]"
    return f"{{{', '.join(texts[rank] for rank in ranks)}}}"
