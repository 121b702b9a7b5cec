"""Where a partition's records pass a deadline, so that a few wrong clocks cannot move it.

Walk along the records: one step up for each that is past the deadline, one down for each that is
not, and never below zero. The partition passes where the walk last left zero before it reached
`SURE`. Any smaller run of early records is outvoted by those that follow it.
"""

from typing import NamedTuple

import numpy as np

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.windows.batch import Times

SURE = 1000
# A walk that has stayed above zero for this many rows is sure too.
_LONGEST_WALK = 20 * SURE


class Passing(NamedTuple):
    # The rows before this one count before the deadline.
    row: int
    # The earliest time past the deadline that the rows after it show. None if they show none.
    time_ms: int | None = None
    sure: bool = False


def votes_of(shown_ms: Times, offsets: Times) -> Times:
    """A record votes once, at its first row and with its earliest event. Other rows hold DAWN_MS.

    So no cut, and no checkpoint, falls among its rows, and it closes no window that it is in.
    """
    if (changes := offsets[1:] != offsets[:-1]).all():
        return shown_ms
    starts = np.flatnonzero(np.append(True, changes))
    earliest_ms = np.minimum.reduceat(np.where(shown_ms == DAWN_MS, NEVER_MS, shown_ms), starts)
    votes_ms = np.full(offsets.size, DAWN_MS)
    votes_ms[starts] = np.where(earliest_ms == NEVER_MS, DAWN_MS, earliest_ms)
    return votes_ms


def passing(votes_ms: Times, deadline_ms: int) -> Passing:
    first = 0
    while (past := votes_ms[first:] >= deadline_ms).any():
        first += int(past.argmax())
        ahead = votes_ms[first : first + _LONGEST_WALK]
        walk = np.cumsum(np.where(ahead >= deadline_ms, 1, -1) * (ahead > DAWN_MS))
        height = walk - np.minimum(np.minimum.accumulate(walk), 0)
        end = int((height >= SURE).argmax()) + 1 if height.max() >= SURE else ahead.size
        if (grounded := np.flatnonzero(height[:end] == 0)).size:
            first += int(grounded[-1]) + 1
            continue
        time_ms = int(ahead[:end][ahead[:end] >= deadline_ms].min())
        return Passing(first, time_ms, sure=bool(height[end - 1] >= SURE or end == _LONGEST_WALK))
    return Passing(votes_ms.size)
