"""Turns decoded records into a batch, with a row for each event that they hold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.input.columns import BatchBuilder
from panstream.input.paths import EACH, Parts, column, embedded
from panstream.input.scalars import plain_values
from panstream.windows.batch import Batch, Reason, Times

MOST_EVENTS_PER_RECORD = 100_000


class Rows(NamedTuple):
    batch: Batch
    # For each row, the place of the record that it came from. Every record gives at least one.
    origins: NDArray[np.intp]


def value_paths(builder: BatchBuilder) -> list[Parts]:
    """Every place in a record's value that is read."""
    paths = [path.split(".") for path in sorted(builder.paths - builder.key_paths)]
    lists = [[], builder.events.batch.split(".")] if builder.events.batch else [[]]
    return [*paths, *([*start, EACH, *parts] for start in lists for parts in paths or [[]])]


def build_rows(
    builder: BatchBuilder,
    records: list[Any],
    keys: Sequence[Any] | None = None,
    record_times_ms: Times | None = None,
    *,
    typed: bool = False,
    defaults: Mapping[str, Any] | None = None,
) -> Rows:
    """A record is an object, a list of them, or the `Reason` why it could not be decoded.

    `typed` records may hold values that JSON has no type for. `defaults` are by path.
    """
    events, origins = unwrap(records, builder.events.batch)
    reasons = np.zeros(len(events), np.uint8)
    plain = {dict}.issuperset(map(type, events))
    for row in [] if plain else [at for at, event in enumerate(events) if type(event) is not dict]:
        reasons[row] = events[row] if isinstance(events[row], Reason) else Reason.MALFORMED

    columns = {}
    for path in builder.paths:
        parts = path.split(".")
        if path in builder.key_paths:
            values = _spread(column(keys or [None] * len(records), parts[1:]), origins)
        else:
            values = column(events, parts)
            if builder.events.batch:
                shared = _spread(column(records, parts), origins)
                values = [
                    inherited if own is None else own
                    for own, inherited in zip(values, shared, strict=True)
                ]
        if defaults and path in defaults:
            values = [defaults[path] if own is None else own for own in values]
        columns[path] = plain_values(values) if typed else values
    times_ms = None if record_times_ms is None else record_times_ms[origins]
    return Rows(builder.build(columns, reasons, times_ms), origins)


def unwrap(records: list[Any], path: str | None) -> tuple[list[Any], NDArray[np.intp]]:
    """The events, and the record of each. Either may be JSON text that holds the real thing."""
    if not path and {str, list}.isdisjoint(map(type, records)):
        return records, np.arange(len(records))
    records = [embedded(record) if type(record) is str else record for record in records]
    lists = {place: record for place, record in enumerate(records) if type(record) is list}
    if path:
        wrapped = enumerate(map(embedded, column(records, path.split("."))))
        lists = {place: items for place, items in wrapped if type(items) is list} | lists
    events: list[Any] = []
    counts, done = np.ones(len(records), np.intp), 0
    for place, items in sorted(lists.items()):
        if not 0 < len(items) <= MOST_EVENTS_PER_RECORD:
            items = [Reason.TOO_LARGE if items else Reason.EMPTY]
        events += records[done:place]
        events += map(embedded, items)
        counts[place], done = len(items), place + 1
    events += records[done:]
    return events, np.repeat(np.arange(len(records)), counts)


def _spread(values: Sequence[Any], origins: NDArray[np.intp]) -> Sequence[Any]:
    return values if len(values) == origins.size else [values[at] for at in origins.tolist()]
