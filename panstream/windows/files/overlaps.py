"""Finds which of a file's events have been counted before, from the times of its records alone.

Files of different runs follow each other, so a new one that reaches back further than `grace` into
the time of earlier ones repeats it. The files of one run may be the parts of one export, which all
span the same time, but only a copy has the very same times, each with as many records.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.errors import PanstreamError
from panstream.windows.batch import Batch, Coded, Mask, Rows, Times
from panstream.windows.completeness.coverage import Coverage, KnownFile
from panstream.windows.completeness.holes import QUARTER_MS, QuarterCounts
from panstream.windows.completeness.strays import Bulk, RowOrder
from panstream.windows.times import Grain, Spans, holding, joined, shared

# The sample has the earliest times of each quarter of an hour, up to so many.
_TIMES_OF_A_QUARTER = 8
# In a copy, this share of the times are alike.
_ALIKE_SHARE = 0.9
# It takes so many alike times to tell, or so many records where times are dates or whole hours.
_FEWEST_TIMES, _FEWEST_RECORDS = 8, 20
# Records that reach back are strays if they are at most so many, or at most one in so many.
_FEW_STRAYS, _RECORDS_FOR_A_STRAY = 5, 20
# It takes this many records to tell that they are as dense as others.
_ENOUGH = 20
# What reaches back is set beside the earlier records in up to this many parts.
_MOST_PARTS = 20
# Old records that end this long before a file's new ones are a replay, or a slow clock's.
_APART_MS = UNIT_MS["d"]


class Likeness(Enum):
    PARTS = auto()
    COPIES = auto()
    # They have the same times, but other ids or fields.
    SAME_TIMES = auto()
    # One seems to have all of the other's records, and many more in the same time. It may as well
    # have other events of the same users, such as a page view for each sign-up.
    CONTAINED = auto()


_DOUBTS = {
    Likeness.SAME_TIMES: "have records at the very same times, but with other ids or fields",
    Likeness.CONTAINED: "seem to share records, of which one has many more in the same time",
}


class TimeSample(Bulk):
    """Some exact times, each with its records' number and the sum of their hashes. Not stored."""

    def __init__(self) -> None:
        super().__init__(bin_ms=1)

    def note_rows(self, batch: Batch, rows: Rows) -> None:
        hashes = batch.hashes[rows].view(np.int64)
        columns: list[Coded[Any]] = [*batch.fields.values(), *batch.quantities.values()]
        for column in columns:
            hashes += np.fromiter(map(hash, column.distinct), np.int64)[column.codes[rows]]
        self.note(batch.times_ms[rows], [hashes])

    def likeness(self, other: "TimeSample") -> Likeness:
        samples = self._comparable(other), other._comparable(self)
        ours, theirs = _side_by_side(*samples)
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


def _side_by_side(ours: Times, theirs: Times) -> tuple[Times, Times]:
    _, here, there = np.intersect1d(ours[:, 0], theirs[:, 0], True, return_indices=True)
    return ours[here], theirs[there]


class Reach(Enum):
    """How a file stands to the time that earlier runs have covered."""

    NEW = auto()
    # It has that time's events again.
    REPEATS = auto()
    # It has more than strays there, but far fewer than that time had, or in places far more. They
    # may be stragglers, or what an earlier export lacked.
    DOUBTFUL = auto()


