"""Masked counters, which hold exact counts under a pad that only the keeper can take off."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from panstream.core.cells.sketch import Cells, Indices, Sketch, Weights
from panstream.core.placement import Words, hashed_slots
from panstream.core.samplers import Entropy


class Masked(Sketch, frozen=True, tag="masked"):
    """One table of integers modulo 2^bits, to which events only add.

    It has two *levels*. A cell of the main level takes `stride` slots. The last `guard` cells take
    one slot each, so they count a small sample of the users when the main level is too full.
    """

    bits: int
    guard: int
    # Tables of one lane and shape give an id the same cell. Those of different lanes are unrelated.
    lane: int

    @property
    def slots(self) -> int:
        return (self.size - self.guard) * self.stride + self.guard

    @property
    def levels(self) -> tuple[slice, slice]:
        main = self.size - self.guard
        return slice(0, main), slice(main, self.size)

    @property
    def placing(self) -> tuple[int, ...]:
        """All that an id's cell depends on, beside the window's salt."""
        return self.lane, self.size, self.stride, self.guard

    @property
    def is_well_formed(self) -> bool:
        is_shaped = 0 <= self.guard < self.size and 0 < self.stride < 2**16
        return is_shaped and self.bits in (16, 32) and 0 <= self.lane < 2**32

    @property
    def state_nanos(self) -> int:
        """Under a pad, every value is as likely as any other, whatever the cell has seen."""
        return 0

    @property
    def _largest_value(self) -> int:
        return int(2**self.bits - 1)

    def repeated(self, times: int) -> Self:
        return replace(self, size=self.size * times, guard=self.guard * times)

    def cells_of(self, words: Words) -> Indices:
        """The cell of each id, from the word that the window's salt gives it in this lane."""
        slots = hashed_slots(words, 0, self.slots).view(np.intp)
        hits = slots // self.stride
        slots -= (self.size - self.guard) * (self.stride - 1)
        np.maximum(hits, slots, out=hits)
        slots.fill(0)
        return hits

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        wrapped = np.array(weights).astype(cells.dtype)
        np.add.at(cells, hits, wrapped)
        wrapped.fill(0)
