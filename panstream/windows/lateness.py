"""How many of each window's records came too late for it. It is the traffic's shape."""

from collections.abc import Iterable

import msgspec

from panstream.config.query import LOST

# A window is marked once this share of its records was late.
MARKED_SHARE = 0.01
# For each query, so many of the latest windows are remembered, and of the marked ones.
_MOST_WINDOWS, _MOST_MARKED = 40, 400


class Records(msgspec.Struct, array_like=True):
    in_time: int = 0
    late: int = 0

    @property
    def late_share(self) -> float:
        return self.late / max(self.in_time + self.late, 1)


class Lateness(msgspec.Struct):
    # By query, and by the window's start.
    windows: dict[str, dict[int, Records]] = {}

    def count(self, query: str, start_ms: int, records: int, *, late: bool) -> None:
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


def marked(shards: Iterable[Lateness]) -> dict[tuple[str, int], float]:
    """It copies as it goes, since the shards may be counting on another thread."""
    sums: dict[tuple[str, int], Records] = {}
    for shard in shards:
        for query, known in shard.windows.copy().items():
            for start_ms, records in known.copy().items() if not query.endswith(LOST) else ():
                total = sums.setdefault((query, start_ms), Records())
                total.in_time += records.in_time
                total.late += records.late
    return {key: item.late_share for key, item in sums.items() if item.late_share > MARKED_SHARE}
