"""Arithmetic on sets of spans, and the rounding of times, since an exact one can show a person."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.circle import union, without
from panstream.windows.batch import Mask, Times

_GRAINS_MS = (UNIT_MS["m"], UNIT_MS["s"], 100)
# The shortest window or step has at least this many grains.
_LEAST_GRAINS = 20
# A prime, so that times in round numbers of milliseconds differ by it too.
_CHECK = 251
# A set of time, as spans that are in order and apart.
Spans = Sequence[Span]


class Grain(NamedTuple):
    """The precision of stored times: a minute, unless windows are too short for that."""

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
        return time_ms - time_ms % self.length_ms if MIN_MS < time_ms < NEVER_MS else time_ms

    def ceiling(self, time_ms: int) -> int:
        return -self.floor(-time_ms)

    def last(self, time_ms: int) -> int:
        """The last millisecond of the grain that holds this time."""
        return self.ceiling(time_ms + 1) - 1 if MIN_MS < time_ms < NEVER_MS else time_ms


def minute_of(mark: int) -> int:
    return mark // _CHECK * UNIT_MS["m"]


def fingerprint(time_ms: int) -> int:
    """Tells one record's time from another's, and shows nothing of its second.

    It is the minute and a check number of the milliseconds, which agrees by chance once in 251.
    """
    return time_ms // UNIT_MS["m"] * _CHECK + time_ms % UNIT_MS["s"] % _CHECK


def joined(spans: Iterable[Span]) -> Spans:
    return [Span(*span) for span in union(spans)]


def outside(spans: Iterable[Span], others: Iterable[Span]) -> Spans:
    return [Span(*span) for span in without(spans, tuple(others))]


def shared(one: Span, other: Span) -> Span:
    """The time that two spans have in common, whose length may be 0."""
    start_ms = max(one.start_ms, other.start_ms)
    return Span(start_ms, max(start_ms, min(one.end_ms, other.end_ms)))


def holding(spans: Spans, times_ms: Times) -> Mask:
    edges = np.array(spans, np.int64).ravel()
    mask: Mask = edges.searchsorted(times_ms, side="right") % 2 == 1
    return mask
