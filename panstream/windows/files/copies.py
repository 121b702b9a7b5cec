"""Tells whether two files of one run have the same records, or are the parts of one export.

Parts span the same time too. But only a copy has the very same times, each with as many records.
"""

from enum import Enum, auto

import numpy as np

from panstream.clock import NEVER_MS
from panstream.windows.batch import Batch, Mask, Rows, Times
from panstream.windows.completeness.holes import QUARTER_MS
from panstream.windows.completeness.strays import Bulk

# The sample has the earliest times of each quarter of an hour, up to so many.
_TIMES_OF_A_QUARTER = 8
# In a copy, this share of the times are alike.
_ALIKE_SHARE = 0.9
# It takes so many alike times to tell, or so many records where times are dates or whole hours.
_FEWEST_TIMES, _FEWEST_RECORDS = 8, 20


class Likeness(Enum):
    PARTS = auto()
    COPIES = auto()
    # They have the same times, but other ids or fields.
    SAME_TIMES = auto()
    # One seems to have all of the other's records, and many more in the same time. It may as well
    # have other events of the same users, such as a page view for each sign-up.
    CONTAINED = auto()


class TimeSample(Bulk):
    """Some exact times, each with its records' number and the sum of their hashes. Not stored."""

    def __init__(self) -> None:
        super().__init__(bin_ms=1)

    def note_rows(self, batch: Batch, rows: Rows) -> None:
        hashes = batch.hashes[rows].view(np.int64)
        for column in batch.fields.values():
            hashes += np.fromiter(map(hash, column.distinct), np.int64)[column.codes[rows]]
        self.note(batch.times_ms[rows], [hashes])

    def likeness(self, other: "TimeSample") -> Likeness:
        samples = self._comparable(other), other._comparable(self)
        ours, theirs = side_by_side(*samples)
        is_alike = ours[:, 1] == theirs[:, 1]
        ours, theirs = ours[is_alike], theirs[is_alike]
        is_coarse = not any((item.bins[:, 0] % QUARTER_MS).any() for item in (self, other))
        is_told = ours[:, 1].sum() >= _FEWEST_RECORDS if is_coarse else len(ours) >= _FEWEST_TIMES
        if not is_told or len(ours) < _ALIKE_SHARE * min(map(len, samples)):
            return Likeness.PARTS
        is_same = np.mean(ours[:, 2] == theirs[:, 2]) > 0.5
        # A quarter that one of them lacks may be a hole, which the other fills.
        most = max(np.isin(_quarters(item), _quarters(ours)).sum() for item in samples)
        if len(ours) >= _ALIKE_SHARE * most:
            return Likeness.COPIES if is_same else Likeness.SAME_TIMES
        return Likeness.CONTAINED if is_same else Likeness.PARTS

    def _comparable(self, other: "TimeSample") -> Times:
        """Those of its times that the other sample would have too, if its file did."""
        times_ms, others_ms = self.bins[:, 0], other.bins[:, 0]
        quarters, theirs = _quarters(self.bins), _quarters(other.bins)
        firsts, ends = theirs.searchsorted(quarters), theirs.searchsorted(quarters, side="right")
        lasts_ms = np.where(ends - firsts == _TIMES_OF_A_QUARTER, others_ms[ends - 1], NEVER_MS)
        is_shared: Mask = (times_ms >= others_ms[0]) & (times_ms <= others_ms[-1])
        return self.bins[is_shared & (times_ms <= lasts_ms)]

    def _binned(self, rows: Times) -> Times:
        bins = super()._binned(rows)
        quarters = _quarters(bins)
        return bins[np.arange(len(bins)) - quarters.searchsorted(quarters) < _TIMES_OF_A_QUARTER]


def _quarters(bins: Times) -> Times:
    return bins[:, 0] // QUARTER_MS


def side_by_side(ours: Times, theirs: Times) -> tuple[Times, Times]:
    _, here, there = np.intersect1d(ours[:, 0], theirs[:, 0], True, return_indices=True)
    return ours[here], theirs[there]
