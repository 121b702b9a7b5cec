"""The fast way through JSON: the kernel finds the values in use, and no object is built."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.input.columns import BatchBuilder
from panstream.input.native import compiled
from panstream.input.native.spans import SPAN, Spans, pick
from panstream.input.paths import column
from panstream.input.records import Rows
from panstream.input.scalars import plain_values
from panstream.windows.batch import Batch, Times

_MOST_NAMES = 64

Declined = Callable[[NDArray[np.intp]], Rows]


class JsonScanner:
    def __init__(self, builder: BatchBuilder) -> None:
        self._builder = builder
        self._paths = sorted(builder.paths - builder.key_paths)
        tree = _tree(self._paths)
        places = {route: place for place, route in enumerate(tree)}
        spellings = Spans.of([route[-1].encode() for route in tree])
        self._spellings = spellings.data
        self._names = np.array(
            [
                (places.get(route[:-1], -1), tree[route], start, size)
                for route, (start, size, _) in zip(tree, spellings.spans.tolist(), strict=True)
            ],
            np.int32,
        )

    @property
    def usable(self) -> bool:
        fits = len(self._names) <= _MOST_NAMES and not self._builder.events.batch
        return compiled.AVAILABLE and fits

    def rows(
        self,
        values: Spans,
        declined: Declined,
        keys: Sequence[Any] | None = None,
        record_times_ms: Times | None = None,
        *,
        framed: bool = True,
        typed: bool = False,
    ) -> Rows:
        """`declined` decodes the records at these places, which the kernel leaves to Python."""
        builder, count = self._builder, len(values)
        cells, taken = np.empty((len(self._paths), count), SPAN), np.empty(count, bool)
        rules = self._names, self._spellings, builder.events.max_record_bytes, framed
        compiled.kernel.scan_json(values.data, values.spans, *rules, cells, taken)
        columns: dict[str, Sequence[Any]] = {
            path: Spans(values.data, spans) for path, spans in zip(self._paths, cells, strict=True)
        }
        for path in builder.key_paths:
            found = column(keys or [None] * count, path.split(".")[1:])
            columns[path] = plain_values(found) if typed else found
        places = np.flatnonzero(taken)
        if places.size < count:
            columns = {path: pick(found, places) for path, found in columns.items()}
            record_times_ms = None if record_times_ms is None else record_times_ms[places]
        batch = builder.build(columns, np.zeros(places.size, np.uint8), record_times_ms)
        if places.size == count:
            return Rows(batch, places)
        others = np.flatnonzero(~taken)
        rest = declined(others)
        origins = np.concatenate([places, others[rest.origins]])
        order = np.argsort(origins, kind="stable")
        return Rows(Batch.merged([batch, rest.batch], order), origins[order])


def _tree(paths: Iterable[str]) -> dict[tuple[str, ...], int]:
    """Each route of names to follow, and the column that it fills or -1, as `paths.column` reads.

    The last name of a route may hold the path's remaining dots. The earlier route has precedence.
    """
    tree: dict[tuple[str, ...], int] = {}
    for place, path in enumerate(paths):
        parts = path.split(".")
        for size in range(1, len(parts)):
            tree.setdefault(tuple(parts[:size]), -1)
        for size in reversed(range(len(parts))):
            tree[(*parts[:size], ".".join(parts[size:]))] = place
    return tree
