"""What every kind of cell must say about itself. A sketch is an array of cells of one kind.

A cell starts as noise, and an event only permutes the probabilities of its values. So a cell says
little about its events at any moment, while the sums of many cells say much about all of them.
"""

from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from panstream.core.epsilon import log_ratio_nanos
from panstream.core.names import Unit
from panstream.core.samplers import Entropy, weighted

Cells = NDArray[np.unsignedinteger[Any]]
Indices = NDArray[np.intp]
# A whole number for each event, or one number for all of them.
Weights = Indices | int

# Whole tables are walked in steps of this many cells, which bounds the temporary arrays.
_STEP = 1 << 16


class Sketch(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """The public rules of an array of cells. The cells themselves are passed in."""

    unit: ClassVar[Unit] = Unit.USER
    # How far one cell, whatever it holds, can move `sums`: in L1 norm, and in L2 norm squared.
    sensitivity: ClassVar[int]
    squared_sensitivity: ClassVar[int]

    size: int
    # How many of the layout's slots share each cell.
    stride: int = 1
    # How often the cells have been re-randomised after an announced intrusion.
    intrusions: int = 0

    @property
    def start_weights(self) -> tuple[int, ...]:
        """The relative probability of each value of a cell that has seen no event."""
        raise NotImplementedError

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        """Apply one event for each entry of `hits`, repeats included.

        No weight costs more privacy than another. A cell that only counts ignores them.
        """
        raise NotImplementedError

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        """Add the cells up. The sums are exact, so they may go only to a price's noise."""
        raise NotImplementedError

    def rerandomise(self, cells: Cells, entropy: Entropy) -> None:
        """Make the cells as private again, to one who has just seen them, as they were at first."""
        self._add_start(cells, entropy)

    @property
    def is_well_formed(self) -> bool:
        """Whether its start can be drawn exactly, and its sensitivities are true."""
        weights = self.start_weights
        return len(weights) > 1 and min(weights) > 0 and sum(weights) < 2**64

    @property
    def sound(self) -> bool:
        """Whether the sums still measure something."""
        return True

    @property
    def state_nanos(self) -> int:
        """What one look at a cell can reveal.

        Events only permute the start's probabilities among the values, so two histories differ by
        no more than the ratio of the largest to the smallest.
        """
        return log_ratio_nanos(max(self.start_weights), min(self.start_weights))

    @property
    def exposure_nanos(self) -> int:
        """ln(1 / w), where w is the smallest probability that a value of a cell can have."""
        return log_ratio_nanos(sum(self.start_weights), min(self.start_weights))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self._largest_value).newbyteorder("<")

    def repeated(self, times: int) -> Self:
        """The one sketch that so many of these make, where each has users of its own."""
        return msgspec.structs.replace(self, size=self.size * times)

    def holds(self, cells: Cells) -> bool:
        """Whether these could be this sketch's cells."""
        fits = cells.shape == (self.size,) and cells.dtype == self.dtype
        return fits and cells.max(initial=0) <= self._largest_value

    @property
    def _largest_value(self) -> int:
        return len(self.start_weights) - 1

    def start(self, entropy: Entropy) -> Cells:
        cells = np.zeros(self.size, self.dtype)
        self._add_start(cells, entropy)
        return cells

    def _add_start(self, cells: Cells, entropy: Entropy) -> None:
        """Add a fresh draw of the start to every cell, modulo the number of values."""
        for offset in range(0, self.size, _STEP):
            part = cells[offset : offset + _STEP]
            draws = weighted(self.start_weights, part.size, entropy)
            draws += part
            draws %= len(self.start_weights)
            part[:] = draws
            draws.fill(0)

    def _histogram(self, cells: Cells) -> NDArray[np.int64]:
        counts = np.zeros(len(self.start_weights), np.int64)
        for offset in range(0, self.size, _STEP):
            counts += np.bincount(cells[offset : offset + _STEP], minlength=counts.size)
        return counts


class BitSketch(Sketch, frozen=True):
    """A sketch built on randomized response: a bit tells the truth `heavy` times to `light`."""

    light: int
    heavy: int

    @property
    def lie_probability(self) -> float:
        return (1 - self.contrast) / 2

    @property
    def contrast(self) -> float:
        """How much more often a bit is 1 after an event than without one."""
        return ((self.heavy - self.light) / (self.heavy + self.light)) ** (1 + self.intrusions)

    def _fired_bits(self, count: int, entropy: Entropy) -> Indices:
        """Draw bits that lean to 1, with every re-randomisation that the older bits have had."""
        bits = weighted((self.light, self.heavy), count, entropy)
        for _ in range(self.intrusions):
            bits ^= weighted((self.heavy, self.light), count, entropy)
        return bits