class FileScan:
    """The times of one file's records, from a first reading that counts nothing."""

    def __init__(self, name: str, path: str, size_bytes: int | None, grain: Grain) -> None:
        self.name = name
        # What comes through a pipe has no size, and its path says nothing.
        self._path, self._size_bytes = ("", 0) if size_bytes is None else (path, size_bytes)
        self.times, self._order = Bulk(grain.length_ms), RowOrder()
        self._quarters, self._sample = Bulk(QUARTER_MS), TimeSample()

    def note(self, batch: Batch) -> None:
        rows = np.flatnonzero(batch.reasons == 0)
        times_ms = batch.times_ms[rows]
        self.times.note(times_ms)
        self._order.note(times_ms)
        self._sample.note_rows(batch, rows)

    def leave_out_fast_clocks(self, late_until_ms: int) -> None:
        """Makes the records of fast clocks cover no time, once all are noted. They still count."""
        self._quarters.add(self.times.bins)
        self.times = self.times.within(Span(MIN_MS, self._order.ahead_from_ms(late_until_ms)))

    def as_known(self, coverage: Coverage, new_from_ms: int) -> KnownFile:
        """The file and the time that it covers, where records from `new_from_ms` on are not late.

        It does not cover that of late records which stand apart, nor the silence after them.
        """
        if earlier := self.earlier_self(coverage):
            return earlier
        bulk, old = self.times.span, self.times.within(Span(MIN_MS, new_from_ms))
        span = Span(bulk.start_ms, end_of(self.times, new_from_ms))
        if old.records and old.span.end_ms < new_from_ms - _APART_MS < span.end_ms - _APART_MS:
            span = Span(self.times.within(Span(new_from_ms, NEVER_MS)).span.start_ms, span.end_ms)
        return KnownFile(self._path, self._size_bytes, bulk, span)

    def copied(self, scans: Sequence["FileScan"]) -> Spans:
        """The time in which another file of the run has its records again.

        Each quarter of an hour is left to the file that has most of it, or else to the first.
        """
        starts_ms: list[int] = []
        for place, other in enumerate(scans):
            if other is not self and self._repeats(other):
                ours, theirs = _side_by_side(self._quarters.bins, other._quarters.bins)
                yields = ours[:, 1] < theirs[:, 1] + (place < scans.index(self))
                starts_ms += ours[yields, 0].tolist()
        return joined(Span(start_ms, start_ms + QUARTER_MS) for start_ms in starts_ms)

    def _repeats(self, other: "FileScan") -> bool:
        """Whether the other file is a copy, by their times. Ids and fields can only stop the run.

        Otherwise one person's records could decide whether other people's count.
        """
        if not shared(self.times.span, other.times.span).longest_ms:
            return False
        if (likeness := self._sample.likeness(other._sample)) in _DOUBTS:
            raise PanstreamError(
                f"{self.name} and {other.name} {_DOUBTS[likeness]}, so it is unclear whether they "
                "overlap. Nothing was spent. Leave one out, or put them in a folder and name that, "
                "which counts all the events of both"
            )
        return likeness is Likeness.COPIES

    def earlier_self(self, coverage: Coverage) -> KnownFile | None:
        """The file as an earlier run counted it. One written anew differs in its times."""
        own = (self._size_bytes, self.times.span)
        same = (item for item in self._namesakes(coverage) if (item.size_bytes, item.bulk) == own)
        return next(same, None)

    def _namesakes(self, coverage: Coverage) -> list[KnownFile]:
        return [item for item in coverage.files.known if self._path and item.path == self._path]

    def reach(self, coverage: Coverage, covered: Spans, grace_ms: int) -> Reach:
        first_ms, end_ms = self.times.span
        for earlier in self._namesakes(coverage):
            is_longer = earlier.size_bytes < self._size_bytes and earlier.bulk.end_ms < end_ms
            if is_longer and earlier.bulk.start_ms == first_ms:
                return Reach.REPEATS  # it is a log that has been written on since
        limit_ms = coverage.files.span.end_ms - grace_ms - self.times.bin_ms
        starts_ms, counts = self.times.bins.T[:2]
        is_back = (starts_ms < limit_ms) & holding(covered, starts_ms)
        starts_ms, counts = starts_ms[is_back], counts[is_back]
        if (records := int(counts.sum())) <= _FEW_STRAYS:
            return Reach.NEW
        exceeds = _exceeding(starts_ms, counts, coverage.traffic)
        if any(exceeds):
            return Reach.NEW if all(exceeds) else Reach.DOUBTFUL
        # The middle half of them is set beside the records that their time has had.
        first, last = np.cumsum(counts).searchsorted([records / 4, 3 * records / 4])
        middle = Span(int(starts_ms[first]), int(starts_ms[last]) + self.times.bin_ms)
        own_records, had = int(counts[first : last + 1].sum()), coverage.traffic.records_in(middle)
        whole = Span(middle.start_ms // QUARTER_MS, -(-middle.end_ms // QUARTER_MS))
        as_dense = 2 * own_records >= had * middle.longest_ms / (whole.longest_ms * QUARTER_MS)
        is_many = records * _RECORDS_FOR_A_STRAY > self.times.records
        if as_dense and (is_many or records >= _ENOUGH):
            return Reach.REPEATS
        return Reach.DOUBTFUL if is_many else Reach.NEW


def end_of(times: Bulk, new_from_ms: int) -> int:
    """How far files go. Late records have no say in that, unless the others are only strays."""
    new = times.within(Span(new_from_ms, NEVER_MS))
    return (new if new.records * _RECORDS_FOR_A_STRAY > times.records else times).span.end_ms


def covered_by(coverage: Coverage) -> Spans:
    return joined(item.span for item in coverage.files.known)


def _exceeding(starts_ms: Times, counts: Times, traffic: QuarterCounts) -> list[bool]:
    """For each of some equal parts of these bins, whether it has far more than its time has had."""
    parts = min(max(int(counts.sum()) // (3 * _ENOUGH), 1), _MOST_PARTS)
    places = (np.cumsum(counts) - counts) * parts // counts.sum()
    exceeds = []
    for own in (np.flatnonzero(places == place) for place in np.unique(places)):
        had = traffic.records_in(Span(int(starts_ms[own[0]]), int(starts_ms[own[-1]]) + 1))
        exceeds.append(bool(counts[own].sum() > 1.5 * had + _ENOUGH))
    return exceeds
