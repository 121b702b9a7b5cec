"""Tells whether two files of one run have the same records, or are the parts of one export.

Parts span the same time too. But only a copy has the very same times, each with as many records.
"""

from enum import Enum, auto

import numpy as np

from panstream.clock import NEVER_MS
from panstream.windows.batch import Batch, Times
from panstream.windows.completeness.strays import Bulk
from panstream.windows.completeness.traffic import QUARTER_MS
from panstream.windows.filters import Mask
from panstream.windows.window import Rows

# The sample has the earliest times of each quarter of an hour, up to so many.
_TIMES_OF_A_QUARTER = 8
# In a copy, this share of the smaller file's times are alike, and they have so many records.
_ALIKE_SHARE, _FEWEST_RECORDS = 0.75, 20


class Likeness(Enum):
    NONE = auto()
    COPY = auto()
    # The times are those of a copy, and the ids are not.
    UNCLEAR = auto()


class TimeSample(Bulk):
    """Some exact times, with their records and the sum of their ids' hashes. It is not stored."""

    def __init__(self) -> None:
        super().__init__(bin_ms=1)

    def note_rows(self, batch: Batch, rows: Rows) -> None:
        self.note(batch.times_ms[rows], [batch.hashes[rows].view(np.int64)])

    def likeness(self, other: "TimeSample") -> Likeness:
        ours, theirs = self._comparable(other), other._comparable(self)
        fewest = _ALIKE_SHARE * min(len(ours), len(theirs))
        ours, theirs = side_by_side(ours, theirs)
        alike = ours[:, 1] == theirs[:, 1]
        if alike.sum() < fewest or ours[alike, 1].sum() < _FEWEST_RECORDS:
            return Likeness.NONE
        return Likeness.COPY if (ours[alike, 2] == theirs[alike, 2]).any() else Likeness.UNCLEAR

    def _comparable(self, other: "TimeSample") -> Times:
        """Those of its times that the other sample would have too, if its file did."""
        times_ms, others_ms = self.bins[:, 0], other.bins[:, 0]
        quarters, theirs = times_ms // QUARTER_MS, others_ms // QUARTER_MS
        firsts, ends = theirs.searchsorted(quarters), theirs.searchsorted(quarters, side="right")
        lasts_ms = np.where(ends - firsts == _TIMES_OF_A_QUARTER, others_ms[ends - 1], NEVER_MS)
        is_comparable: Mask = (firsts < ends) & (times_ms >= others_ms[0]) & (times_ms <= lasts_ms)
        return self.bins[is_comparable]

    def _binned(self, rows: Times) -> Times:
        bins = super()._binned(rows)
        quarters = bins[:, 0] // QUARTER_MS
        return bins[np.arange(len(bins)) - quarters.searchsorted(quarters) < _TIMES_OF_A_QUARTER]


def side_by_side(ours: Times, theirs: Times) -> tuple[Times, Times]:
    """The bins that both have."""
    _, here, there = np.intersect1d(ours[:, 0], theirs[:, 0], True, return_indices=True)
    return ours[here], theirs[there]
