"""The matrix of noisy counts, from an array, a table or releases."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from panstream.clock import to_text
from panstream.errors import ConfigError, PanstreamError
from panstream.release import Release
from panstream.tools.checks import instant_ms, one_query
from panstream.tools.smoothing.noise import Floats
from panstream.tools.tables import Table

MOST_CELLS = 500_000
_MOST_COUNT = 10**12
_LEAST_RATE = 1e-6


class Matrix(NamedTuple):
    groups: list[dict[str, str]]
    steps: list[str]
    # NaN where a count is missing.
    noisy: Floats
    # A matrix for each layer of noise. An infinite rate is no noise.
    noise_rates: Floats
    # Whether the count is from a window that was not seen whole, and so may be too low.
    partial: NDArray[np.bool_]
    timezone: str = "UTC"


def from_array(counts: ArrayLike, noise_rates: Sequence[float]) -> Matrix:
    try:
        noisy = np.array(counts, float)
    except (TypeError, ValueError):
        noisy = np.zeros(0)
    if noisy.ndim != 2 or not noisy.size:
        raise PanstreamError("counts: give rows of numbers, all of one length")
    if not len(noise_rates):
        raise ConfigError("noise rates: a matrix does not say what noise it holds; give its rate")
    for rate in noise_rates:
        if not rate >= _LEAST_RATE:
            raise ConfigError(f"noise rates: {rate} is not at least {_LEAST_RATE:g}")
    rows, columns = noisy.shape
    groups, steps = [{"row": str(row)} for row in range(rows)], list(map(str, range(columns)))
    rates = np.multiply.outer(noise_rates, np.ones_like(noisy))
    return _checked(Matrix(groups, steps, noisy, rates, np.zeros_like(noisy, bool)))


def from_table(table: Table, noise_rates: Sequence[float]) -> Matrix:
    # The first column names the groups, and the header names the steps.
    labels, *columns = table.values()
    if not columns or labels.name.lstrip("-").isdigit():
        raise PanstreamError("the first column must name the groups, and the header the steps")
    labels.refuse(
        np.bincount(labels.codes) > 1,
        "a later row has the same name; each group is one row, and each step one column",
    )
    counts = []
    for column in columns:
        numbers = column.numbers()
        column.refuse(_not_counts(numbers), "this is not a whole number, or is above 10^12")
        counts.append(numbers[column.codes])
    sums = [(item[-1], np.nansum(item[:-1])) for item in counts]
    named = labels.texts[labels.codes[-1]].lower().endswith(("total", "sum"))
    if named and all(last == others for last, others in sums):
        raise PanstreamError("the last row adds up the others, noise and all; remove it")
    return from_array(np.transpose(counts), noise_rates)._replace(
        groups=[{labels.name or "row": labels.texts[code]} for code in labels.codes],
        steps=[column.name for column in columns],
    )


def from_releases(releases: Sequence[Release], query: str | None) -> Matrix:
    # Of several releases of one group and step, the last counts.
    chosen = one_query([item for item in releases if item.events], query, "with `unit: event`")
    cells = {}
    for release in chosen:
        assert release.events
        start, end = release.events.step.start, release.events.step.end
        group = tuple(sorted(release.group.items()))
        # A count that lost events is treated as missing. One flagged `uncounted` is not, since
        # a steady 1% of rejected records would then leave no step at all.
        whole = "data_loss" not in release.flags
        cells[group, instant_ms(start), instant_ms(end)] = release if whole else None
    rows = {group: row for row, group in enumerate(dict.fromkeys(key[0] for key in cells))}
    starts = _with_gaps(sorted({key[1:] for key in cells}))
    columns = {start: column for column, start in enumerate(starts)}
    _check_size(len(rows) * len(columns))

    noisy = np.full((len(rows), len(columns)), np.nan)
    layers = max((len(x.events.noise_rates) for x in cells.values() if x and x.events), default=0)
    noise_rates = np.full((max(layers, 1), *noisy.shape), np.inf)
    partial = np.zeros_like(noisy, bool)
    for (group, start_ms, _), kept in cells.items():
        if kept and (events := kept.events):
            row, column = rows[group], columns[start_ms]
            noisy[row, column] = events.noisy_count
            partial[row, column] = "partial" in kept.flags
            noise_rates[: len(events.noise_rates), row, column] = events.noise_rates
    if noise_rates.min() < _LEAST_RATE:
        raise PanstreamError(f"a release has a noise rate below {_LEAST_RATE:g}")
    groups, steps = list(map(dict, rows)), list(map(to_text, starts))
    timezone = chosen[-1].window.timezone or "UTC"
    return _checked(Matrix(groups, steps, noisy, noise_rates, partial, timezone))


def _with_gaps(spans: list[tuple[int, int]]) -> list[int]:
    """The steps' starts, and those of steps that no group released, unless they are the most."""
    gaps = []
    for (start, end), (following, _) in itertools.pairwise(spans):
        if following < end:
            raise PanstreamError(f"two steps overlap at {to_text(following)}; smooth them apart")
        length = end - start
        gaps.append(range(end, following - length // 2, length))
    starts = [start for start, _ in spans]
    if sum(map(len, gaps)) > len(starts):
        return starts
    return sorted(itertools.chain(starts, *gaps))


def _not_counts(numbers: Floats) -> NDArray[np.bool_]:
    return (np.abs(numbers) > _MOST_COUNT) | (numbers > np.floor(numbers))


def _check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        raise PanstreamError(f"the matrix has {cells:,} cells, and the most is {MOST_CELLS:,}")


def _checked(matrix: Matrix) -> Matrix:
    _check_size(matrix.noisy.size)
    if _not_counts(matrix.noisy).any():
        raise PanstreamError("a noisy count is not a whole number, or is above 10^12")
    if np.isnan(matrix.noisy).all():
        raise PanstreamError("every count is missing")
    return matrix
