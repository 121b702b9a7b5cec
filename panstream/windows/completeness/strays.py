"""Tells where the bulk of the records begins and ends, so that a few wrong clocks do not.

The records at either end are *strays* if they are spread far more thinly than the middle half, and
the traffic then steps up. Traffic that merely grows has no such step, and a night has its like on
the next day.
"""

from collections.abc import Iterable

import numpy as np

from panstream.clock import NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.windows.batch import Times

# Strays come at less than one of these shares of the usual rate. They are tried in turn.
_THIN_SHARES = (0.1, 0.01, 0.001)
# Nothing is left out unless the usual rate would have brought this many records in that time.
_FEWEST_EXPECTED = 20
# Records that fill less than this share of their time come in bursts, as dates without an hour do.
# What lies within one of their own pauses of them is no stray. A lone burst is given a day.
_BURSTY_SHARE, _LONGEST_PAUSE_MS = 0.05, 8 * UNIT_MS["d"]
# At a step, so many records come at least this many times as fast as those just before.
_STEP_RECORDS, _STEP_FACTOR = 200, 4
# So much of the time after a step is compared with the next day's.
_MORNING_MS = 2 * UNIT_MS["h"]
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


class Bulk:
    """Counts records by their time, in bins of one length, and adds up any further values."""

    def __init__(self, bin_ms: int) -> None:
        self.bin_ms = bin_ms
        self.records = 0
        # Each has a row for each bin: its start, its records, and the sums of their values.
        self._parts: list[Times] = []
        self._span: Span | None = None

    def note(self, times_ms: Times, values: Iterable[Times] = ()) -> None:
        self.add(np.column_stack([times_ms, np.ones_like(times_ms), *values]))

    def add(self, rows: Times) -> None:
        """Takes rows like those of `bins`, which may be of a shorter length."""
        if not len(rows):
            return
        self.records += int(rows[:, 1].sum())
        self._parts.append(self._binned(rows))
        self._span = None
        if sum(map(len, self._parts[1:])) > len(self._parts[0]):
            self._parts = [self.bins]

    def within(self, span: Span) -> "Bulk":
        part = Bulk(self.bin_ms)
        if self.records:
            part.add(self.bins[slice(*self.bins[:, 0].searchsorted(span))])
        return part

    @property
    def bins(self) -> Times:
        """A row for each bin, in order of time. There must have been a record."""
        if self._parts[1:]:
            self._parts = [self._binned(np.concatenate(self._parts))]
        return self._parts[0]

    @property
    def span(self) -> Span:
        """The time from the first bin that holds more than strays, to the end of the last."""
        if self._span is None:
            starts_ms, counts = self.bins.T[:2]
            first_ms = _first_ms(starts_ms, counts, self.bin_ms)
            last_ms = -_first_ms(-starts_ms[::-1], counts[::-1], self.bin_ms)
            self._span = Span(first_ms, max(first_ms, last_ms) + self.bin_ms)
        return self._span

    def _binned(self, rows: Times) -> Times:
        numbers = rows[:, 0] // self.bin_ms
        order = np.argsort(numbers, kind="stable")
        numbers = numbers[order]
        firsts = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1]))
        sums: Times = np.add.reduceat(rows[order], firsts)
        sums[:, 0] = numbers[firsts] * self.bin_ms
        return sums


def _first_ms(times_ms: Times, counts: Times, bin_ms: int) -> int:
    before = np.cumsum(counts) - counts
    total = before[-1] + counts[-1]
    low, high = before.searchsorted([total // 4, 3 * total // 4], side="right") - 1
    middle_ms = times_ms[high] - times_ms[low] + bin_ms
    rate, pause_ms = counts[low : high + 1].sum() / middle_ms, 0
    if low == high:
        pause_ms = UNIT_MS["d"]
    elif (high - low + 1) * bin_ms < _BURSTY_SHARE * middle_ms:
        pause_ms = min(np.diff(times_ms[low : high + 1]).max(), _LONGEST_PAUSE_MS)
    expected = rate * (times_ms[: low + 1] - times_ms[0])
    for share in _THIN_SHARES:
        edge = int(np.argmax(share * expected - before[: low + 1]))
        if expected[edge] < _FEWEST_EXPECTED or times_ms[edge] - times_ms[0] <= pause_ms:
            break
        last = min(int(before.searchsorted(before[edge] + _STEP_RECORDS)), before.size) - 1
        reach_ms = times_ms[last] - times_ms[edge] + bin_ms
        earlier = before[edge] - before[times_ms.searchsorted(times_ms[edge] - reach_ms)]
        is_step = counts[edge : last + 1].sum() >= _STEP_FACTOR * earlier
        if is_step and not _is_night(times_ms, before, edge):
            return int(times_ms[edge])
    return int(times_ms[0])


def _is_night(times_ms: Times, before: Times, edge: int) -> bool:
    """Whether the next day, too, is quiet in the hours before this bin and busy after it."""
    edges_ms = np.array([times_ms[0], times_ms[edge], times_ms[edge] + _MORNING_MS])
    later_ms = edges_ms + UNIT_MS["d"]
    if times_ms[edge] > later_ms[0] or times_ms[-1] < later_ms[-1]:
        return False
    (night, morning), (next_night, next_morning) = (
        np.diff(before[times_ms.searchsorted(own_ms)]) for own_ms in (edges_ms, later_ms)
    )
    return bool(next_night <= _STEP_FACTOR * night and morning <= _STEP_FACTOR * next_morning)


class RowOrder:
    """Tells from the order of a file's rows that some of its times come from fast clocks.

    Such records can be too many to pass for strays, as when some devices write local time. But in a
    file that was written as its records came, they are scattered among the others, and lie well
    past the time that its last rows have.
    """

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
