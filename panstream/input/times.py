"""Reads event times. A time that is unreadable or ambiguous comes out as `BAD_TIME`."""

import bisect
import functools
import math
import re
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from panstream.clock import to_ms
from panstream.config.events import EventsConfig
from panstream.input.native import compiled
from panstream.input.native.spans import Integers, Spans
from panstream.input.values import embedded, without_union
from panstream.numerics.readings import Floats
from panstream.windows.batch import Times

BAD_TIME = -1

_LATEST_MS = to_ms(datetime(2200, 1, 1, tzinfo=UTC))
YEAR_1971_MS = to_ms(datetime(1971, 1, 1, tzinfo=UTC))
_YEAR_2001_MS = to_ms(datetime(2001, 1, 1, tzinfo=UTC))
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# A number's unit, by the size that it is below. The first are spreadsheet days, 20260301 or an
# unset zero, and the third would take 202603010930 for a moment in 1976.
_GUESSES = {1e8: math.nan, 1e11: 1.0, 2.2e11: math.nan, 1e14: 1e3, 1e17: 1e6, math.inf: 1e9}
_LARGEST_NUMBER = 10**20
# The forms that the kernel tells apart.
_UNREAD, _NUMBER, _MOMENT = range(3)
_GROUPED = re.compile(r"\d{1,3}(?:[,.' _\xa0\u202f]\d{3}){3,}")
# Compiled here, since `re` would cache a pattern from the first record that needed it.
_NOT_DIGIT, _DECIMAL_COMMA, _SAYS_UTC = map(re.compile, [r"\D", r"\d+,\d+", "UTC|GMT"])
_HAS_CLOCK, _READS_CLOCK = re.compile(r":|\d[Tt]\d"), re.compile("%[HIcXT]")

# The names inside an object that is a time. A date with a clock is left unread, since
# it has many ways to name its zone.
_SECONDS_AND_NANOS = {"_seconds": "_nanoseconds", "seconds": "nanos", "epochSecond": "nano"}
_DATE_PARTS = ("year", "month", "day")
_CLOCK_PARTS = ("hour", "hours", "minute", "minutes", "seconds")
_PARTS = (*_SECONDS_AND_NANOS, *_SECONDS_AND_NANOS.values(), *_DATE_PARTS, *_CLOCK_PARTS)
TIME_PLACES = [*([name] for name in _PARTS), ["$date", "$numberLong"]]

# The rest is for spellings of a time that have one meaning but are not ISO 8601.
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


class Moments(Sequence[Any]):
    """A column of times that are typed as such. To all but `TimeReader` they are ISO 8601 texts."""

    def __init__(self, times_ms: Times, in_utc: bool, spell: Callable[[], list[Any]]) -> None:
        self.times_ms, self.in_utc = times_ms, in_utc
        self._texts = functools.cache(spell)

    def __len__(self) -> int:
        return len(self.times_ms)

    def __getitem__(self, rows: Any) -> Any:
        return self._texts()[rows]


