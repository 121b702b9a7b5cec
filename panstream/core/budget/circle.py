"""The circle on which every id has one point for good, and the arcs of it that tables hold.

Arcs are laid along a line that goes round the circle as often as needed. `folded` wraps them on.
"""

import bisect
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from panstream.core.placement import Words, hashed_slots

POINTS = 2**32
MOST_LAPS = 64

# From the first point up to, but without, the second.
Arc = tuple[int, int]
Arcs = tuple[Arc, ...]
Loads = NDArray[np.int64]

WHOLE: Arcs = ((0, POINTS),)


def points(coarse_hashes: Words, salt: int) -> Words:
    return hashed_slots(coarse_hashes, salt, POINTS)


def folded(arcs: Iterable[Arc]) -> Arcs:
    """The pieces on the circle itself. They overlap where the arcs hold a point on several laps."""
    return tuple(
        (max(first - lap, 0), min(end - lap, POINTS))
        for first, end in arcs
        for lap in range(first - first % POINTS, end, POINTS)
    )


def union(arcs: Iterable[Arc]) -> Arcs:
    """The same points, as the fewest arcs, in order."""
    joined: list[Arc] = []
    for first, end in sorted(arcs):
        if joined and first <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        elif first < end:
            joined.append((first, end))
    return tuple(joined)


def without(arcs: Iterable[Arc], others: Arcs) -> Arcs:
    kept, others = [], union(others)
    for first, end in arcs:
        place = max(bisect.bisect(others, (first, first)) - 1, 0)
        while place < len(others) and others[place][0] < end:
            low, high = others[place]
            kept.append((first, low))
            first, place = max(first, high), place + 1
        kept.append((first, end))
    return union(arc for arc in kept if arc[0] < arc[1])


def length(arcs: Iterable[Arc]) -> int:
    return sum(end - first for first, end in arcs)


def inside(arcs: Arcs, found: Words) -> NDArray[np.bool_]:
    """Which of these points the arcs hold, on any lap."""
    mask = np.zeros(found.size, bool)
    for first, end in _held(arcs):
        mask |= (found >= first) & (found < end)
    return mask


@functools.lru_cache(4096)
def _held(arcs: Arcs) -> Arcs:
    """The points that these arcs hold. Arcs are public, so the cache gives nothing away."""
    return union(folded(arcs))


def loads(arcs_of: Sequence[Arcs], weights: Loads, within: Arcs) -> tuple[list[Arc], Loads]:
    """Cuts `within` where any arc begins or ends, and adds up the weights that lie on each piece.

    `weights` has a row for each entry of `arcs_of`, and the result has one for each piece.
    """
    rows = [(row, *arc) for row, arcs in enumerate(arcs_of) for arc in arcs]
    owners, firsts, ends = np.array(rows, np.int64).reshape(-1, 3).T
    bounds = np.array(union(within), np.int64).ravel()
    edges = np.unique(np.concatenate([firsts, ends, bounds]))
    steps = np.zeros((edges.size, weights.shape[1]), np.int64)
    np.add.at(steps, np.searchsorted(edges, firsts), weights[owners])
    np.subtract.at(steps, np.searchsorted(edges, ends), weights[owners])
    (kept,) = np.nonzero(np.searchsorted(bounds, edges, side="right") % 2)
    pieces = list(zip(edges[kept].tolist(), edges[kept + 1].tolist(), strict=True))
    return pieces, steps.cumsum(axis=0)[kept]
