"""Amount counters, from which users' capped totals are measured."""

import numpy as np
from numpy.typing import NDArray

from panstream.core.cells.cropped import Cropped
from panstream.core.cells.sketch import Cells, Indices, Weights
from panstream.core.samplers import Entropy


class Amounts(Cropped, frozen=True, tag="amounts"):
    """A cropped sketch whose events weigh any number of units. `crop` of them make the cap.

    The counter is uniform whatever is added to it. Its values are pooled into `bins` equal sums.
    """

    bins: int

    @property
    def is_well_formed(self) -> bool:
        is_even = self.bins > 0 and not self.crop % self.bins
        return is_even and self._takes_its_weights and super().is_well_formed

    @property
    def _takes_its_weights(self) -> bool:
        """With any other crop, a sum of weights that overflows would not permute the counter."""
        return self.crop.bit_count() == 1

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        if not self.sound:
            return
        touched, places = np.unique(hits, return_inverse=True)
        totals = np.zeros(touched.size, np.int64)
        np.add.at(totals, places, weights)
        laps, cells[touched] = np.divmod(cells[touched] + 2 * totals, 2 * self.crop)
        fired = touched[laps > 0]
        cells[fired] = cells[fired] // 2 * 2 + self._fired_bits(fired.size, entropy)
        for trace in (touched, places, totals, laps, fired):
            trace.fill(0)

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        each = super().sums(cells)
        pooled: NDArray[np.int64] = each.reshape(self.bins, -1).sum(axis=1)
        each.fill(0)
        return pooled


class Tallies(Amounts, frozen=True, tag="tallies"):
    """Amount counters to which all events are worth the same. `cap` of them make a whole lap."""

    cap: int

    @property
    def _takes_its_weights(self) -> bool:
        """They are so small that no batch's sum of them can overflow."""
        return 0 < self.cap <= self.crop < 2**16 and not self.crop % self.cap

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        super().update(cells, hits, self.crop // self.cap, entropy)
