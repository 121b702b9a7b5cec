"""One group's cells in one window, laid end to end so that a user's slot is in one at most."""

from collections.abc import Collection
from itertools import pairwise
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.core import compiled
from panstream.core.cells.sketch import Cells, Indices, Weights
from panstream.core.placement import Words, hashed_slots, permuted_slots
from panstream.core.plan import AnySketch, Layout
from panstream.core.prices import NoisySums, Price
from panstream.core.samplers import Entropy


class Table:
    def __init__(self, layout: Layout, arrays: list[Cells], entropy: Entropy) -> None:
        self.layout, self.arrays, self._entropy = layout, arrays, entropy
        self._bounds = np.array(layout.bounds, np.uint64)
        self._strides = np.array([sketch.stride for sketch in layout.sketches], np.uint64)

    @classmethod
    def start(cls, layout: Layout, entropy: Entropy) -> Self:
        return cls(layout, [sketch.start(entropy) for sketch in layout.sketches], entropy)

    def add(self, users: Words, weights: Weights = 1) -> None:
        """Apply an event for each user: a dense number if the layout is dense, else a hash."""
        is_quick = compiled.AVAILABLE and isinstance(weights, int)
        dealt = (self._deal_compiled if is_quick else self._deal)(users, weights)
        parts = zip(self.layout.sketches, self.arrays, dealt, strict=True)
        for sketch, cells, (hits, own) in parts:
            if hits.size:
                sketch.update(cells, hits, own, self._entropy)
                wipe(hits, own)

    def measure(
        self, kinds: Collection[type[AnySketch]], price: Price
    ) -> tuple[NoisySums | None, ...]:
        """Noisy sums of the sketches of these kinds, and None for the others.

        Together they cost the price once, since one user can move only one sketch.
        """
        return tuple(
            price.read(sketch, cells, self._entropy)
            if type(sketch) in kinds and sketch.sound
            else None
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

    def _deal(self, users: Words, weights: Weights) -> list[tuple[Indices, Weights]]:
        """For each sketch, the cells of those users whose slot it has, and their weights."""
        layout, slots, dealt = self.layout, self._slots(users).astype(np.intp), []
        if layout.dense:
            weights = selected(weights, users < layout.slots)
        for sketch, (first, end) in zip(layout.sketches, pairwise(layout.bounds), strict=True):
            own = (slots >= first) & (slots < end)
            hits = slots.compress(own)
            hits -= first
            hits //= sketch.stride
            dealt.append((hits, selected(weights, own)))
        slots.fill(0)
        return dealt

    def _deal_compiled(self, users: Words, weight: Weights) -> list[tuple[Indices, Weights]]:
        slots, bounds, strides = self._slots(users), self._bounds, self._strides
        hits, starts = np.empty(slots.size, np.intp), np.empty(bounds.size, np.intp)
        compiled.kernel.deal(slots, bounds, strides, np.empty(slots.size, np.uint8), hits, starts)
        slots.fill(0)
        # The slots of no sketch come first and last.
        hits[: starts[0]] = hits[starts[-1] :] = 0
        return [(hits[first:end], weight) for first, end in pairwise(starts.tolist())]

    def _slots(self, users: Words) -> Words:
        place = permuted_slots if self.layout.dense else hashed_slots
        return place(users, self.layout.salt, self.layout.slots)


def selected(weights: Weights, mask: NDArray[np.bool_]) -> Weights:
    return weights if isinstance(weights, int) else weights.compress(mask)


def wipe(*traces: object) -> None:
    """Zero those of these that are arrays, since they hold what was derived from records."""
    for trace in traces:
        if isinstance(trace, np.ndarray):
            trace.fill(0)
