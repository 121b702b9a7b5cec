"""Density bits: the share of cells that saw any event."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from panstream.core.base import BitSketch, Cells, Indices
from panstream.core.samplers import Entropy


class Density(BitSketch, frozen=True, tag="density"):
    """A cell is one bit that leans to 0. Each event draws it afresh, leaning to 1."""

    sensitivity: ClassVar[int] = 1

    @property
    def start_weights(self) -> tuple[int, ...]:
        return (self.heavy, self.light)

    def update(self, cells: Cells, hits: Indices, entropy: Entropy) -> None:
        # A repeated cell keeps one of its draws, and they all have the same distribution.
        cells[hits] = self._fired_bits(hits.size, entropy)

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        return np.array([np.count_nonzero(cells)], np.int64)


class Guard(Density, frozen=True, tag="guard"):
    """Density bits for a small share of the users, sized for far more or fewer than expected."""
