"""The small languages inside a config: durations, windows, addresses and field paths."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from panstream.clock import UNIT_MS, to_ms

Dialect = Literal["standard", "backslash", "unquoted"]
DecimalMark = Literal[".", ","]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]

KEY = "$key"
# An object or a list exists, but equals nothing: a spelling never begins with a space.
NESTED = " nested"
_MANY_MARKS = re.compile(r"([^\w\x00-\x7f]{16})")
# How databases, R, pandas, JavaScript and other languages write that there is no value.
NULL_MARKERS = frozenset(
    {"", "null", "(null)", "<null>", "[null]", "\\n", "\\\\n", "na", "<na>", "n/a", "#n/a"}
    | {"nan", "nat", "none", "nil", "<nil>", "undefined"}
)
LONGEST_MS = 100 * 366 * UNIT_MS["d"]
_DURATION_PART = r"(\d{1,12}) ?(ms|s|m|h|d|w)"


@dataclass(frozen=True)
class Period:
    """Tumbling windows: `count` milliseconds, or days, weeks or months of a calendar."""

    count: int
    unit: Literal["ms", "d", "w", "mo"]

    @property
    def longest_ms(self) -> int:
        return self.count * (31 * UNIT_MS["d"] if self.unit == "mo" else UNIT_MS[self.unit])


class Span(NamedTuple):
    """One window: from `start_ms` up to, but without, `end_ms`."""

    start_ms: int
    end_ms: int

    @property
    def longest_ms(self) -> int:
        return self.end_ms - self.start_ms


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def duration_ms(value: object) -> int:
    text = str(value).strip()
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_DURATION_PART} ?)+", text):
        raise ValueError(f"{value!r} is not a duration: write whole units, as in 30s, 1h30m or 7d")
    total = sum(int(count) * UNIT_MS[unit] for count, unit in re.findall(_DURATION_PART, text))
    if total > LONGEST_MS:
        raise ValueError(f"{value!r} is longer than 100 years")
    return total


def positive_duration_ms(value: object) -> int:
    if total := duration_ms(value):
        return total
    raise ValueError(f"{value!r} is not above 0")


def period_ms(value: object) -> int:
    """A duration, or a number of months or years at their longest."""
    if match := re.fullmatch(r"([1-9]\d{0,2}) ?mo|([1-9]\d?) ?y", str(value).strip()):
        return max(months_ms(int(match[1] or 12 * int(match[2]))))
    return positive_duration_ms(value)


def period(value: object) -> str:
    period_ms(value)
    return str(value).strip()


@functools.cache
def months_ms(count: int) -> list[int]:
    """The lengths that so many months in a row can have."""

    def start(month: int) -> int:
        return to_ms(datetime(2096 + month // 12, month % 12 + 1, 1, tzinfo=UTC))

    # Eight years that take in both a leap day and the one that 2100 skips.
    return [start(first + count) - start(first) for first in range(96)]


def zone_name(value: str) -> str:
    try:
        ZoneInfo(value)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{value!r} is not an IANA time zone, such as Europe/Paris") from None
    return value


def window(value: object, timezone: str) -> Period | Span | Literal["all"]:
    if value == "all":
        return "all"
    if isinstance(value, dict):
        return _span(value, ZoneInfo(timezone))
    if match := re.fullmatch(r"(\d{1,12}) ?(d|w|mo)", str(value).strip()):
        period = Period(int(match[1]), match[2])  # type: ignore[arg-type]
    else:
        try:
            period = Period(duration_ms(value), "ms")
        except ValueError:
            raise ValueError(
                f"{value!r} is not a window: write a whole number of s, m, h, d, w or mo, "
                "{start: ..., end: ...}, or all"
            ) from None
    if not UNIT_MS["s"] <= period.longest_ms <= LONGEST_MS:
        raise ValueError(f"{value!r} is not between a second and 100 years")
    return period


def _span(value: dict[object, object], zone: ZoneInfo) -> Span:
    if set(value) != {"start", "end"}:
        raise ValueError("a fixed window takes the keys start and end, and no other")
    span = Span(instant_ms(value["start"], zone), instant_ms(value["end"], zone))
    if span.end_ms <= span.start_ms:
        raise ValueError(f"the end, {value['end']}, is not after the start, {value['start']}")
    return span


def instant_ms(value: object, zone: ZoneInfo) -> int:
    try:
        moment = datetime.fromisoformat(str(value))
        return to_ms((moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC))
    except (ValueError, OverflowError):
        raise ValueError(f"{value!r} is not an ISO 8601 date, such as 2026-03-01") from None


def address(value: object, default_port: int | None = None) -> Address:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*))(?::(\d{1,5}))?", str(value).strip())
    port = int(match[3]) if match and match[3] else default_port
    if not match or port is None or port > 65535:
        raise ValueError(f"{value!r} is not host:port")
    return Address(match[1] or match[2], port)


def brokers(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else str(value).split(",")
    addresses = [address(item, default_port=9092) for item in items]
    if not addresses or not all(item.host for item in addresses):
        raise ValueError(f"{value!r} is not host:port, or a list of them")
    return tuple(map(str, addresses))


def topic(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", value):
        raise ValueError(f"{value!r} is not a topic name: use letters, digits, '.', '_' and '-'")
    return value


def composed(text: str) -> str:
    """The text in NFC. Long runs of accents go in pieces, since sorting them is quadratic."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize("NFC", piece) for piece in _MANY_MARKS.split(text))


def field_text(value: object) -> str | None:
    """The one spelling by which a filter compares values: 1, 1.0, "1" and " 1.0" all match."""
    if isinstance(value, str):
        text = composed(value.strip())
        if text.endswith(".0") and text[:-2].removeprefix("-").isdigit():
            return text[:-2]
        return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int | float | Decimal):
        return str(value).lower()
    return None if value is None else NESTED


def is_nothing(text: str | None) -> bool:
    """Whether it is absent, or a null marker in any letter case and any quotation marks."""
    return text is None or text.strip(" \"'").lower() in NULL_MARKERS
