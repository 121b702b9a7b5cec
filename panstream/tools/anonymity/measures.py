"""k-anonymity, l-diversity, t-closeness and the linking attack. See docs/tools/anonymity.md."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from panstream.errors import ConfigError
from panstream.tools.anonymity.distance import between_categories, between_numbers, tally
from panstream.tools.tables.column import Codes, coded
from panstream.tools.tables.reading import Source, Table, read_table

_DIGITS = 9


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
    quasi = checked_names(quasi, sensitive)
    columns = read_columns(table, quasi, sensitive)
    return measure(columns, quasi, sensitive, link=link, categorical=categorical)


def checked_names(quasi: Sequence[str], sensitive: str | None) -> list[str]:
    names = list(dict.fromkeys([quasi] if isinstance(quasi, str) else quasi))
    if not names:
        raise ConfigError("quasi: name at least one column")
    if sensitive in names:
        raise ConfigError(f"sensitive: {sensitive!r} is also a quasi-identifier")
    return names


def read_columns(table: Source, quasi: Sequence[str], sensitive: str | None) -> Table:
    return read_table(table, [*quasi, sensitive] if sensitive else quasi)


def measure(
    table: Table,
    quasi: Sequence[str],
    sensitive: str | None,
    *,
    link: Source | None = None,
    categorical: bool = False,
) -> Anonymity:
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
            emd, width = float(between_categories(groups, secrets).max()), 1.0
        else:
            numbers = scale[secrets]
            known = ~np.isnan(numbers)
            emd = float(between_numbers(groups[known], numbers[known]).max())
            width = float(np.ptp(numbers[known]))
            secrets = np.unique(scale, return_inverse=True)[1][secrets]
        found = tally(groups, secrets)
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
        kinds = np.bincount(tally(ours, secrets).groups, minlength=here.size)
        disclosed = int(here[(kinds == 1) & (there > 0) & (there <= here)].sum())
    return Link(
        columns=list(other),
        matched=int(here[there > 0].sum()),
        reidentified=int(np.sum((here == 1) & (there == 1))),
        disclosed=disclosed,
    )


def _rounded(distance: float) -> float:
    return float(f"{max(distance, 0):.{_DIGITS}g}")
