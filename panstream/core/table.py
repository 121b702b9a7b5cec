"""One group's cells in one window, laid end to end so that a user's slot is in one at most."""

import itertools
from collections.abc import Collection
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from panstream.core import compiled
from panstream.core.budget.circle import POINTS, Arcs, folded, length, union
from panstream.core.counters import Counters
from panstream.core.placement import Words, hashed_slots, permuted_slots
from panstream.core.samplers import Entropy
from panstream.core.sketches import Amounts, Cells, Cropped, Density, Guard, Incidence, Indices
from panstream.core.sums import NoisySums, Price, add_gaussian_noise, add_noise

AnySketch = Density | Guard | Cropped | Amounts | Incidence | Counters

_NO_UNITS: Indices = np.zeros(1, np.intp)


class Layout(msgspec.Struct, frozen=True):
    """Users spread evenly over `slots`, and the sketches take them in turn from `first_slot` on.

    The other slots belong to other groups, or to nobody: the table sees a sample of the users.
    """

    salt: int
    slots: int
    dense: bool
    # The main sketches, which have one stride, and then those for amounts and the guards.
    sketches: tuple[AnySketch, ...]
    first_slot: int = 0
    # Where the query draws on the budget, the table counts only the ids on these.
    arcs: Arcs = ()

    @property
    def sample(self) -> float:
        """The share of all ids that the arcs hold."""
        return length(union(folded(self.arcs))) / POINTS if self.arcs else 1

    def spread(self, sketch: AnySketch | None = None) -> float:
        """All users, divided by the mean number in a cell of this sketch, or of the main ones."""
        return self.slots / (sketch or self.sketches[0]).stride / self.sample

    @property
    def bounds(self) -> list[int]:
        """The first slot of each sketch, and the one after the last sketch."""
        widths = (sketch.size * sketch.stride for sketch in self.sketches)
        return list(itertools.accumulate(widths, initial=self.first_slot))

    @property
    def state_nanos(self) -> int:
        """The largest of the sketches' costs, not their sum: a user is in only one of them."""
        return max(sketch.state_nanos for sketch in self.sketches)

    @property
    def rerandomised(self) -> bool:
        return any(sketch.intrusions for sketch in self.sketches)

    @property
    def size_bytes(self) -> int:
        return sum(sketch.size * sketch.dtype.itemsize for sketch in self.sketches)


class Table:
    def __init__(self, layout: Layout, arrays: list[Cells], entropy: Entropy) -> None:
        self.layout = layout
        self.arrays = arrays
        self._entropy = entropy

    @classmethod
    def start(cls, layout: Layout, entropy: Entropy) -> Self:
        return cls(layout, [sketch.start(entropy) for sketch in layout.sketches], entropy)

    def add(self, users: Words, units: Indices | None = None, *, clearing: bool = False) -> None:
        """One event for each entry: a dense number if the layout is dense, else a hash.

        `units` are the events' amounts. Events that are `clearing` draw density bits toward 0.
        """
        deal = _deal_compiled if compiled.AVAILABLE and units is None else _deal
        dealt = deal(self.layout, users, units)
        for sketch, cells, (hits, weights) in zip(
            self.layout.sketches, self.arrays, dealt, strict=True
        ):
            if not hits.size:
                continue
            if isinstance(sketch, Amounts):
                sketch.add(cells, hits, weights, self._entropy)
            elif clearing and isinstance(sketch, Density):
                sketch.clear(cells, hits, self._entropy)
            else:
                sketch.update(cells, hits, self._entropy)
            hits.fill(0)
            weights.fill(0)

    def measure(
        self, kinds: Collection[type[AnySketch]], price: Price
    ) -> tuple[NoisySums | None, ...]:
        """Noisy sums of the sketches of these kinds, and None for the others.

        Together they cost the price once, since one user can move only one sketch.
        """

        def noisy(sketch: AnySketch, cells: Cells) -> NoisySums:
            exact, entropy = sketch.sums(cells), self._entropy
            if price.gaussian:
                return add_gaussian_noise(exact, sketch.squared_sensitivity, price.nanos, entropy)
            return add_noise(exact, sketch.sensitivity, price.nanos, entropy)

        return tuple(
            noisy(sketch, cells) if type(sketch) in kinds and sketch.sound else None
            for sketch, cells in zip(self.layout.sketches, self.arrays, strict=True)
        )

    def rerandomise(self) -> None:
        sketches = []
        for sketch, cells in zip(self.layout.sketches, self.arrays, strict=True):
            sketch.rerandomise(cells, self._entropy)
            sketches.append(replace(sketch, intrusions=sketch.intrusions + 1))
        self.layout = replace(self.layout, sketches=tuple(sketches))

    def wipe(self) -> None:
        for cells in self.arrays:
            cells.fill(0)
        self.arrays = []


def _deal(layout: Layout, users: Words, units: Indices | None) -> list[tuple[Indices, Indices]]:
    """For each sketch, the cells of those users whose slot it has, and their events' units."""
    slots, dealt = _slots(layout, users).astype(np.intp), []
    if units is None:
        units = np.zeros(slots.size, np.intp)
    elif layout.dense:
        units = units[users < layout.slots]
    for sketch, (first, end) in zip(
        layout.sketches, itertools.pairwise(layout.bounds), strict=True
    ):
        own = (slots >= first) & (slots < end)
        hits = slots.compress(own)
        hits -= first
        hits //= sketch.stride
        dealt.append((hits, units.compress(own)))
    slots.fill(0)
    return dealt


def _deal_compiled(layout: Layout, users: Words, _: object) -> list[tuple[Indices, Indices]]:
    slots = _slots(layout, users)
    bounds = np.array(layout.bounds, np.uint64)
    strides = np.array([sketch.stride for sketch in layout.sketches], np.uint64)
    hits, starts = np.empty(slots.size, np.intp), np.empty(bounds.size, np.intp)
    compiled.kernel.deal(slots, bounds, strides, np.empty(slots.size, np.uint8), hits, starts)
    slots.fill(0)
    # The slots of no sketch come first and last.
    hits[: starts[0]] = hits[starts[-1] :] = 0
    return [(hits[first:end], _NO_UNITS) for first, end in itertools.pairwise(starts.tolist())]


def _slots(layout: Layout, users: Words) -> Words:
    return (permuted_slots if layout.dense else hashed_slots)(users, layout.salt, layout.slots)
