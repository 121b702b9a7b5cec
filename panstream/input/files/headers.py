"""Matches the paths in a config to the columns of a table."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder


class Place(NamedTuple):
    column: int
    # The rest of the path, inside the column's value.
    inside: list[str]


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\ufeff\u200b-]", "", name).casefold()


def beginnings(path: str) -> list[str]:
    """The names that a column holding this path can have, from the longest."""
    parts = path.split(".")
    return [".".join(parts[:size]) for size in range(len(parts), 0, -1)]


def find_places(names: Sequence[str], paths: Iterable[str]) -> dict[str, Place]:
    plain, places = list(map(plain_name, names)), {}
    for path in sorted(paths):
        for start in beginnings(path):
            wanted = plain_name(start)
            alike = [column for column, name in enumerate(plain) if name == wanted]
            matches = [column for column in alike if names[column] == start] or alike
            if len(matches) > 1:
                raise PanstreamError(f"the header names {start!r} twice")
            if matches:
                places[path] = Place(matches[0], path[len(start) :].split(".")[1:])
                break
    return places


def require_columns(places: dict[str, Place], builder: BatchBuilder) -> None:
    """Only a fall-back id may be missing."""
    events = builder.events
    if places.keys().isdisjoint(events.user):
        names = " or ".join(map(repr, events.user))
        raise PanstreamError(f"the header has no column {names}, which events.user names")
    for path in sorted(builder.paths - builder.key_paths - places.keys()):
        if path == events.time or path in builder.needs.fields:
            setting = "events.time" if path == events.time else "a query's `where` or `group_by`"
            raise PanstreamError(f"the header has no column {path!r}, which {setting} names")
