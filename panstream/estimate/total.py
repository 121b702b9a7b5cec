"""Distinct users from the share of empty cells at every level: the main sketches and the guards."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panstream.core.plan import Measurement
from panstream.core.sketches import Density, Guard
from panstream.estimate.readings import Floats, empty_share

# Even a level that has no noise and no empty cell cannot be sure of more users per cell.
_MOST_LOAD = 30
_GRID, _ZOOMS = 400, 3


class Level(NamedTuple):
    """With n users, the share of empty cells is exp(-n / spread)."""

    spread: float
    empty: float
    # It treats cells as independent, and so includes a Poisson variation of n itself.
    error: float


class Total:
    """Least squares over the levels. The noise is normal in the shares, not in their logarithms,
    so an interval is the stretch of n over which the misfit stays near its least.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        self._spreads, self._empties, self._errors = np.array(levels).T
        least, most = 1e-2, _MOST_LOAD * float(self._spreads.max())
        # Below zero the estimate is still unbiased, and says how far noise has gone.
        below = np.geomspace(least, max(3 * float(self._spreads.min()), 1), _GRID // 2)
        self._grid = np.concatenate([-below[::-1], [0], np.geomspace(least, most, _GRID)])
        grid = self._grid
        for _ in range(_ZOOMS + 1):
            best = int(np.argmin(self._misfit(grid)))
            self.value = float(grid[best])
            grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)], 41)
        self._grid = np.sort(np.append(self._grid, self.value))
        self._least = float(self._misfit(np.array([self.value]))[0])

        users = max(self.value, 0)
        slopes = np.exp(-users / self._spreads) / self._spreads / self._errors
        self.variance = 1 / max(float(slopes @ slopes), 1e-200)
        # The variation of n is no error here: these are the very users that are asked about.
        self._own_share = max(1 - users / self.variance, 1e-4)

    def interval(self, errors: float) -> tuple[float, float]:
        limit = errors**2 * self._own_share
        low = self._edge(self._grid[::-1], self._least + limit)
        # An estimate below zero must not shorten the reach upward.
        if self.value < 0:
            to_zero = max(float(self._misfit(np.zeros(1))[0]) - self._least, 0)
            limit = (math.sqrt(to_zero) + errors) ** 2
        high = self._edge(self._grid, self._least + limit)
        return low, math.inf if high == self._grid[-1] else high

    def _misfit(self, users: Floats) -> Floats:
        expected = np.exp(-users[:, None] / self._spreads)
        misfit: Floats = (((expected - self._empties) / self._errors) ** 2).sum(axis=1)
        return misfit

    def _edge(self, grid: Floats, limit: float) -> float:
        """The last point, in the order of `grid`, whose misfit is within the limit."""
        for _ in range(_ZOOMS + 1):
            inside = np.flatnonzero(self._misfit(grid) <= limit + 1e-9)
            last = int(inside[-1]) if inside.size else 0
            edge = float(grid[last])
            if last == grid.size - 1:
                break
            grid = np.linspace(edge, grid[last + 1], 41)
        return edge


def levels(measurement: Measurement, *, guards_only: bool) -> list[Level]:
    layout = measurement.plan.layout
    return [
        Level(layout.spread(sketch), *empty_share(sketch, sums))
        for sketch, sums in zip(layout.sketches, measurement.sums, strict=True)
        if sums and isinstance(sketch, Guard if guards_only else Density)
    ]


def rough_total(measurement: Measurement) -> Total:
    """From the density bits alone. It needs no solver, so it can neither fail nor take long."""
    unknown = Level(measurement.plan.layout.spread(), empty=0.5, error=1e6)
    return Total([unknown, *levels(measurement, guards_only=False)])
