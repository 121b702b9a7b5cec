"""Finds where records keep their user and their time, by the fields' names and forms.

These choices have no noise, and are not private. They only pass over what few records have.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from panstream.clock import UNIT_MS, now_ms
from panstream.config.events import EventsConfig
from panstream.config.paths import field_path
from panstream.config.values import field_text, is_nothing
from panstream.input.columns import unwrap
from panstream.input.files.headers import plain_name
from panstream.input.times import TimeReader
from panstream.input.values import embedded, plain_values, without_union


class Producer(NamedTuple):
    name: str
    # Its records have all of these.
    marks: tuple[str, ...]
    users: tuple[str, ...]


_PRODUCERS = (
    Producer("Segment", ("anonymousId",), ("userId", "anonymousId")),
    Producer("Snowplow", ("domain_userid",), ("user_id", "domain_userid")),
    Producer("GA4", ("user_pseudo_id",), ("user_id", "user_pseudo_id")),
    Producer("PostHog", ("distinct_id", "event"), ("distinct_id",)),
    Producer("Amplitude", ("device_id", "event_type"), ("user_id", "device_id")),
    Producer("Mixpanel", ("properties.time",), ("properties.distinct_id", "properties.$device_id")),
    Producer("CloudEvents", ("specversion",), ()),
    Producer("Debezium", ("payload.source.ts_ms",), ()),
    Producer("Debezium", ("source.ts_ms",), ()),
)
# The likeliest first. They are compared without case, spaces, dots or underscores.
_PEOPLE = ("user", "distinct", "customer", "member", "player", "person", "account", "visitor")
_USERS = (*(f"{kind}{end}" for end in ("id", "uuid") for kind in _PEOPLE), "uid", *_PEOPLE)
_STAND_INS = ("username", "anonymousid", "clientid", "deviceid", "email", "subject", "afterid")
_TIMES = (
    *("derivedtstamp", "eventtimestamp", "eventtime", "occurredat", "timestamp", "@timestamp"),
    *("sourcetsms", "time", "ts", "datetime", "eventdate", "date", "createdat"),
)
_LIKE_A_TIME = re.compile(r"(?i:time|date|stamp)|(^|[_ .])(at|on|ts)$|[a-z](At|On)$")
_NOT_THE_EVENTS = re.compile("sign|first|birth|join|regist|install|expir|usercreated|zone")
_WRAPPERS = ("batch", "events", "records")
_GROUPINGS = ("country", "platform", "plan", "device", "os", "event", "eventname", "eventtype")
_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y")
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_PATTERNS = (*(day + clock for day in _DAYS for clock in _CLOCKS), "%Y%m%d")
_NEARLY_ALL, _MOST, _HALF, _SOME = 0.99, 0.8, 0.5, 0.01
_MOST_DEPTH = 5
_TIMES_TRIED = 100
_YEAR_1995_MS = 25 * 365 * UNIT_MS["d"]
HEADER_NAMES = (*_USERS, *_STAND_INS)


class FieldFinder:
    """Finds likely fields from the values of each path in a few records."""

    def __init__(self, records: list[Any]) -> None:
        self.batch = next((name for name in _WRAPPERS if _wraps(records, name)), None)
        events, origins = unwrap(records, self.batch)
        self.events = 0
        self._values: defaultdict[str, list[Any]] = defaultdict(list)
        for event, origin in zip(events, origins.tolist(), strict=True):
            if isinstance(event, dict):
                self.events += 1
                around = dict(_leaves(records[origin])) if self.batch else {}
                for path, value in (around | dict(_leaves(event))).items():
                    self._values[path] += [] if is_nothing(field_text(value)) else [value]
        marked = (item for item in _PRODUCERS if all(map(self._has, item.marks)))
        self.producer = next(marked, None)

    def users(self) -> list[str]:
        """The fields of the user's id. A second can count a person twice, so it is rare."""
        known = [path for path in self.producer.users if self._has(path)] if self.producer else []
        paths = known or self._named(HEADER_NAMES)[:1]
        if paths and "after" in paths[0].split("."):  # a deleted row has only a `before`
            return [paths[0], re.sub(r"\bafter\b", "before", paths[0], count=1)]
        if paths and not known:
            paths += [path for path in self._named(("anonymousid", "deviceid")) if path != paths[0]]
        return paths[: 1 if paths and self._has(paths[0], _NEARLY_ALL) else 2]

    def times(self) -> list[str]:
        """The fields that may be the event's time, likeliest first. A sign-up date is not one."""
        alike = [path for path in self._values if _LIKE_A_TIME.search(path)]
        paths = dict.fromkeys([*self._named(_TIMES), *alike])
        paths = {path: None for path in paths if not _NOT_THE_EVENTS.search(_plain(path))}
        return [path for path in paths if self._has(path, _MOST)]

    def time_formats(self, path: str) -> list[str | None]:
        """The formats that read this field, or only None if it needs no format."""
        column = self._values.get(path) or self._values.get(
            "".join(self._named([_plain(path)])[:1])
        )
        values = (column or [])[:: len(column or []) // _TIMES_TRIED + 1]

        def reads(pattern: str | None) -> bool:
            times_ms = TimeReader(EventsConfig(user=("any",), time_format=pattern)).read(values)
            likely = (times_ms > _YEAR_1995_MS) & (times_ms < now_ms() + 3660 * UNIT_MS["d"])
            return bool(likely.mean() >= _MOST)

        if not values:
            return []
        return [None] if reads(None) else [*filter(reads, _PATTERNS)]

    def grouping(self) -> str | None:
        return next((path for path in self._named(_GROUPINGS) if self._has(path, _HALF)), None)

    def _has(self, path: str, share: float = _SOME) -> bool:
        return len(self._values.get(path, [])) >= max(share * self.events, 1)

    def _named(self, names: Sequence[str]) -> list[str]:
        """The paths that end in one of these names, the shallowest first among equals."""
        ranked = []
        for path in filter(self._has, self._values):
            parts = path.split(".")
            endings = {_plain(parts[-1]), _plain(".".join(parts[-2:]))}
            if places := [place for place, name in enumerate(names) if name in endings]:
                ranked.append(("before" in parts, places[0], len(parts), path))
        return [path for *_, path in sorted(ranked)]


def _plain(path: str) -> str:
    return plain_name(path).replace(".", "")


def _wraps(records: list[Any], name: str) -> bool:
    lists = (embedded(record.get(name)) for record in records if isinstance(record, dict))
    firsts = (items[0] for items in lists if isinstance(items, list) and items)
    return sum(isinstance(first, dict) for first in firsts) >= max(_SOME * len(records), 1)


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    node = without_union(embedded(node))
    if isinstance(node, dict) and path.count(".") < _MOST_DEPTH:
        for name, inner in node.items():
            yield from _leaves(inner, f"{path}.{name}" if path else str(name))
    elif isinstance(node, list) and node and type(node[0]) is int:  # a time, as Jackson writes it
        yield from [(path, node)] * bool(_LIKE_A_TIME.search(path))
    elif not isinstance(node, dict | list | bool):
        with contextlib.suppress(ValueError):  # no config could name it
            yield field_path(path), plain_values([node])[0]
