"""Distinct users from the share of empty cells at every level: the main sketches and the guards."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panstream.core.cells.density import Density, Guard
from panstream.core.plan import Measurement
from panstream.numerics.masked.levels import Occupancy, occupancy
from panstream.numerics.readings import Floats, empty_share

# Even a level that has no noise and no empty cell cannot be sure of more users per cell.
_MOST_LOAD = 30
# In cells squared.
_LEAST_NOISE = 0.01
# Sketches that say little of distinct users leave the others more to stand for, up to this many.
_MOST_SKEW = 2
_GRID, _ZOOMS = 400, 3
# Where a grid's points lie between its ends, and those of each closer look.
_UP, _DOWN, _CLOSER = (np.linspace(0, 1, size) for size in (_GRID, _GRID // 2, 41))


class Level(NamedTuple):
    """What one sketch says of n users, who leave a share exp(-n / spread) of its cells empty."""

    spread: float
    empty: float
    # It treats cells as independent, and so includes a Poisson variation of n itself.
    error: float
    cells: int


class Total:
    """The number of users n that fits all the levels best, by quasi-likelihood.

    An interval is the stretch of n over which the misfit stays near its least. A level's variance
    is that of the n being tried, or else a level that saw nobody would seem sure.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        self._spreads, self._empties, errors, self._cells = np.array(levels).T
        seen = np.clip(self._empties, 0, 1)
        self._noises = errors**2 - seen * (1 - seen) / self._cells
        self._noises = np.maximum(self._noises, _LEAST_NOISE / self._cells**2)
        # A level's variance is (hit + shift) * (1 + shift - hit) / cells.
        per_cell = self._noises * self._cells
        self._shifts = per_cell / (0.5 + np.sqrt(0.25 + per_cell))
        least, most = 1e-2, _MOST_LOAD * float(self._spreads.max())
        # Below zero the estimate is still unbiased, and says how far noise has gone.
        below = least * (max(3 * float(self._spreads.min()), 1) / least) ** _DOWN
        coarse = np.concatenate([-below[::-1], [0], least * (most / least) ** _UP])
        grid, misfits = coarse, (coarse_misfits := self._misfit(coarse))
        for _ in range(_ZOOMS):
            best = int(misfits.argmin())
            grid = _between(grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)])
            misfits = self._misfit(grid)
        self.value, self._least = float(grid[misfits.argmin()]), float(misfits.min())
        place = int(coarse.searchsorted(self.value))
        self._grid = np.concatenate([coarse[:place], [self.value], coarse[place:]])
        self._misfits = np.concatenate(
            [coarse_misfits[:place], [self._least], coarse_misfits[place:]]
        )

        users = max(self.value, 0)
        empty = np.exp(-users / self._spreads)
        slopes = empty / self._spreads / np.sqrt(self._noises + empty * (1 - empty) / self._cells)
        self.variance = 1 / max(float(slopes @ slopes), 1e-200)
        # The variation of n is no error here: these are the very users that are asked about.
        self._own_share = max(1 - users / self.variance, 1e-4)

    def interval(self, errors: float) -> tuple[float, float]:
        limit = errors**2 * self._own_share
        low = self._edge(self._grid[::-1], self._misfits[::-1], self._least + limit)
        # An estimate below zero must not shorten the reach upward.
        if self.value < 0:
            to_zero = max(float(self._misfit(np.zeros(1))[0]) - self._least, 0)
            limit = (math.sqrt(to_zero) + errors) ** 2
        high = self._edge(self._grid, self._misfits, self._least + limit)
        if high == self._grid[-1]:
            return low, math.inf
        # Users are counted whole, and each that the cells took stands for this many others.
        others = 1 / float((self._cells / self._spreads).sum()) - 1
        others = max(others, min(self.variance / max(self.value, 1) - 1, _MOST_SKEW), 0)
        return low - others / 3, high + others

    def _misfit(self, users: Floats) -> Floats:
        """Twice the integral of (expected - seen) / variance, from all cells being empty."""
        hit, seen = -np.expm1(-users[:, None] / self._spreads), 1 - self._empties
        above, below, shift = np.maximum(hit, 0), np.minimum(hit, 0), self._shifts
        logs = (seen + shift) * np.log1p(above / shift)
        logs += (1 + shift - seen) * np.log1p(-above / (1 + shift))
        parts = below * (below - 2 * seen) / self._noises - 2 * self._cells * logs / (1 + 2 * shift)
        misfit: Floats = parts.sum(axis=1)
        return misfit

    def _edge(self, grid: Floats, misfits: Floats, limit: float) -> float:
        """The last point, in the order of `grid`, whose misfit is within the limit."""
        for zoom in range(_ZOOMS + 1):
            (inside,) = (misfits <= limit + 1e-9).nonzero()
            last = int(inside[-1]) if inside.size else 0
            if last == grid.size - 1 or zoom == _ZOOMS:
                break
            grid = _between(grid[last], grid[last + 1])
            misfits = self._misfit(grid)
        return float(grid[last])


def _between(first: float, last: float) -> Floats:
    return first + (last - first) * _CLOSER


def levels(measurement: Measurement, *kinds: type[Density]) -> list[Level]:
    spread = measurement.plan.layout.spread
    return [
        Level(spread(sketch), *empty_share(sketch, sums), sketch.size)
        for sketch, sums in measurement.read(*kinds)
    ]


def rough_total(measurement: Measurement) -> Total:
    """The users by the empty cells alone. It needs no solver, so it is quick and cannot fail."""
    unknown = Level(measurement.plan.layout.spread(), empty=0.5, error=1e3, cells=1)
    masked = list(map(_masked_level, occupancy(measurement)))
    return Total([unknown, *levels(measurement, Density, Guard), *masked])


def _masked_level(level: Occupancy) -> Level:
    share = level.occupied / level.cells
    variance = max(share * (1 - share), 0) / level.cells + level.noise_variance / level.cells**2
    return Level(level.spread, 1 - share, math.sqrt(variance), level.cells)