class TimeReader:
    """Reads times as `events` says. A date with no time is that day in all the `day_zones`."""

    def __init__(self, events: EventsConfig, day_zones: Collection[str] = ()) -> None:
        self._per_second = _PER_SECOND.get(events.time_format or "")
        self._pattern = None if self._per_second else events.time_format
        self._zone = _zone_named(events.timezone)
        self._day_zones = list(map(_zone_named, day_zones)) or [self._zone]

    def read(self, values: Sequence[Any]) -> Times:
        if isinstance(values, Moments):
            stated = values.in_utc or self._zone is UTC
            return in_range(values.times_ms) if stated else self._read_any(values)
        if self._pattern:
            return in_range(np.array(list(map(self._patterned_ms, values)), float))
        if isinstance(values, Integers):
            return in_range(self._numbers_ms(values.numbers.astype(float)))
        return self._read_spans(values) if isinstance(values, Spans) else self._read_any(values)

    def _read_spans(self, values: Spans) -> Times:
        numbers, forms = np.empty(len(values)), np.empty(len(values), np.uint8)
        compiled.kernel.read_times(values.data, values.spans, self._zone is UTC, numbers, forms)
        if self._day_zones != [UTC]:
            forms[(forms == _MOMENT) & (values.spans["size"] == len("2026-03-01"))] = _UNREAD
        if (numeric := forms == _NUMBER).all():
            return in_range(self._numbers_ms(numbers))
        if numeric.any():
            numbers[numeric] = self._numbers_ms(numbers[numeric])
        times_ms = in_range(numbers)
        if (rows := np.flatnonzero(forms == _UNREAD)).size:
            codes, distinct = values[rows].coded()
            times_ms[rows] = self._read_any(list(distinct)).take(codes)
        return times_ms

    def _read_any(self, values: Sequence[Any]) -> Times:
        numbers = np.array(
            [
                value if type(value) is int and 0 <= value < _LARGEST_NUMBER else _number(value)
                for value in values
            ],
            float,
        )
        times_ms = self._numbers_ms(numbers)
        rows = np.flatnonzero(np.isnan(numbers))
        times_ms[rows] = [self._text_ms(values[row]) for row in rows.tolist()]
        return in_range(times_ms)

    def _numbers_ms(self, numbers: Floats) -> Floats:
        times_ms = _scaled(numbers, self._per_second or _guess(numbers))
        if self._per_second and (early := times_ms < YEAR_1971_MS).any():
            # Where the number's own size gives a date of this century, the unit is a mistake.
            times_ms[early & (_scaled(numbers, _guess(numbers)) >= _YEAR_2001_MS)] = BAD_TIME
        return times_ms

    def _text_ms(self, value: object) -> int:
        text = embedded(without_union(value))
        if type(text) is list:
            return self._listed_ms(text)
        if type(text) is dict:
            return self._object_ms(text)
        if not isinstance(text, str):
            return BAD_TIME
        try:
            moment: datetime | None = datetime.fromisoformat(text)
        except ValueError:
            moment = moment_of(text)
        if moment is None:
            return BAD_TIME
        return self._placed_ms(moment, is_date=not _HAS_CLOCK.search(text))

    def _placed_ms(self, moment: datetime, *, is_date: bool) -> int:
        """Gives a zone to a time that names none. A date takes the last of its midnights."""
        if moment.tzinfo:
            return to_ms(moment)
        zones = self._day_zones if is_date and moment.time() == time() else [self._zone]
        return max(to_ms(moment.replace(tzinfo=zone)) for zone in zones)

    def _object_ms(self, parts: dict[str, Any]) -> int:
        """Read a time as Firestore, Protobuf, Java and MongoDB write one in JSON."""
        if "$date" in parts:
            inner = parts["$date"]
            inner = inner.get("$numberLong") if type(inner) is dict else inner
            if not math.isnan(time_ms := _number(inner)):
                return int(min(max(time_ms, BAD_TIME), _LATEST_MS))
            return self._text_ms(inner) if type(inner) is str else BAD_TIME
        if parts.get("year") is not None:
            is_date = parts.keys().isdisjoint(_CLOCK_PARTS)
            return self._listed_ms([parts.get(name) for name in _DATE_PARTS if is_date])
        for seconds, nanos in _SECONDS_AND_NANOS.items():
            time_ms = 1e3 * _number(parts.get(seconds)) + _number(parts.get(nanos) or 0) / 1e6
            if 0 < time_ms < _LATEST_MS:
                return int(time_ms)
        return BAD_TIME

    def _listed_ms(self, parts: list[Any]) -> int:
        """Read a list from the year to the nanoseconds, as Jackson writes Java's local times."""
        if not 3 <= len(parts) <= 7 or set(map(type, parts)) != {int}:
            return BAD_TIME
        year, month, day, hour, minute, second, nanos = [*parts, 0, 0, 0, 0][:7]
        try:
            moment = datetime(year, month, day, hour, minute, second, nanos // 1000)  # noqa: DTZ001
        except (ValueError, OverflowError):
            return BAD_TIME
        return self._placed_ms(moment, is_date=len(parts) == len(_DATE_PARTS))

    def _patterned_ms(self, value: object) -> int:
        value = without_union(value)
        if type(value) is dict:
            return self._object_ms(value)
        if not self._pattern or type(value) not in (str, int):
            return BAD_TIME
        try:
            moment = datetime.strptime(str(value).strip(), self._pattern)  # noqa: DTZ007 (below)
        except ValueError:
            return BAD_TIME
        # `strptime` reads "UTC" for %Z, and then forgets it.
        if not moment.tzinfo and "%Z" in self._pattern and _SAYS_UTC.search(str(value).upper()):
            moment = moment.replace(tzinfo=UTC)
        return self._placed_ms(moment, is_date=not _READS_CLOCK.search(self._pattern))


def _zone_named(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)


def in_range(times_ms: Floats | Times) -> Times:
    if times_ms.min(initial=0) >= 0 and times_ms.max(initial=0) < _LATEST_MS:
        return times_ms.astype(np.int64)
    return np.where((times_ms >= 0) & (times_ms < _LATEST_MS), times_ms, BAD_TIME).astype(np.int64)


def _scaled(numbers: Floats, per_second: float | Floats) -> Floats:
    with np.errstate(over="ignore"):
        if isinstance(per_second, float):
            return numbers * 1e3 if per_second == 1 else numbers / (per_second / 1e3)
        return np.where(per_second == 1, numbers * 1e3, numbers / (per_second / 1e3))


def _guess(numbers: Floats) -> float | Floats:
    """Units per second: one value if the least and the largest agree, or else one for each."""
    sizes, units = list(_GUESSES), [*_GUESSES.values(), math.nan]
    least = bisect.bisect(sizes, float(numbers.min(initial=math.inf)))
    if least < len(sizes) and numbers.max() < sizes[least]:
        return units[least]
    return np.take(units, np.searchsorted(sizes, numbers, side="right"))


def _number(value: Any) -> float:
    """A number or a quoted one as a float, or else NaN."""
    value = without_union(value)
    if type(value) is int and 0 <= value < _LARGEST_NUMBER:
        return value
    if type(value) is not str:
        return value if isinstance(value, float) else math.nan
    if "-" in value:
        return math.nan
    try:
        return float(value)
    except ValueError:
        pass
    if _GROUPED.fullmatch(value):
        return float(_NOT_DIGIT.sub("", value))
    return float(value.replace(",", ".")) if _DECIMAL_COMMA.fullmatch(value) else math.nan


def moment_of(text: str) -> datetime | None:
    """Read a time in any known spelling. It has no zone if the text names none."""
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
    """Load all zones, since a cache of those that records have named would outlive a checkpoint."""
    return {name: ZoneInfo.no_cache(name) for name in available_timezones()}
