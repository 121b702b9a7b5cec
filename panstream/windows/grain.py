"""Rounds the times of records before they are kept, since an exact time can point to a person."""

from collections.abc import Iterable
from typing import NamedTuple

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS
from panstream.config.query import QueryConfig

_GRAINS_MS = (UNIT_MS["m"], UNIT_MS["s"], 100)
# The shortest window or step has at least this many grains.
_LEAST_GRAINS = 20
# A prime, so that times in round numbers of milliseconds differ by it too.
_CHECK = 251


class Grain(NamedTuple):
    """The precision to which times are kept: a minute, unless windows are too short for that."""

    length_ms: int

    @classmethod
    def of(cls, queries: Iterable[QueryConfig]) -> "Grain":
        lengths_ms = [NEVER_MS]
        for query in queries:
            period = query.slide or query.window
            lengths_ms += [NEVER_MS if period == "all" else period.longest_ms]
            lengths_ms += [query.publish_every_ms or NEVER_MS]
        return cls(next((ms for ms in _GRAINS_MS if _LEAST_GRAINS * ms <= min(lengths_ms)), 1))

    def floor(self, time_ms: int) -> int:
        return time_ms - time_ms % self.length_ms if DAWN_MS < time_ms < NEVER_MS else time_ms

    def ceiling(self, time_ms: int) -> int:
        return -self.floor(-time_ms)

    def last(self, time_ms: int) -> int:
        """The last millisecond of the grain that holds this time."""
        return self.ceiling(time_ms + 1) - 1 if DAWN_MS < time_ms < NEVER_MS else time_ms


def minute_of(mark: int) -> int:
    """The start of the minute that a fingerprint was made in."""
    return mark // _CHECK * UNIT_MS["m"]


def fingerprint(time_ms: int) -> int:
    """Tells one record's time from another's, and shows nothing of its second.

    It is the minute and a check number of the milliseconds, which agrees by chance once in 251.
    """
    return time_ms // UNIT_MS["m"] * _CHECK + time_ms % UNIT_MS["s"] % _CHECK
