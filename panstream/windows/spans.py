"""Arithmetic on sets of time, each held as spans that are in order and apart."""

from collections.abc import Iterable, Sequence

import numpy as np

from panstream.config.values import Span
from panstream.core.budget.circle import union, without
from panstream.windows.batch import Times
from panstream.windows.filters import Mask

Spans = Sequence[Span]


def joined(spans: Iterable[Span]) -> Spans:
    return [Span(*span) for span in union(spans)]


def outside(spans: Iterable[Span], others: Iterable[Span]) -> Spans:
    return [Span(*span) for span in without(spans, tuple(others))]


def shared(one: Span, other: Span) -> Span:
    """Its length is 0 if they have no time in common."""
    start_ms = max(one.start_ms, other.start_ms)
    return Span(start_ms, max(start_ms, min(one.end_ms, other.end_ms)))


def holding(spans: Spans, times_ms: Times) -> Mask:
    """Which of these times lie in one of the spans."""
    edges = np.array(spans, np.int64).ravel()
    mask: Mask = edges.searchsorted(times_ms, side="right") % 2 == 1
    return mask
