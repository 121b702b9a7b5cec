"""Keeps roughly how many records fell in each quarter of an hour, which shows holes in the data."""

from collections.abc import Iterable, Mapping

import numpy as np

from panstream.clock import NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.windows.batch import Times

QUARTER_MS = 15 * UNIT_MS["m"]
# A rounded count is a multiple of this, with so many significant bits.
_STEP, _BITS = 10, 3


class Traffic:
    """Quarters are numbered from 1970. Counts are exact only in memory, until a window closes."""

    def __init__(self, rounded: Mapping[int, int] | None = None) -> None:
        self._counts = dict(rounded or {})
        self._exact: set[int] = set()
        # It rises whenever records are noted.
        self.edits = 0

    @property
    def from_ms(self) -> int:
        """The start of the first quarter that is known to have had records."""
        return min(self._counts) * QUARTER_MS if self._counts else NEVER_MS

    def note(self, times_ms: Times, counts: Times | None = None) -> None:
        """There is one record at each time, unless `counts` says otherwise."""
        if not times_ms.size:
            return
        first, last = int(times_ms.min()) // QUARTER_MS, int(times_ms.max()) // QUARTER_MS
        if first == last and counts is None:
            found, sums = [first], [times_ms.size]
        elif last - first < times_ms.size:
            dense = np.bincount(times_ms // QUARTER_MS - first, counts)
            found, sums = (first + np.flatnonzero(dense)).tolist(), dense[dense > 0].tolist()
        else:
            quarters, places = np.unique(times_ms // QUARTER_MS, return_inverse=True)
            found, sums = quarters.tolist(), np.bincount(places, counts).tolist()
        for quarter, records in zip(found, sums, strict=True):
            self._counts[quarter] = self._counts.get(quarter, 0) + int(records)
        self._exact.update(found)
        self.edits += 1

    def counts(self, quarters: range) -> Times:
        return np.array([self._counts.get(quarter, 0) for quarter in quarters], np.int64)

    def records_in(self, span: Span) -> int:
        """Those of every quarter that the span touches."""
        first, end = span.start_ms // QUARTER_MS, -(-span.end_ms // QUARTER_MS)
        return sum(records for quarter, records in self._counts.items() if first <= quarter < end)

    def around(self, span: Span) -> Span:
        """The span, widened to the nearest quarter on either side that had records."""
        first, last = span.start_ms // QUARTER_MS, (span.end_ms - 1) // QUARTER_MS
        if first not in self._counts:
            first = max((quarter for quarter in self._counts if quarter < first), default=first)
        if last not in self._counts:
            last = min((quarter for quarter in self._counts if quarter > last), default=last)
        return Span(first * QUARTER_MS, (last + 1) * QUARTER_MS)

    def round_off(self, until_ms: int) -> None:
        """Rounds the quarters that have ended. What is left over waits for the next time."""
        current = until_ms // QUARTER_MS
        if not (past := sorted(quarter for quarter in self._exact if quarter < current)):
            return
        left = sum(self._counts[quarter] for quarter in past) % _STEP
        self._counts = _rounded(self._counts, past, 0)
        self._exact.difference_update(past)
        if left:
            self.note(np.array([past[-1] * QUARTER_MS]), np.array([left]))

    def forget(self, before_ms: int) -> None:
        first = before_ms // QUARTER_MS
        if min(self._counts, default=first) < first:
            self._counts = {at: records for at, records in self._counts.items() if at >= first}
            self._exact &= self._counts.keys()

    def rounded(self) -> dict[int, int]:
        """For a checkpoint."""
        return _rounded(self._counts, sorted(self._exact), _STEP // 2)


def _rounded(counts: Mapping[int, int], quarters: Iterable[int], carried: int) -> dict[int, int]:
    """It rounds a running total, so that thin traffic is not rounded away."""
    result = dict(counts)
    for quarter in quarters:
        steps, carried = divmod(result.pop(quarter) + carried, _STEP)
        unit = 1 << max(steps.bit_length() - _BITS, 0)
        if steps:
            result[quarter] = (steps + unit // 2) // unit * unit * _STEP
    return result
