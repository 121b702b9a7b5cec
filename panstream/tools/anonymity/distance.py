"""The earth mover's distance from each group's sensitive values to the whole table's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.tools.tables.column import Codes

Floats = NDArray[np.float64]


class Tally(NamedTuple):
    """How often each value occurs in each group, in the order of groups and then of values."""

    groups: Codes
    values: Codes
    counts: Codes
    # Where each group's entries begin.
    starts: NDArray[np.intp]

    @property
    def sizes(self) -> Codes:
        return np.add.reduceat(self.counts, self.starts)

    def spread(self, by_group: Codes) -> Codes:
        return np.repeat(by_group, np.diff(self.starts, append=self.groups.size))


def tally(groups: Codes, values: Codes) -> Tally:
    kinds = int(values.max()) + 1
    pairs, counts = np.unique(groups * kinds + values, return_counts=True)
    owners = pairs // kinds
    return Tally(owners, pairs % kinds, counts, np.flatnonzero(np.diff(owners, prepend=-1)))


def between_categories(groups: Codes, values: Codes) -> Floats:
    """Any two categories are 1 apart, which makes it the total variation distance."""
    found = tally(groups, values)
    overall = np.bincount(values) / values.size
    excess = found.counts / found.spread(found.sizes) - overall[found.values]
    return np.add.reduceat(np.maximum(excess, 0), found.starts)


def between_numbers(groups: Codes, numbers: Floats) -> Floats:
    """The area between two distribution functions, for all groups in O(rows log rows).

    A group's function is level from each of its values to the next. The table's rises, and so
    crosses that level once; the area on either side comes from the table's running integral.
    """
    points, ranks = np.unique(numbers, return_inverse=True)
    points = points - points[0]
    overall = np.cumsum(np.bincount(ranks)) / ranks.size
    integral = np.concatenate([[0], np.cumsum(overall[:-1] * np.diff(points))])

    found = tally(groups, ranks)
    running = np.cumsum(found.counts)
    before = (running - found.counts)[found.starts]
    level = (running - found.spread(before)) / found.spread(found.sizes)
    left, right = found.values, np.roll(found.values, -1)
    right[found.starts - 1] = points.size - 1
    crossing = np.clip(np.searchsorted(overall, level), left, right)

    def signed_area(start: Codes, end: Codes) -> Floats:
        area: Floats = integral[end] - integral[start] - level * (points[end] - points[start])
        return area

    areas = signed_area(crossing, right) - signed_area(left, crossing)
    distances: Floats = integral[left[found.starts]] + np.add.reduceat(areas, found.starts)
    return distances
