"""Tells from the order of a file's rows that some of its times come from fast clocks.

Such records can be too many to pass for strays, as when some devices write local time. But in a
file that was written as its records came, they are scattered among the others, and lie well past
the time that its last rows have.
"""

import numpy as np

from panstream.clock import NEVER_MS, UNIT_MS
from panstream.windows.batch import Times

# It is not known how fast the clocks are, so it looks at tails of the file of several lengths. Each
# is a sample of so many rows, taken at one of these strides.
_TAIL_ROWS, _STRIDES = 256, tuple(4**power for power in range(12))
# A tail's first and last rows are a tenth of it, and at least so many.
_FEWEST_ROWS = 7
# In a tail that is in order, at least this share of the times lie between theirs.
_BETWEEN = 0.5
# The time just after its end has at most this share of its records.
_QUIET = 0.02
# No timezone is further ahead. Records that are may be the live ones, beside a replay.
_MOST_AHEAD_MS = 15 * UNIT_MS["h"]
_NO_TIMES: Times = np.empty(0, np.int64)


class RowOrder:
    def __init__(self) -> None:
        self._tails = dict.fromkeys(_STRIDES, _NO_TIMES)
        self._rows = 0

    def note(self, times_ms: Times) -> None:
        for stride, tail in self._tails.items():
            taken = times_ms[-self._rows % stride :: stride][-_TAIL_ROWS:]
            self._tails[stride] = np.append(tail, taken)[-_TAIL_ROWS:]
        self._rows += times_ms.size

    def ahead_from_ms(self, late_until_ms: int) -> int:
        """The first time that only a fast clock gives, or NEVER_MS if the order does not show.

        Records from before `late_until_ms` are late, so those ahead of them may be on time.
        """
        whole = next((t for t in self._tails.values() if t.size < _TAIL_ROWS), _NO_TIMES)
        limits_ms = (_ahead_from_ms(tail, whole) for tail in self._tails.values())
        return min((time_ms for time_ms in limits_ms if time_ms > late_until_ms), default=NEVER_MS)


def _ahead_from_ms(tail: Times, whole: Times) -> int:
    """Judges one tail. `whole` samples the whole file, in which a later part may come first."""
    rows = max(tail.size // 10, _FEWEST_ROWS)
    if tail.size < 2 * rows:
        return NEVER_MS
    first_ms, last_ms = (int(np.sort(part)[rows // 3]) for part in (tail[:rows], tail[-rows:]))
    margin_ms = (last_ms - first_ms) // 2
    limit_ms = last_ms + margin_ms
    is_ahead = tail >= limit_ms
    if not all(half.any() for half in np.array_split(is_ahead, 2)):
        return NEVER_MS
    is_in_order = np.mean((first_ms <= tail) & ~is_ahead) >= _BETWEEN
    is_apart = np.mean(is_ahead & (tail < limit_ms + margin_ms)) <= _QUIET
    is_near = np.median(tail[is_ahead]) < last_ms + _MOST_AHEAD_MS
    is_no_part = np.count_nonzero(whole >= limit_ms) <= 2 * is_ahead.mean() * whole.size
    return limit_ms if is_in_order and is_apart and is_near and is_no_part else NEVER_MS
