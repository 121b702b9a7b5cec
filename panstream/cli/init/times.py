"""Finds the field that holds the event's time, by its name and by what its values look like."""

import re
from collections import defaultdict
from collections.abc import Mapping
from enum import IntEnum, auto
from typing import Any

from panstream.cli.init.fields import Fields, words
from panstream.clock import UNIT_MS, now_ms
from panstream.config.events import EventsConfig
from panstream.input.times import TimeReader
from panstream.windows.batch import Times


class _Rank(IntEnum):
    """What a field's name says of it, from the likeliest to be the event's time."""

    USUAL = auto()
    HAPPENED = auto()
    CREATED = auto()
    SOME_TIME = auto()
    HANDLED_LATER = auto()
    NOTHING = auto()
    SIGNED_UP = auto()


_USUAL = (
    *("derivedtstamp", "eventtimestamp", "eventtime", "occurredat", "timestamp", "@timestamp"),
    *("sourcetsms", "time", "ts", "datetime"),
)
# Each of these is searched for in a path's words, joined by spaces.
_NEVER = re.compile(r"birth|\b(dob|born|due|next|previous|until)\b|expir|renew|deadline|zone")
_RANKS = {
    _Rank.SIGNED_UP: re.compile(
        r"sign(ed)? ?up|first|\bjoin|regist|install|since|cohort"
        r"|(user|customer|account|member|profile|traits)s? ?(date )?creat"
    ),
    _Rank.HANDLED_LATER: re.compile(
        r"updat|modif|receiv|process|(\b|up)load|ingest|sync|export|\betl|\bship|deliver|refund|cancel"
        r"|delet|availab|schedul|\b(last|end|ended)\b"
    ),
    _Rank.HAPPENED: re.compile(
        r"occur|happen|\b(event|order|invoice|purchase|transaction|visit|activity)"
        r"(d|ed)? ?(date|time|day|at|on|ts|dt)|^(date|day)( utc)?$"
    ),
    _Rank.CREATED: re.compile(r"creat|insert|logged|recorded"),
}
_LIKE_A_TIME = re.compile(
    r"(time|date|stamp)\b|\b(at|on|ts|dt|created|inserted|occurred)( utc| gmt| ms)?$"
)
_OTHER_NUMBER = re.compile(r"id\b|\b(no|number|phone|code|key|ref|ip|bytes|size|amount|total)\b")
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"),
)
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_PATTERNS = (
    *(f"{day}{gap}{clock}" for day in _DAYS for gap in (" ", ", ") for clock in _CLOCKS),
    *(*_DAYS, "%Y%m%d"),
)
_LIKE_A_PATTERN = re.compile(r"\s*(\d\d?[./-]\w+[./-]\d\d|\d{8}\s*$)")
_MOST, _TIMES_TRIED, _ENOUGH_USERS = 0.8, 100, 3
_YEAR_1995_MS = 25 * 365 * UNIT_MS["d"]


def possible_times(fields: Fields, users: Mapping[int, Any], *, dated: bool) -> list[str]:
    """The fields that may be the event's time, likeliest first. `users` has each event's id.

    `dated` records have a time from Kafka, which is better than a doubtful field.
    """
    usual = fields.named(_USUAL, _MOST)
    ranks = {path: _rank(path, usual) for path in fields.single(_MOST) if not _is_ruled_out(path)}
    # A sign-up is the event only in a table that has each user once, and names no other time.
    has_others = any(is_named_a_time(p) for p, rank in ranks.items() if rank < _Rank.SIGNED_UP)
    once_each = len(set(map(str, users.values()))) == len(users)
    worst = _Rank.SIGNED_UP if once_each and not has_others else _Rank.NOTHING

    def order(path: str) -> tuple[int, ...]:
        place = usual.index(path) if path in usual else 0
        fixed = ranks[path] >= _Rank.CREATED and _is_fixed(fields.values(path), users)
        return fixed, ranks[path], place, "before" in path.split("."), path.count(".")

    worst = _Rank.HANDLED_LATER if dated else worst
    return sorted((path for path, rank in ranks.items() if rank <= worst), key=order)


def is_named_a_time(path: str) -> bool:
    return bool(_LIKE_A_TIME.search(" ".join(words(path))))


def time_formats(fields: Fields, path: str, given: str | None) -> list[str | None]:
    """The formats that read this field, or only None if it needs none and none is given."""
    values = _some_values(fields, path)

    def reads(pattern: str | None) -> bool:
        times_ms = _read(values, pattern, "UTC")
        likely = (times_ms > _YEAR_1995_MS) & (times_ms < now_ms() + 3660 * UNIT_MS["d"])
        return bool(likely.mean() >= _MOST)

    if values and reads(given):
        return [given]
    worth_trying = not given and any(_LIKE_A_PATTERN.match(str(value)) for value in values)
    return [*filter(reads, _PATTERNS)] if worth_trying else []


def names_no_zone(fields: Fields, events: EventsConfig) -> bool:
    """Whether `events.timezone` has a say in what most of the times mean."""
    values = _some_values(fields, events.time) if events.time else []
    here, there = (_read(values, events.time_format, zone) for zone in ("UTC", "Asia/Tokyo"))
    return 2 * int((here != there).sum()) > len(values)


def _is_ruled_out(path: str) -> bool:
    text = " ".join(words(path))
    return bool(_NEVER.search(text) or (_OTHER_NUMBER.search(text) and not is_named_a_time(path)))


def _rank(path: str, usual: list[str]) -> _Rank:
    text = " ".join(words(path))
    rank = next((rank for rank, pattern in _RANKS.items() if pattern.search(text)), None)
    if path in usual and rank is not _Rank.SIGNED_UP:
        return _Rank.USUAL
    return rank or (_Rank.SOME_TIME if is_named_a_time(path) else _Rank.NOTHING)


def _is_fixed(values: Mapping[int, Any], users: Mapping[int, Any]) -> bool:
    """Whether it stays the same over each user's events, as the date of their account does."""
    by_user = defaultdict(list)
    for event in values.keys() & users.keys():
        by_user[str(users[event])].append(str(values[event]))
    repeats = [texts for texts in by_user.values() if len(texts) > 1]
    differs_by_user = len({texts[0] for texts in repeats}) >= _ENOUGH_USERS
    return differs_by_user and all(len(set(texts)) == 1 for texts in repeats)


def _some_values(fields: Fields, path: str) -> list[Any]:
    values = list(fields.spelled_anyhow(path).values())
    return values[:: len(values) // _TIMES_TRIED + 1]


def _read(values: list[Any], pattern: str | None, zone: str) -> Times:
    events = EventsConfig(user=("any",), time_format=pattern, timezone=zone)
    return TimeReader(events, day_zones=["UTC"]).read(values)
