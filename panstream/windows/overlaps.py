"""Finds which of a file's events have been counted before, from the times of its records alone.

Files of different runs follow each other, so a new one that reaches back further than `grace` into
the time of earlier ones repeats it. The files of one run may be the parts of one export, which all
span the same time. One of those repeats another only where their records have the very same times.
"""

from enum import Enum, auto

import numpy as np

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.errors import PanstreamError
from panstream.windows.batch import Batch, Times
from panstream.windows.coverage import Coverage, KnownFile
from panstream.windows.grain import Grain
from panstream.windows.spans import Spans, holding, joined, shared
from panstream.windows.strays import Bulk
from panstream.windows.traffic import QUARTER_MS

# Records that reach back are strays if they are at most so many, or at most one in so many.
_FEW_STRAYS, _RECORDS_FOR_A_STRAY = 5, 20
# It takes this many records to tell that they are as dense as others, or have the same times.
_ENOUGH = 20
# Old records that end this long before a file's new ones are a replay, or a slow clock's.
_APART_MS = UNIT_MS["d"]


class Reach(Enum):
    """How a file stands to the time that earlier runs have covered."""

    NEW = auto()
    # It has that time's events again.
    REPEATS = auto()
    # It has more than strays there, but far fewer than that time had. They may be stragglers.
    DOUBTFUL = auto()


class Survey:
    """The times of one file's records, from a first reading that counts nothing."""

    def __init__(self, name: str, path: str, size_bytes: int | None, grain: Grain) -> None:
        """What comes through a pipe has no size, and its path says nothing."""
        self.name = name
        self._path, self._size_bytes = ("", 0) if size_bytes is None else (path, size_bytes)
        self.times = Bulk(grain.length_ms)
        # With the sums of the records' times, and of their ids' hashes. These are never stored.
        self._quarters = Bulk(QUARTER_MS)

    def note(self, batch: Batch) -> None:
        rows = np.flatnonzero(batch.reasons == 0)
        times_ms = batch.times_ms[rows]
        self.times.note(times_ms)
        self._quarters.note(times_ms, [times_ms, batch.hashes[rows].view(np.int64)])

    def as_known(self, coverage: Coverage, new_from_ms: int) -> KnownFile:
        """With the time that it covers, where records from `new_from_ms` on are not late.

        It does not cover that of late records which stand apart, nor the silence after them.
        """
        if earlier := self._earlier_self(coverage):
            return earlier
        bulk, old = self.times.span, self.times.within(Span(DAWN_MS, new_from_ms))
        span = Span(bulk.start_ms, end_of(self.times, new_from_ms))
        if old.records and old.span.end_ms < new_from_ms - _APART_MS < span.end_ms - _APART_MS:
            span = Span(self.times.within(Span(new_from_ms, NEVER_MS)).span.start_ms, span.end_ms)
        return KnownFile(self._path, self._size_bytes, bulk, span)

    def copied_from(self, other: "Survey") -> Span | None:
        """The time of another file of the run, if this one has its records again.

        Where the times are the same and the ids are not, the run stops. It cannot go by the ids,
        since one person's records would then decide what those of others mean.
        """
        both = shared(self.times.span, other.times.span)
        if not both.longest_ms:
            return None
        ours, theirs = self._quarters.bins, other._quarters.bins
        if np.array_equal(ours[:, :3], theirs[:, :3]) and self.times.records >= _ENOUGH:
            copied, same_ids = Span(DAWN_MS, NEVER_MS), ours[:, 3] == theirs[:, 3]
        else:
            ours, theirs = _within(ours, both), _within(theirs, both)
            _, here, there = np.intersect1d(ours[:, 0], theirs[:, 0], True, return_indices=True)
            alike = (ours[here, :3] == theirs[there, :3]).all(axis=1)
            is_most = 2 * alike.sum() > max(len(ours), len(theirs), 2)
            if not is_most or ours[here[alike], 1].sum() < _ENOUGH:
                return None
            copied, same_ids = other.times.span, ours[here[alike], 3] == theirs[there[alike], 3]
        if not same_ids.any():
            raise PanstreamError(
                f"{other.name} and {self.name} have records at the very same times, but with other "
                "ids, so it is unclear whether they overlap. Nothing was spent. Leave one out, or "
                "put them in a folder and name that, which counts all the events of both"
            )
        return copied

    def is_known(self, coverage: Coverage) -> bool:
        """A file that is written anew under one name and size is told apart by its times."""
        return self._earlier_self(coverage) is not None

    def _earlier_self(self, coverage: Coverage) -> KnownFile | None:
        own = (self._size_bytes, self.times.span)
        same = (item for item in self._namesakes(coverage) if (item.size_bytes, item.bulk) == own)
        return next(same, None)

    def _namesakes(self, coverage: Coverage) -> list[KnownFile]:
        return [item for item in coverage.files.known if self._path and item.path == self._path]

    def _has_grown(self, earlier: KnownFile) -> bool:
        """Whether it is a log that has been written on since."""
        first_ms, end_ms = self.times.span
        is_longer = earlier.size_bytes < self._size_bytes and earlier.bulk.end_ms < end_ms
        return is_longer and earlier.bulk.start_ms == first_ms

    def reach(self, coverage: Coverage, covered: Spans, grace_ms: int) -> Reach:
        if any(map(self._has_grown, self._namesakes(coverage))):
            return Reach.REPEATS
        limit_ms = coverage.files.span.end_ms - grace_ms - self.times.bin_ms
        starts_ms, counts = self.times.bins.T[:2]
        is_back = (starts_ms < limit_ms) & holding(covered, starts_ms)
        starts_ms, counts = starts_ms[is_back], counts[is_back]
        if (records := int(counts.sum())) <= _FEW_STRAYS:
            return Reach.NEW
        # The middle half of them is set beside the records that their time has had.
        first, last = np.cumsum(counts).searchsorted([records / 4, 3 * records / 4])
        middle = Span(int(starts_ms[first]), int(starts_ms[last]) + self.times.bin_ms)
        own_records, had = int(counts[first : last + 1].sum()), coverage.traffic.records_in(middle)
        if own_records > 1.5 * had + _ENOUGH:
            return Reach.NEW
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
    """The time of the files that earlier runs have counted."""
    return joined(item.span for item in coverage.files.known)


def _within(quarters: Times, span: Span) -> Times:
    """Those that lie wholly in the span."""
    first, end = quarters[:, 0].searchsorted([span.start_ms, span.end_ms - QUARTER_MS + 1])
    return quarters[first:end]
