"""Takes the keeper's sums apart: by level, which is the main one or its guard, and by bin."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from panstream.core.cells.masked import Masked
from panstream.core.keeper.readings import Histogram, Occupied, Pattern
from panstream.core.plan import Measurement
from panstream.core.prices import NoisySums

# With more of its cells occupied, as at 2.5 users a cell, the main level gives way to the guard.
_FULL = 0.92


class Occupancy(NamedTuple):
    """How many cells of one level hold any user."""

    cells: int
    # All users, divided by the mean number in one of its cells.
    spread: float
    occupied: float
    noise_variance: float


class Bin(NamedTuple):
    """How many cells have from `low` events up to, but without, `high`."""

    low: float
    high: float
    cells: float
    noise_variance: float


def occupancy(measurement: Measurement) -> list[Occupancy]:
    """The occupancy of each level that has cells, if the keeper answered."""
    every = [sums for reading, sums in measurement.answered(Pattern) if not reading.leading]
    found = [sums for _, sums in measurement.answered(Occupied)] + every
    if not found:
        return []
    table, slots = measurement.plan.layout.of(Masked)[0], measurement.plan.layout.slots
    sizes = [size for size in (table.size - table.guard, table.guard) if size]
    by_level = np.array(found[0].values, float).reshape(_levels(measurement), -1)
    variance = found[0].noise_variance * by_level.shape[1]
    levels = zip(sizes, (slots / table.stride, slots), by_level, strict=False)
    return [Occupancy(size, spread, float(own.sum()), variance) for size, spread, own in levels]


def _levels(measurement: Measurement) -> int:
    """Two as the keeper answers, and one after `at_best_level`."""
    reading, sums = (
        measurement.plan.layout.readings(final=measurement.final)[0],
        measurement.sums[0],
    )
    assert sums
    return len(sums.values) // reading.bins


def at_best_level(measurement: Measurement) -> Measurement:
    """A masked measurement as if its tables had only the level that suits the number of users."""
    if not (levels := occupancy(measurement)):
        return measurement
    level = int(len(levels) > 1 and levels[0].occupied > _FULL * levels[0].cells)
    plan, layout = measurement.plan, measurement.plan.layout

    def half(sums: NoisySums | None) -> NoisySums | None:
        assert sums
        bins = len(sums.values) // 2
        return replace(sums, values=sums.values[level * bins :][:bins])

    tables = tuple(
        replace(table, size=levels[level].cells, guard=0, stride=1 if level else table.stride)
        for table in layout.of(Masked)
    )
    group = replace(plan.groups[0], layout=replace(layout, sketches=tables))
    return replace(measurement, plan=plan.narrowed(group), sums=tuple(map(half, measurement.sums)))


def counting_bins(measurement: Measurement, *, for_fitting: bool) -> list[Bin]:
    """The sums of cells by their events, at one level.

    The first histogram has single counts. A fit has a second for the tail, and takes only the
    counts below that from the first.
    """
    read: list[tuple[tuple[int, ...], NoisySums]] = [
        (item.edges, sums) for item, sums in measurement.answered(Histogram) if not item.signed
    ]
    singles, tail = read[:1], read[1:] * for_fitting
    occupied = [((1,), sums) for _, sums in measurement.answered(Occupied)]
    last = tail[0][0][0] if tail else math.inf
    return [
        *_bins(occupied),
        *(item for item in _bins(singles) if item.low < last or item[:2] == (last, math.inf)),
        *_bins(tail),
    ]


def _bins(read: Iterable[tuple[tuple[int, ...], NoisySums]]) -> Iterator[Bin]:
    for edges, sums in read:
        for (low, high), cells in zip(pairwise((*edges, math.inf)), sums.values, strict=True):
            yield Bin(low, high, cells, sums.noise_variance)
