"""Spellings of a time that have one meaning but are not ISO 8601."""

import functools
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

_LONGEST = 100
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTHS = {"sept": 9} | {
    name[:size]: number for number, name in enumerate(_MONTH_NAMES, 1) for size in (3, None)
}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>[a-z]{3,9})\.?", r"(?P<day>\d\d?)"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
# An abbreviation says too little alone (there are three ISTs), and adds nothing to an offset.
_ZONE = (
    r"(?: ?(?P<utc>z|utc|gmt|ut))?"
    r"(?: ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?: [a-z]{3,5}| \([a-z ]+\))?)?"
    r"(?: ?\[?(?P<place>[a-z]+(?:/[\w+-]+){1,2}|(?<=\[)utc)\]?)?"
)
_TIME = rf"(?:(?:t|:|_|,? |,? at ){_CLOCK})?{_ZONE}"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_YEAR}[-/.](?P<month>\d\d?|[a-z]{{3}})[-/.]{_DAY}{_TIME}",
        rf"{_WEEKDAY}{_DAY}(?:st|nd|rd|th|\.)?[ /-]{_MONTH},?[ /-]{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH} {_DAY} {_CLOCK}{_ZONE} {_YEAR}",
    )
]


def moment_of(text: str) -> datetime | None:
    """Without a zone if the text names none."""
    if len(text) > _LONGEST:
        return None
    text = " ".join(text.split())
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    try:
        return _moment(match) if match else datetime.fromisoformat(text.upper())
    except (ValueError, OverflowError, KeyError):
        return None


def _moment(match: re.Match[str]) -> datetime:
    month = match["month"].lower()
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"].lower() == "p" else 0)
    end_of_day = (hour, minute, second) == (24, 0, 0)
    moment = datetime(
        int(match["year"]),
        int(month) if month.isdigit() else _MONTHS[month],
        int(match["day"]),
        0 if end_of_day else hour,
        minute,
        59 if second == 60 else second,  # a leap second stays in its own day
        int(f"{match['fraction'] or ''}000000"[:6]),
        _zone(match),
    )
    return moment + timedelta(days=end_of_day)


def _zone(match: re.Match[str]) -> tzinfo | None:
    if match["sign"]:
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        return timezone(-offset if match["sign"] == "-" else offset)
    if match["utc"]:
        return UTC
    return every_zone()[match["place"]] if match["place"] else None


@functools.cache
def every_zone() -> dict[str, ZoneInfo]:
    """All at once, since a cache of those that records have named would outlive a checkpoint."""
    return {name: ZoneInfo.no_cache(name) for name in available_timezones()}
