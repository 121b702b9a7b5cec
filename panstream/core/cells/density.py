"""Density bits, from which distinct users are counted."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from panstream.core.cells.sketch import BitSketch, Cells, Indices, Weights
from panstream.core.samplers import Entropy


class Density(BitSketch, frozen=True, tag="density"):
    """Measures the share of cells that saw any event.

    A cell is one bit that leans to 0. Each event draws it afresh, leaning to 1. An event with a
    negative weight *clears* it: it draws the bit as if the cell had seen no event.
    """

    sensitivity: ClassVar[int] = 1
    squared_sensitivity: ClassVar[int] = 1

    @property
    def start_weights(self) -> tuple[int, ...]:
        return (self.heavy, self.light)

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        # A repeated cell keeps one of its draws, and they all have the same distribution.
        bits, clearing = self._fired_bits(hits.size, entropy), weights < 0
        cells[hits] = bits if clearing is False else bits ^ clearing

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        return np.array([np.count_nonzero(cells)], np.int64)


class Guard(Density, frozen=True, tag="guard"):
    """Density bits for a small share of the users, sized for far more or fewer than expected."""
