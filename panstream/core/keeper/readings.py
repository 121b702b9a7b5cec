"""The four readings of masked tables: what each adds up, and how far one id can move that.

An id has one cell in a table, at the same place in all the tables of one reading. Each
sensitivity holds for any values of those cells, so it holds for any request that the keeper gets.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from panstream.core.cells.sketch import Cells
from panstream.core.names import MOST_FUNNEL_STEPS

Sums = NDArray[np.int64]
_MOST_CAP = 2**24


class _Reading(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    # Their places among the tables of one registration.
    tables: tuple[int, ...]
    # Its price, which with the sensitivity gives the variance of its noise.
    rho_nanos: Annotated[int, Meta(gt=0, lt=2**61)]

    @property
    def squared_sensitivity(self) -> int:
        raise NotImplementedError

    @property
    def bins(self) -> int:
        """How many sums it has, for each level of its tables."""
        return 1

    @property
    def is_well_formed(self) -> bool:
        return len(self.tables) == 1

    def sums(self, parts: Sequence[Cells]) -> Sums:
        """Add up the same stretch of each of its tables. The sums are exact."""
        raise NotImplementedError


class Occupied(_Reading, frozen=True, tag="occupied"):
    """The cells that are not 0."""

    @property
    def squared_sensitivity(self) -> int:
        return 1

    def sums(self, parts: Sequence[Cells]) -> Sums:
        return np.array([np.count_nonzero(parts[0])], np.int64)


class Histogram(_Reading, frozen=True, tag="histogram"):
    """The cells by their value. A bin reaches from its edge to the next. The last has no end.

    A cell leaves one bin at most and enters one at most.
    """

    edges: tuple[int, ...]
    signed: bool = False

    @property
    def squared_sensitivity(self) -> int:
        return 2

    @property
    def bins(self) -> int:
        return len(self.edges)

    @property
    def is_well_formed(self) -> bool:
        is_rising = all(low < high for low, high in pairwise((0, *self.edges, 2**31)))
        return super().is_well_formed and is_rising and bool(self.edges)

    def sums(self, parts: Sequence[Cells]) -> Sums:
        # Empty cells are placed too, or the memory that this takes would show how many there are.
        cells = (_signed(parts[0]) if self.signed else parts[0]).astype(np.int64)
        places = np.array(self.edges, np.int64).searchsorted(cells, side="right")
        cells.fill(0)
        return _tally(places, self.bins)


class CappedSum(_Reading, frozen=True, tag="capped_sum"):
    """The sum of the cells, each read as signed and held to between 0 and `cap`."""

    cap: int

    @property
    def squared_sensitivity(self) -> int:
        return self.cap**2

    @property
    def is_well_formed(self) -> bool:
        return super().is_well_formed and 0 < self.cap <= _MOST_CAP

    def sums(self, parts: Sequence[Cells]) -> Sums:
        held = _signed(parts[0]).astype(np.int64)
        np.clip(held, 0, self.cap, out=held)
        total = np.array([held.sum()])
        held.fill(0)
        return total


class Pattern(_Reading, frozen=True, tag="pattern"):
    """The places by which of several tables they occupy. A place is in one bin at most.

    Bin n - 1 has those whose occupied tables are the bits of n. With `leading`, it has those that
    occupy the first n tables and not the next.
    """

    leading: bool = False

    @property
    def squared_sensitivity(self) -> int:
        return 2

    @property
    def bins(self) -> int:
        return len(self.tables) if self.leading else (1 << len(self.tables)) - 1

    @property
    def is_well_formed(self) -> bool:
        return 1 <= len(self.tables) <= MOST_FUNNEL_STEPS

    def sums(self, parts: Sequence[Cells]) -> Sums:
        places = np.zeros(parts[0].size, np.intp)
        for before, cells in enumerate(parts):
            occupied = cells != 0
            places += occupied & (places == before) if self.leading else occupied * (1 << before)
            occupied.fill(False)
        return _tally(places, self.bins)


Reading = Occupied | Histogram | CappedSum | Pattern


def _signed(cells: Cells) -> NDArray[np.signedinteger]:
    return cells.view(f"<i{cells.itemsize}")


def _tally(places: NDArray[np.intp], bins: int) -> Sums:
    """How many of these are 1, 2 and so on. It wipes them."""
    counts = np.bincount(places, minlength=bins + 1)
    places.fill(0)
    counts[0] = 0
    return counts[1:]
