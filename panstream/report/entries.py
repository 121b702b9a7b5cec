"""What the other windows of a query say about its groups: which are new, and which are noise."""

import itertools
import math
import statistics
from dataclasses import replace

from msgspec import structs

from panstream.config.values import Span
from panstream.release import Release
from panstream.report.history import QueryHistory, Series, span_of

# A group is judged by up to this many windows on each side.
_NEIGHBOURS = 4
# In margins of a 95% interval. A group that is usually below the first is lost in the noise, unless
# it is above the second, where no noise could have taken it.
_LOST_BELOW, _CLEAR_ABOVE = 2.5, 4.5


def with_gaps(query: QueryHistory, series: Series) -> Series:
    """An entry with the list's later windows that lacked it, in which it was not measured."""
    if not query.is_list:
        return series
    own, first_ms = {window.span for window in series.windows}, series.windows[0].span.end_ms
    last_ms = span_of(query.leading).end_ms
    lacking = (span for span in query.spans if first_ms < span.end_ms <= last_ms)
    return replace(series, gaps=[span for span in lacking if span not in own])


def is_new(query: QueryHistory, series: Series, release: Release) -> bool:
    """Whether the list's window before lacked this entry. If that window is unknown, it is not."""
    if not release.top or release.change or not (before := _before(query, span_of(release))):
        return False
    had_entries = (before, *series.group) in query.listed
    return had_entries and all(window.span != before for window in series.windows)


def _before(query: QueryHistory, span: Span) -> Span | None:
    """The window that this one follows directly. Rolling ones follow at their shortest distance."""
    if not (place := query.spans.index(span)):
        return None
    before = query.spans[place - 1]
    if before.end_ms <= span.start_ms:
        return before if before.end_ms == span.start_ms else None
    slide_ms = min(b.end_ms - a.end_ms for a, b in itertools.pairwise(query.spans))
    # Local days and months differ in length.
    return before if span.end_ms - before.end_ms < 1.5 * slide_ms else None


def with_noise_marked(series: Series) -> Series:
    """Flag the windows whose noise is large beside the group's size in the windows around them.

    A release's own `below_noise` catches only the low draws, so the rest would look too high.
    """
    counts = [window.final.distinct_users if window.final else None for window in series.windows]
    windows = list(series.windows)
    for place, (window, count) in enumerate(zip(series.windows, counts, strict=True)):
        if not (count and window.final) or "below_noise" in window.final.flags:
            continue
        margin = count.high - count.value
        if math.isinf(margin) or count.value > _CLEAR_ABOVE * margin:
            continue
        around = counts[max(place - _NEIGHBOURS, 0) : place] + counts[place + 1 :][:_NEIGHBOURS]
        sizes = [item.value for item in around if item]
        if sizes and statistics.fmean(sizes) < _LOST_BELOW * margin:
            flags = [*window.final.flags, "below_noise"]
            windows[place] = replace(window, final=structs.replace(window.final, flags=flags))
    return replace(series, windows=windows)
