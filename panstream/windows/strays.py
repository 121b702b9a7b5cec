"""Tells where the bulk of the records begins and ends, so that a few wrong clocks do not."""

import numpy as np

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.values import Span
from panstream.windows.batch import Times

# At either end, one record in this many may be a stray, up to a limit.
_RECORDS_FOR_A_STRAY, _MOST_STRAYS = 20, 100


class Bulk:
    """Keeps the earliest and the latest few times that it is shown."""

    def __init__(self) -> None:
        self._records = 0
        self._earliest_ms = self._latest_ms = np.zeros(0, np.int64)

    def note(self, times_ms: Times) -> None:
        self._records += times_ms.size
        self._earliest_ms = _least(self._earliest_ms, times_ms)
        self._latest_ms = -_least(-self._latest_ms, -times_ms)

    @property
    def span(self) -> Span:
        if not self._records:
            return Span(DAWN_MS, NEVER_MS)
        strays = min(self._records // _RECORDS_FOR_A_STRAY, _MOST_STRAYS)
        return Span(int(self._earliest_ms[strays]), int(self._latest_ms[strays]) + 1)


def _least(known: Times, more: Times) -> Times:
    """In order, as many as there can be strays, and one more."""
    if known.size > _MOST_STRAYS:
        more = more[more < known[-1]]
    both = np.concatenate([known, more])
    if both.size > _MOST_STRAYS:
        both = np.partition(both, _MOST_STRAYS)[: _MOST_STRAYS + 1]
    return np.sort(both)
