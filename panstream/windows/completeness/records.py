"""Counts, for each window, the records that were in time and those that went uncounted.

Where each person has one record, a count of records is a count of users. So a count is exact only
in memory and while its window is open. After that, and in every checkpoint, it is rounded.
"""

import bisect
import heapq
import math
import zlib
from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np

from panstream.clock import MIN_MS
from panstream.config.calendar import stretch_from
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.names import Role, role_of
from panstream.windows.batch import Times

Kind = Literal["uncounted", "anonymous"]

# A window is marked on the pages once this share of its own records was late.
MARKED_SHARE = 0.01
# For each query, so many of the closed windows are remembered, and of the marked ones.
_MOST_WINDOWS, _MOST_MARKED = 40, 400
# Records that were in time are counted in steps of at least this many, and never as fewer.
_LEAST_STEP = 10
# The significant bits that rounding leaves. A share is then within 8% of itself.
_IN_TIME_BITS, _OTHER_BITS = 4, 6
# A rise in records with no user is clear if it takes this part of the others, and is no chance.
_CLEAR_RISE, _CLEAR_ERRORS = 0.1, 5


class RecordCounts(msgspec.Struct, array_like=True):
    in_time: int = 0
    # Its own records that came after it had closed.
    late: int = 0
    # Its records that were rejected, and those that came during it too late for their own window.
    uncounted: int = 0
    # Tombstones, and records with no user.
    anonymous: int = 0

    @property
    def late_share(self) -> float:
        return self.late / max(self.in_time + self.late, 1)

    @property
    def anonymous_share(self) -> float:
        return self.anonymous / max(self.in_time + self.anonymous, 1)

    def __add__(self, other: "RecordCounts") -> "RecordCounts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return RecordCounts(*map(sum, pairs))

    def rounded(self, dither: float = 0.5) -> "RecordCounts":
        """Rounds each count, upwards if its remainder and `dither` make a whole step."""
        in_time = _rounded(max(self.in_time, _LEAST_STEP), _IN_TIME_BITS, dither, _LEAST_STEP)
        others = (self.late, self.uncounted, self.anonymous)
        return RecordCounts(in_time, *(_rounded(count, _OTHER_BITS, dither) for count in others))


def _rounded(count: int, bits: int, dither: float, least_step: int = 1) -> int:
    step = least_step << max((count // least_step).bit_length() - bits, 0)
    return (count + int(step * dither)) // step * step


class WindowRecords(msgspec.Struct):
    # By query, and by the start of a window's stretch.
    windows: dict[str, dict[int, RecordCounts]] = {}

    def of(self, query: str, start_ms: int) -> RecordCounts:
        """The counts to add to. Those of lost users are not kept."""
        if role_of(query) is not Role.MAIN:
            return RecordCounts()
        return self.windows.setdefault(query, {}).setdefault(start_ms, RecordCounts())

    def charge(
        self, queries: Iterable[QueryConfig], kind: Kind, times_ms: Times, each: int = 1
    ) -> None:
        """Charges `each` records to the window of every time here but MIN_MS."""
        times_ms = np.sort(times_ms[times_ms > MIN_MS])
        for query in queries:
            first = 0 if query.role is Role.MAIN else times_ms.size
            while first < times_ms.size and (stretch := stretch_from(query, int(times_ms[first]))):
                first, end = times_ms.searchsorted(stretch).tolist()
                if first < end:
                    own = self.of(query.name, stretch.start_ms)
                    setattr(own, kind, getattr(own, kind) + each * (end - first))
                first = end

    def count_late(self, query: str, start_ms: int, records: int) -> None:
        """Counts late records, unless the window is too old for their share to be known."""
        if start_ms >= min(self.windows.get(query, ()), default=start_ms + 1):
            self.of(query, start_ms).late += records

    def had_late(self, query: str, start_ms: int) -> bool:
        return self.windows.get(query, {}).get(start_ms, RecordCounts()).late > 0

    def uncounted_odds(self, query: str, span: Span) -> float:
        """How many records went uncounted in the stretches of this time, for each one in time."""
        known = self.windows.get(query, {})
        starts = sorted(known)
        first, end = (bisect.bisect_left(starts, time_ms) for time_ms in span)
        own = sum((known[start_ms] for start_ms in starts[first:end]), RecordCounts())
        # A first window has none before it, but in files it may have some after.
        near = starts[max(first - _MOST_WINDOWS, 0) : first] or starts[end : end + _MOST_WINDOWS]
        beyond = _anonymous_beyond(own, (known[start_ms] for start_ms in near))
        # In steps, since a shard passes this on, and it would give away a small count.
        in_time = max(round(own.in_time / _LEAST_STEP), 1) * _LEAST_STEP
        return (own.uncounted + beyond) / in_time

    def close(self, query: str, start_ms: int) -> None:
        """Rounds a window's counts, so that an empty one looks like one with a few records."""
        rounded = self.of(query, start_ms).rounded()
        if (known := self.windows.get(query)) is None:
            return
        known[start_ms] = rounded
        for older_ms in sorted(at for at in known if at < start_ms)[:-_MOST_WINDOWS]:
            if known[older_ms].late_share <= MARKED_SHARE or len(known) > _MOST_MARKED:
                del known[older_ms]

    def rounded(self, watermark_ms: int) -> "WindowRecords":
        """A copy for a checkpoint, dithered so that small additions between restarts survive."""
        dither = zlib.crc32(str(watermark_ms).encode()) / 2**32
        windows = {
            query: {start_ms: records.rounded(dither) for start_ms, records in known.items()}
            for query, known in self.windows.items()
        }
        return WindowRecords(windows)


def _anonymous_beyond(own: RecordCounts, earlier: Iterable[RecordCounts]) -> float:
    """The records with no user beyond their usual share, if that has clearly risen.

    Usual is the second highest share of the earlier windows, since it varies by nature, as at
    weekends. The windows just before are left out for as long as they share the rise.
    """
    shares = [item.anonymous_share for item in earlier if item.in_time > _LEAST_STEP]
    if not (own.anonymous and shares):
        return 0
    halfway = (min(shares) + own.anonymous_share) / 2
    while shares[1:] and shares[-1] > halfway:
        shares.pop()
    usual, total = min(heapq.nlargest(2, shares)), own.in_time + own.anonymous
    beyond = own.anonymous - usual * total
    by_chance = _CLEAR_ERRORS * math.sqrt(total * usual * (1 - usual) + 1)
    return beyond if beyond > max(_CLEAR_RISE * (1 - usual) * total, by_chance) else 0


def marked(shards: Iterable[WindowRecords]) -> dict[tuple[str, int], float]:
    """The late share of each marked window. It copies, since the shards may be counting."""
    sums: dict[tuple[str, int], RecordCounts] = {}
    for shard in shards:
        for query, known in shard.windows.copy().items():
            for start_ms, records in known.copy().items():
                sums[query, start_ms] = sums.get((query, start_ms), RecordCounts()) + records
    return {key: item.late_share for key, item in sums.items() if item.late_share > MARKED_SHARE}
