"""The dates of a release, as the page and the rows both name them."""

import functools
from datetime import UTC, date, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from panstream.clock import MILLISECOND, MIN_MS, NEVER_MS, UNIT_MS, to_datetime, to_ms
from panstream.config.values import Span
from panstream.release import Window

_DAY_MS, _HOUR_MS = UNIT_MS["d"], UNIT_MS["h"]
# An hour of UTC is midnight on both sides of the date line. Hawaii and New Zealand get theirs.
MOST_OFFSET_MS = 13 * _HOUR_MS + 45 * UNIT_MS["m"]


class LocalWindow(NamedTuple):
    """A window whose times have been moved to read as the clocks of `zone` do."""

    span: Span
    # How far it was counted.
    as_of_ms: int
    zone: str

    @property
    def is_whole_days(self) -> bool:
        return self.span.start_ms % _DAY_MS == self.span.end_ms % _DAY_MS == 0

    @property
    def first_day(self) -> date | None:
        return None if self.span.start_ms == MIN_MS else to_datetime(self.span.start_ms).date()

    @property
    def last_day(self) -> date | None:
        return None if self.span.end_ms == NEVER_MS else to_datetime(self.span.end_ms - 1).date()


@functools.lru_cache(maxsize=1 << 14)
def instant_ms(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


@functools.lru_cache(maxsize=1 << 14)
def local_window(window: Window, as_of: str | None, usual_zone: str | None = None) -> LocalWindow:
    """Whole days are named in their own zone, and any other window in UTC.

    A release before 0.7.0 names no zone. If `usual_zone` does not fit its window either, the
    window's own midnights show the offset.
    """
    if not (window.start and window.end):
        return LocalWindow(Span(MIN_MS, NEVER_MS), instant_ms(as_of) if as_of else NEVER_MS, "UTC")
    span = Span(instant_ms(window.start), instant_ms(window.end))
    until_ms = instant_ms(as_of) if as_of else span.end_ms
    if zone := window.timezone or usual_zone:
        start_ms, end_ms, counted_ms = (local_ms(zone, at) for at in (*span, until_ms))
        if start_ms % _DAY_MS == end_ms % _DAY_MS == 0:
            return LocalWindow(Span(start_ms, end_ms), counted_ms, zone)
    first, last = (MOST_OFFSET_MS - (at + MOST_OFFSET_MS) % _DAY_MS for at in span)
    whole = span.end_ms - span.start_ms >= _DAY_MS - _HOUR_MS and abs(last - first) <= _HOUR_MS
    if window.timezone or not whole or any(x % (15 * UNIT_MS["m"]) for x in (first, last)):
        return LocalWindow(span, until_ms, "UTC")
    zone = " or ".join(map(_name, sorted({first, last})))
    counted_ms = until_ms + (last if until_ms == span.end_ms else first)
    return LocalWindow(Span(span.start_ms + first, span.end_ms + last), counted_ms, zone)


def local_step(step: Span, zone: str) -> LocalWindow:
    """A step of events has a fixed length, so after the clocks change it ends off midnight."""
    start_ms, end_ms = (local_ms(zone, at) for at in step)
    return LocalWindow(Span(start_ms, end_ms), end_ms, zone)


def local_ms(zone: str, at_ms: int) -> int:
    """What the zone's clocks read. A day starts at midnight, even where they skip that hour."""
    before_ms, clock_ms = (at + _offset_ms(zone, at) for at in (at_ms - 1, at_ms))
    midnight_ms = clock_ms - clock_ms % _DAY_MS
    return midnight_ms if before_ms < midnight_ms else clock_ms


def _offset_ms(zone: str, at_ms: int) -> int:
    offset = to_datetime(at_ms).astimezone(ZoneInfo(zone)).utcoffset()
    return offset // MILLISECOND if offset else 0


def _name(offset_ms: int) -> str:
    hours, minutes = divmod(abs(offset_ms) // UNIT_MS["m"], 60)
    return f"UTC{'-' if offset_ms < 0 else '+'}{hours:02}:{minutes:02}" if offset_ms else "UTC"
