"""Cropped counters, from which the mean number of events up to a cap is measured."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from panstream.core import compiled
from panstream.core.cells.sketch import BitSketch, Cells, Indices, Weights
from panstream.core.samplers import Entropy


class Cropped(BitSketch, frozen=True, tag="cropped"):
    """Measures, for each c below the crop, the share of cells with more than c events.

    A cell is 2 * counter + bit. The counter starts uniform modulo `crop`; a wrap fires the bit.
    The counter stays uniform whatever happens, so it reveals nothing. Where it reads c, the bit
    has fired exactly when the cell saw more than c events.
    """

    # A cell adds +1 or -1 to one sum: it can flip its sign, or leave that sum for another.
    sensitivity: ClassVar[int] = 2
    squared_sensitivity: ClassVar[int] = 4

    crop: int

    @property
    def start_weights(self) -> tuple[int, ...]:
        return (self.heavy, self.light) * self.crop

    def rerandomise(self, cells: Cells, entropy: Entropy) -> None:
        """Redrawn counters would bias the mean for good, so the cells are given up instead."""
        cells.fill(0)

    @property
    def sound(self) -> bool:
        return not self.intrusions

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        if not self.sound:
            return
        if (fired := self._count(cells, hits)).size:
            cells[fired] = cells[fired] // 2 * 2 + self._fired_bits(fired.size, entropy)
            fired.fill(0)

    def _count(self, cells: Cells, hits: Indices) -> Indices:
        """Advances the counters. Returns, in order and once each, the cells that wrapped."""
        if compiled.AVAILABLE:
            wrapped = np.empty_like(hits)
            wraps = compiled.kernel.advance(cells, cells.itemsize, hits, 2, 2 * self.crop, wrapped)
            some = wrapped[:wraps]  # with its counts, `unique` is at its fastest
            fired = np.unique(some, return_counts=True)[0] if wraps > 1 else some.copy()
            wrapped.fill(0)
            return fired
        touched, events = np.unique(hits, return_counts=True)
        laps, cells[touched] = np.divmod(cells[touched] + 2 * events, 2 * self.crop)
        return touched[laps > 0]

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        """For each counter value, its ones less its zeros."""
        counts = self._histogram(cells)
        sums = counts[1::2] - counts[0::2]
        counts.fill(0)
        return sums
