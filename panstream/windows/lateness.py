"""Roughly what share of each window's records came too late for it.

Where each person has one record, a count of records is a count of users. So a count is exact only
in memory and while its window is open. After that, and in every checkpoint, it is rounded.
"""

from collections.abc import Iterable

import msgspec

from panstream.config.query import LOST

# A window is marked once this share of its records was late.
MARKED_SHARE = 0.01
# For each query, so many of the latest windows are remembered, and of the marked ones.
_MOST_WINDOWS, _MOST_MARKED = 40, 400
# Records that were in time are counted in steps of at least this many, and never as fewer.
_LEAST_STEP = 10
# The significant bits that rounding leaves. The share is then within 8% of itself.
_IN_TIME_BITS, _LATE_BITS = 4, 6


class Records(msgspec.Struct, array_like=True):
    in_time: int = 0
    late: int = 0

    @property
    def late_share(self) -> float:
        return self.late / max(self.in_time + self.late, 1)

    def rounded(self) -> "Records":
        in_time = _rounded(max(self.in_time, _LEAST_STEP), _IN_TIME_BITS, _LEAST_STEP)
        return Records(in_time, _rounded(self.late, _LATE_BITS))


def _rounded(count: int, bits: int, least_step: int = 1) -> int:
    step = least_step << max((count // least_step).bit_length() - bits, 0)
    return (count + step // 2) // step * step


class Lateness(msgspec.Struct):
    # By query, and by the window's start.
    windows: dict[str, dict[int, Records]] = {}

    def count(self, query: str, start_ms: int, records: int, *, late: bool) -> None:
        if query.endswith(LOST):
            return
        known = self.windows.setdefault(query, {})
        if start_ms not in known:
            for older_ms in sorted(known)[:-_MOST_WINDOWS]:
                if known[older_ms].late_share <= MARKED_SHARE or len(known) > _MOST_MARKED:
                    del known[older_ms]
            if late and start_ms < min(known, default=start_ms + 1):
                return  # how many of its records were in time is not known
            known[start_ms] = Records()
        known[start_ms].late += records * late
        known[start_ms].in_time += records * (not late)

    def has_late(self, query: str, start_ms: int) -> bool:
        return bool(self.windows.get(query, {}).get(start_ms, Records()).late)

    def close(self, query: str, start_ms: int) -> None:
        """An empty window then looks like one with a few records."""
        self.count(query, start_ms, 0, late=False)
        if known := self.windows.get(query):
            known[start_ms] = known[start_ms].rounded()

    def rounded(self) -> "Lateness":
        """For a checkpoint."""
        return Lateness(
            {
                query: {start_ms: records.rounded() for start_ms, records in known.items()}
                for query, known in self.windows.items()
            }
        )


def marked(shards: Iterable[Lateness]) -> dict[tuple[str, int], float]:
    """It copies as it goes, since the shards may be counting on another thread."""
    sums: dict[tuple[str, int], Records] = {}
    for shard in shards:
        for query, known in shard.windows.copy().items():
            for start_ms, records in known.copy().items():
                total = sums.setdefault((query, start_ms), Records())
                total.in_time += records.in_time
                total.late += records.late
    return {key: item.late_share for key, item in sums.items() if item.late_share > MARKED_SHARE}
