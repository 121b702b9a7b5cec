"""Measures what a de-identified table gives away, and blurs one until it is k-anonymous.

None of this is differential privacy. See docs/tools/anonymity.md.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from panstream.errors import ConfigError
from panstream.numerics.readings import Floats
from panstream.tools.checks import check_whole
from panstream.tools.tables import Codes, Column, Source, Table, coded, read_table

_DIGITS = 9


_MOST_LISTED = 5


class Link(msgspec.Struct, frozen=True, kw_only=True):
    columns: list[str]
    matched: int
    reidentified: int
    disclosed: int | None


class Anonymity(msgspec.Struct, frozen=True, kw_only=True):
    rows: int
    groups: int
    k: int
    unique_share: float
    l: int | None = None  # noqa: E741
    emd: float | None = None
    emd_normalised: float | None = None
    emd_over: str | None = None
    link: Link | None = None


def anonymity(
    table: Source,
    quasi: Sequence[str],
    sensitive: str | None = None,
    *,
    link: Source | None = None,
    categorical: bool = False,
) -> Anonymity:
    """What the table gives away to someone who knows a person's `quasi` columns."""
    table, quasi = read_columns(table, quasi, sensitive)
    groups = _groups(table[name].codes for name in quasi)
    sizes = np.bincount(groups)
    result = Anonymity(
        rows=groups.size,
        groups=sizes.size,
        k=int(sizes.min()),
        unique_share=int(np.sum(sizes == 1)) / groups.size,
    )
    secrets = None
    if sensitive:
        secrets, scale = table[sensitive].codes, None if categorical else table[sensitive].scale()
        if scale is None:
            emd, width = float(_between_categories(groups, secrets).max()), 1.0
        else:
            numbers = scale[secrets]
            known = ~np.isnan(numbers)
            emd = float(between_numbers(groups[known], numbers[known]).max())
            width = float(np.ptp(numbers[known]))
            secrets = np.unique(scale, return_inverse=True)[1][secrets]
        found = _occurrences(groups, secrets)
        result = msgspec.structs.replace(
            result,
            l=int(np.min(sizes // np.maximum.reduceat(found.counts, found.starts))),
            emd=_rounded(emd),
            emd_normalised=_rounded(emd / width) if width else 0.0,
            emd_over="categories" if scale is None else "numbers",
        )
    if link is None:
        return result
    other = read_table(link, quasi, require=False)
    return msgspec.structs.replace(result, link=_join(table, other, secrets))


def read_columns(
    table: Source, quasi: Sequence[str], sensitive: str | None
) -> tuple[Table, list[str]]:
    """Read the named columns. Also returns the quasi-identifiers, each once."""
    names = list(dict.fromkeys([quasi] if isinstance(quasi, str) else quasi))
    if not names:
        raise ConfigError("quasi: name at least one column")
    if sensitive in names:
        raise ConfigError(f"sensitive: {sensitive!r} is also a quasi-identifier")
    return read_table(table, [*names, sensitive] if sensitive else names), names


def _groups(columns: Iterable[Codes]) -> Codes:
    """The same number for rows that agree in every column."""
    groups = np.zeros(1, np.int64)
    for codes in columns:
        groups = np.unique(groups * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
    return groups


def _join(table: Table, other: Table, secrets: Codes | None) -> Link:
    def of_both(name: str) -> Codes:
        ours, theirs = table[name], other[name]
        texts = [*ours.texts, *theirs.texts]
        scales = ours.scale(), theirs.scale()
        if scales[0] is None or scales[1] is None:
            _, codes = coded(map(str.casefold, texts))
        else:
            codes = np.unique(np.concatenate([scales[0], scales[1]]), return_inverse=True)[1]
        return np.concatenate([codes[ours.codes], codes[len(ours.texts) + theirs.codes]])

    groups = _groups(map(of_both, other))
    ours, theirs = np.split(groups, [len(next(iter(table.values())))])
    here, there = (np.bincount(side, minlength=groups.max() + 1) for side in (ours, theirs))
    disclosed = None
    if secrets is not None:
        kinds = np.bincount(_occurrences(ours, secrets).groups, minlength=here.size)
        disclosed = int(here[(kinds == 1) & (there > 0) & (there <= here)].sum())
    return Link(
        columns=list(other),
        matched=int(here[there > 0].sum()),
        reidentified=int(np.sum((here == 1) & (there == 1))),
        disclosed=disclosed,
    )


def _rounded(distance: float) -> float:
    return float(f"{max(distance, 0):.{_DIGITS}g}")


class Occurrences(NamedTuple):
    """How often each value occurs in each group, in the order of groups and then of values."""

    groups: Codes
    values: Codes
    counts: Codes
    # Where each group's entries begin.
    starts: NDArray[np.intp]

    @property
    def sizes(self) -> Codes:
        return np.add.reduceat(self.counts, self.starts)

    def spread(self, by_group: Codes) -> Codes:
        return np.repeat(by_group, np.diff(self.starts, append=self.groups.size))


def _occurrences(groups: Codes, values: Codes) -> Occurrences:
    kinds = int(values.max()) + 1
    pairs, counts = np.unique(groups * kinds + values, return_counts=True)
    owners = pairs // kinds
    return Occurrences(owners, pairs % kinds, counts, np.flatnonzero(np.diff(owners, prepend=-1)))


def _between_categories(groups: Codes, values: Codes) -> Floats:
    """Each group's total variation distance from the whole, as any two categories are 1 apart."""
    found = _occurrences(groups, values)
    overall = np.bincount(values) / values.size
    excess = found.counts / found.spread(found.sizes) - overall[found.values]
    return np.add.reduceat(np.maximum(excess, 0), found.starts)


def between_numbers(groups: Codes, numbers: Floats) -> Floats:
    """The area between two distribution functions, for all groups in O(rows log rows).

    A group's function is level from each of its values to the next. The table's rises, and so
    crosses that level once; the area on either side comes from the table's running integral.
    """
    points, ranks = np.unique(numbers, return_inverse=True)
    points = points - points[0]
    overall = np.cumsum(np.bincount(ranks)) / ranks.size
    integral = np.concatenate([[0], np.cumsum(overall[:-1] * np.diff(points))])

    found = _occurrences(groups, ranks)
    running = np.cumsum(found.counts)
    before = (running - found.counts)[found.starts]
    level = (running - found.spread(before)) / found.spread(found.sizes)
    left, right = found.values, np.roll(found.values, -1)
    right[found.starts - 1] = points.size - 1
    crossing = np.clip(np.searchsorted(overall, level), left, right)

    def signed_area(start: Codes, end: Codes) -> Floats:
        area: Floats = integral[end] - integral[start] - level * (points[end] - points[start])
        return area

    areas = signed_area(crossing, right) - signed_area(left, crossing)
    distances: Floats = integral[left[found.starts]] + np.add.reduceat(areas, found.starts)
    return distances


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
    return cells_of(blur(*read_columns(table, quasi, sensitive), k))


def cells_of(table: Table) -> dict[str, list[str]]:
    return {name: np.array(item.texts, object)[item.codes].tolist() for name, item in table.items()}


def blur(table: Table, quasi: Sequence[str], k: int) -> Table:
    """Make a table k-anonymous by cutting it at medians, as LeFevre, DeWitt and Ramakrishnan do.

    The rows come out sorted by what they show, since their order could identify them.
    """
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
    """Give each row a part, by cutting along the widest axis that leaves k rows on both sides."""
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
    cut = median % kinds + (smaller[1] > smaller[0])
    return np.where(np.maximum(*smaller) >= k, width, -1), cut


def _labels(axis: _Axis, parts: Codes) -> list[str]:
    found = _occurrences(parts, axis.ranks)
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
