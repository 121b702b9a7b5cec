"""Incidence counters, from which users are counted by their number of events."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from panstream.core import compiled
from panstream.core.cells.sketch import Cells, Indices, Sketch, Weights
from panstream.core.samplers import Entropy


class Incidence(Sketch, frozen=True, tag="incidence"):
    """Measures the share of cells with k events, modulo a prime.

    A cell is a counter with a biased random start. Each event adds one.
    """

    # A cell leaves one bin of the histogram and enters another.
    sensitivity: ClassVar[int] = 2
    squared_sensitivity: ClassVar[int] = 2

    weights: tuple[int, ...]

    @property
    def modulus(self) -> int:
        return len(self.weights)

    @property
    def start_weights(self) -> tuple[int, ...]:
        return self.weights

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        if compiled.AVAILABLE:
            compiled.kernel.advance(cells, cells.itemsize, hits, 1, self.modulus)
            return
        touched, events = np.unique(hits, return_counts=True)
        cells[touched] = (cells[touched] + events) % self.modulus

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        return self._histogram(cells)
