"""Finds the fields that further queries could use, for `init` to offer in comments.

An offer has the names of fields, and nothing of their values. Since a name can itself be an id,
a field is offered only if several users have it, and its path does not lead through a map of ids.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from panstream.cli.init.fields import Fields, plain, words
from panstream.cli.init.lists import TopList, find_lists
from panstream.config.values import field_text
from panstream.input.numbers import number_of

_GROUPINGS = ("country", "platform", "plan", "device", "os")
_EVENT_NAMES = ("eventname", "event", "eventtype", "eventaction", "action", "activity")
# Deeper in a record, these are the type of something else.
_VAGUE_EVENT_NAMES = ("type", "kind")
# The likeliest first. A word of the field's name ends in one of them.
_AMOUNTS = ("revenue", "amount", "total", "price", "value", "spend", "spent", "sales", "cost")
_OTHER_MEASURES = {
    *("id", "code", "count", "number", "quantity", "qty", "items", "pages", "results", "steps"),
    *("bytes", "time", "date", "at", "ms", "seconds", "duration", "weight", "rate", "percent"),
}
# These hold what was spent earlier, which each event would add again.
_RUNNING_TOTALS = re.compile("lifetime|ltv|before|traits|userproperties")
_SIDE_AMOUNTS = {"tax", "shipping", "discount", "fee", "refund", "refunded"}
_SCALES = {"cents": "0.01", "pence": "0.01", "micros": "0.000001"}
# GA4 puts a parameter in whichever of these suits each value.
_TYPED = ("double_value", "int_value", "float_value", "string_value")
_FEWEST_USERS, _MOST_SIBLINGS, _MOST_AMOUNTS = 3, 3, 3
_HALF, _MOST = 0.5, 0.8


class Amount(NamedTuple):
    name: str
    paths: tuple[str, ...]
    # Only where the field's name says what its unit is.
    scale: str | None


class Offers(NamedTuple):
    grouping: str | None = None
    event_name: str | None = None
    amounts: tuple[Amount, ...] = ()
    lists: tuple[TopList, ...] = ()


def find_offers(fields: Fields, users: Mapping[int, Any]) -> Offers:
    """`users` has each event's id."""
    shared = _shared_paths(fields, users)
    vague = [path for path in fields.named(_VAGUE_EVENT_NAMES, _HALF) if "." not in path]
    events = (path for path in [*fields.named(_EVENT_NAMES), *vague] if path in shared)
    return Offers(
        next((path for path in fields.named(_GROUPINGS, _HALF) if path in shared), None),
        next((path for path in events if not _holds_numbers(fields, path)), None),
        tuple(_amounts(fields, shared))[:_MOST_AMOUNTS],
        tuple(find_lists(fields, shared)),
    )


def _shared_paths(fields: Fields, users: Mapping[int, Any]) -> list[str]:
    """The paths that belong to the events' schema, as far as a sample can tell."""
    ids = {event: str(field_text(id_)).lower() for event, id_ in users.items()}
    known = set(ids.values())
    siblings = Counter(gap for path in fields.paths for gap in _gaps(path))

    def is_shared(path: str) -> bool:
        holders = {ids[event] for event in fields.values(path) if event in ids}
        return (
            len(holders) >= min(_FEWEST_USERS, len(known) or 1)
            and known.isdisjoint([*path.lower().split("."), *re.split(r"[\W_]", path.lower())])
            and all(siblings[gap] <= _MOST_SIBLINGS for gap in _gaps(path))
        )

    return list(filter(is_shared, fields.paths))


def _gaps(path: str) -> Iterator[tuple[str | None, ...]]:
    """The path with each object's name left out in turn. The keys of a map all fill one gap."""
    parts = path.split(".")
    for at in range(_untyped(path).count(".")):
        yield *parts[:at], None, *parts[at + 1 :]


def _untyped(path: str) -> str:
    start, _, last = path.rpartition(".")
    return start if start and last in _TYPED else path


def _amounts(fields: Fields, shared: list[str]) -> Iterator[Amount]:
    ranks = {}
    for path in shared:
        start = _untyped(path)
        own = words(start.rpartition(".")[2])
        places = [at for at, end in enumerate(_AMOUNTS) if any(w.endswith(end) for w in own)]
        is_other = _OTHER_MEASURES.intersection(own) or _RUNNING_TOTALS.search(plain(start))
        if places and not is_other and _holds_numbers(fields, path):
            is_aside = not _SIDE_AMOUNTS.isdisjoint(words(start))
            ranks[start] = is_aside, places[0], start.count("."), len(own), start
    names = Counter[str]()
    for start in sorted(ranks, key=ranks.__getitem__):
        own = words(start.rpartition(".")[2])
        names[name := "-".join(word for word in own if word.isalpha())[:50]] += 1
        yield Amount(
            f"{name}-{names[name]}" if names[name] > 1 else name,
            (start,) if start in shared else tuple(f"{start}.{kind}" for kind in _TYPED),
            next((_SCALES[word] for word in own if word in _SCALES), None),
        )


def _holds_numbers(fields: Fields, path: str) -> bool:
    values = fields.values(path).values()
    return sum(number_of(value, ".") is not None for value in values) >= _MOST * len(values)
