"""Where a query's windows begin and end."""

from datetime import date, datetime, time
from typing import get_args
from zoneinfo import ZoneInfo

from panstream.clock import MIN_MS, NEVER_MS, to_datetime, to_ms
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span, Weekday

_EPOCH_DAY = date(1970, 1, 1).toordinal()
# Where week 0 starts. The first of these days was a Monday.
_EPOCH_WEEK = {name: day for day, name in enumerate(get_args(Weekday), _EPOCH_DAY - 3)}


def span_from(query: QueryConfig, instant_ms: int) -> Span | None:
    """The query's first window that ends after this instant, if there is one."""
    return _slides(query, instant_ms, 1 - query.overlap, query.overlap)


def stretch_from(query: QueryConfig, instant_ms: int) -> Span | None:
    """The stretch that holds this instant or follows it: from one window's start to the next's."""
    return _slides(query, instant_ms, 0, 1)


def oldest_open(query: QueryConfig, watermark_ms: int) -> Span | None:
    """The query's first window whose grace has not ended by this time, if there is one."""
    return span_from(query, watermark_ms - query.grace_ms)


def rolling_end_ms(query: QueryConfig, instant_ms: int) -> int:
    """The end of the last window to have started by this instant."""
    span = _slides(query, instant_ms, 0, query.overlap)
    assert span is not None
    return span.end_ms


def window_end_ms(query: QueryConfig, stretch: Span) -> int:
    if query.overlap == 1:
        return stretch.end_ms
    return max(stretch.end_ms, rolling_end_ms(query, stretch.start_ms))


def window_closes_ms(query: QueryConfig, stretch: Span) -> int:
    """When the grace of the window with this stretch ends."""
    return window_end_ms(query, stretch) + query.grace_ms


def slide_at(query: QueryConfig, instant_ms: int, later: int = 0) -> Span:
    """The slide that comes so many after the one that holds this instant."""
    span = _slides(query, instant_ms, later, 1)
    assert span is not None
    return span


def slide_number(query: QueryConfig, instant_ms: int) -> int:
    """The number of the slide that holds this instant. A query with one window has only 0."""
    period = query.slide or query.window
    if not isinstance(period, Period):
        return 0
    if period.unit == "ms":
        return instant_ms // period.count
    day = to_datetime(instant_ms).astimezone(ZoneInfo(query.timezone)).date()
    number = _number(query, period, day)
    # Where clocks go back across midnight, an instant with yesterday's date follows today's start.
    return number + (_start_ms(query, period, number + 1) <= instant_ms)


def _slides(query: QueryConfig, instant_ms: int, first: int, count: int) -> Span | None:
    """So many slides in a row, numbered from the one that holds this instant."""
    period = query.slide or query.window
    if isinstance(period, Span):
        return period if instant_ms < period.end_ms else None
    if not isinstance(period, Period):
        return Span(MIN_MS, NEVER_MS)
    number = slide_number(query, instant_ms) + first
    return Span(_start_ms(query, period, number), _start_ms(query, period, number + count))


def _number(query: QueryConfig, period: Period, day: date) -> int:
    if period.unit == "mo":
        return (day.year * 12 + day.month - 1) // period.count
    if period.unit == "w":
        return (day.toordinal() - _EPOCH_WEEK[query.week_starts]) // (7 * period.count)
    return (day.toordinal() - _EPOCH_DAY) // period.count


def _start_ms(query: QueryConfig, period: Period, number: int) -> int:
    if period.unit == "ms":
        return number * period.count
    if period.unit == "mo":
        year, month = divmod(number * period.count, 12)
        day = date(year, month + 1, 1)
    elif period.unit == "w":
        day = date.fromordinal(_EPOCH_WEEK[query.week_starts] + number * 7 * period.count)
    else:
        day = date.fromordinal(_EPOCH_DAY + number * period.count)
    return to_ms(datetime.combine(day, time(), ZoneInfo(query.timezone)))
