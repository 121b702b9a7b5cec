"""The kinds of cell that count users: density bits, incidence counters and cropped counters.

A cell starts as noise, and an event only permutes the probabilities of its values. So a cell says
little about its events at any moment, while the sums of many cells say much about all of them.
"""

from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from panstream.core import compiled
from panstream.core.epsilon import cost_nanos, log_ratio_nanos
from panstream.core.samplers import Entropy, weighted

Cells = NDArray[np.unsignedinteger[Any]]
Indices = NDArray[np.intp]

# Whole tables are walked in steps of this many cells, which bounds the temporary arrays.
_STEP = 1 << 16


class Sketch(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """The public rules of an array of cells. The cells themselves are passed in."""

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

    def update(self, cells: Cells, hits: Indices, entropy: Entropy) -> None:
        """Apply one event for each entry of `hits`, repeats included."""
        raise NotImplementedError

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        """Exact, and so fit only for `add_noise`."""
        raise NotImplementedError

    def rerandomise(self, cells: Cells, entropy: Entropy) -> None:
        """Make the cells as private again, to one who has just seen them, as they were at first."""
        self._add_start(cells, entropy)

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
        return cost_nanos(self.start_weights)

    @property
    def exposure_nanos(self) -> int:
        """ln(1 / w), where w is the smallest probability that a value of a cell can have."""
        return log_ratio_nanos(sum(self.start_weights), min(self.start_weights))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self._largest_value).newbyteorder("<")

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
        """Each re-randomisation has lied about the older bits, so it must lie about these too."""
        bits = weighted((self.light, self.heavy), count, entropy)
        for _ in range(self.intrusions):
            bits ^= weighted((self.heavy, self.light), count, entropy)
        return bits


class Density(BitSketch, frozen=True, tag="density"):
    """Measures the share of cells that saw any event.

    A cell is one bit that leans to 0. Each event draws it afresh, leaning to 1.
    """

    sensitivity: ClassVar[int] = 1
    squared_sensitivity: ClassVar[int] = 1

    @property
    def start_weights(self) -> tuple[int, ...]:
        return (self.heavy, self.light)

    def update(self, cells: Cells, hits: Indices, entropy: Entropy) -> None:
        # A repeated cell keeps one of its draws, and they all have the same distribution.
        cells[hits] = self._fired_bits(hits.size, entropy)

    def clear(self, cells: Cells, hits: Indices, entropy: Entropy) -> None:
        """Draw these cells as if they had seen no event."""
        cells[hits] = 1 - self._fired_bits(hits.size, entropy)

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        return np.array([np.count_nonzero(cells)], np.int64)


class Guard(Density, frozen=True, tag="guard"):
    """Density bits for a small share of the users, sized for far more or fewer than expected."""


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

    def update(self, cells: Cells, hits: Indices, entropy: Entropy) -> None:
        if compiled.AVAILABLE:
            compiled.kernel.advance(cells, cells.itemsize, hits, 1, self.modulus)
            return
        touched, events = np.unique(hits, return_counts=True)
        cells[touched] = (cells[touched] + events) % self.modulus

    def sums(self, cells: Cells) -> NDArray[np.int64]:
        return self._histogram(cells)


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

    def update(self, cells: Cells, hits: Indices, entropy: Entropy) -> None:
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


class Amounts(Cropped, frozen=True, tag="amounts"):
    """A cropped sketch whose events weigh any number of units. `crop` of them make the cap.

    The counter is uniform whatever is added to it. Its values are pooled into `bins` equal sums.
    """

    bins: int

    def add(self, cells: Cells, hits: Indices, units: Indices, entropy: Entropy) -> None:
        if not self.sound:
            return
        touched, places = np.unique(hits, return_inverse=True)
        totals = np.zeros(touched.size, np.int64)
        np.add.at(totals, places, units)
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
