"""The fields that a few records have, by path, for the choices that `init` makes among them.

These choices have no noise, and are not private. They only pass over what few records have.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from panstream.config.paths import EVERY, field_path, forks
from panstream.config.values import KEY, field_text, is_nothing
from panstream.input.columns import unwrap
from panstream.input.files.headers import plain_name
from panstream.input.values import embedded, plain_values, without_union

_WRAPPERS = ("batch", "events", "records")
_SOME = 0.01
_MOST_DEPTH = 5
_MOST_ITEMS = 100
# A map may be keyed by ids, addresses or dates. Such a name is a value, and is never written.
_LIKE_A_VALUE = re.compile(r"\d{3}|\w@\w")
# A config would read these as a variable, as the record's key, or as a way into a list.
_MISREAD = re.compile(rf"\$\{{\w+\}}|^{re.escape(KEY)}$|(^|\.)\*(\.|$)|\[.*=.*\]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


class Fields:
    def __init__(self, records: list[Any]) -> None:
        self.batch = next((name for name in _WRAPPERS if _wraps(records, name)), None)
        events, origins = unwrap(records, self.batch)
        self.events = 0
        self._values: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        for event, origin in zip(events, origins.tolist(), strict=True):
            if isinstance(event, dict):
                around = records[origin] if self.batch else {}
                around = {**around, self.batch: None} if isinstance(around, dict) else around
                for path, value in (*_leaves(around), *_leaves(event)):
                    if not is_nothing(field_text(value)):
                        self._values[path][self.events] = value
                self.events += 1
        # Those that may be written in a config.
        self.paths = [path for path in self._values if not _LIKE_A_VALUE.search(path)]

    def values(self, path: str) -> dict[int, Any]:
        """What the path holds, by the number of each event that has it."""
        return self._values.get(path, {})

    def spelled_anyhow(self, path: str) -> dict[int, Any]:
        """The values of a path that the user gave, since a header matches in any letter case."""
        alike = (values for other, values in self._values.items() if plain(other) == plain(path))
        return self.values(path) or next(alike, {})

    def has(self, path: str, share: float = _SOME) -> bool:
        return len(self.values(path)) >= max(share * self.events, 1)

    def single(self, share: float = _SOME) -> list[str]:
        """The paths that hold one value, and not one for each item, in this share of the events."""
        return [path for path in self.paths if self.has(path, share) and not forks(path)]

    def named(self, names: Sequence[str], share: float = _SOME) -> list[str]:
        """The paths that end in these names, in their order, and the shallowest first among equals.

        Names are compared without case, spaces, dots or underscores.
        """
        ranked = []
        for path in self.single(share):
            parts = path.split(".")
            endings = {plain(parts[-1]), plain(".".join(parts[-2:]))}
            if places := [place for place, name in enumerate(names) if name in endings]:
                ranked.append(("before" in parts, places[0], len(parts), path))
        return [path for *_, path in sorted(ranked)]


def plain(path: str) -> str:
    return plain_name(path).replace(".", "")


def words(name: str) -> list[str]:
    """The words of a name in lower case, whether it is `InvoiceDate` or `Created (UTC)`."""
    return [word.lower() for word in _WORD.findall(name)]


def _wraps(records: list[Any], name: str) -> bool:
    lists = (embedded(record.get(name)) for record in records if isinstance(record, dict))
    firsts = (items[0] for items in lists if isinstance(items, list) and items)
    return sum(isinstance(first, dict) for first in firsts) >= max(_SOME * len(records), 1)


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    node = without_union(embedded(node))
    if isinstance(node, list) and node and type(node[0]) is int:  # a time, as Jackson writes it
        yield path, node
    elif isinstance(node, dict | list):
        for name, inner in _members(node) if path.count(".") < _MOST_DEPTH else ():
            yield from _leaves(inner, f"{path}.{name}" if path else name)
    elif not isinstance(node, bool):
        with contextlib.suppress(ValueError):  # no config could name it
            yield field_path(path), plain_values([node])[0]


def _members(node: dict[Any, Any] | list[Any]) -> Iterator[tuple[str, Any]]:
    """What an object or a list holds, each with the part of a path that leads there."""
    items: Iterable[Any] = node.items() if isinstance(node, dict) else node[:_MOST_ITEMS]
    for item in items:
        # A list may spell a map: with pairs in Parquet, and with entries in GA4.
        is_entry = isinstance(item, dict) and item.keys() == {"key", "value"}
        pair = (item["key"], item["value"]) if is_entry else item
        if not isinstance(pair, tuple):
            yield EVERY, item
        elif not _MISREAD.search(str(pair[0])):
            yield str(pair[0]), pair[1]
