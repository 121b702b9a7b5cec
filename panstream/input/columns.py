"""Builds a batch from raw columns or decoded records, whatever format they came in."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import EventsConfig
from panstream.config.paths import forks, steps_of
from panstream.config.values import KEY, DecimalMark, field_text
from panstream.input import advice
from panstream.input.ids import IdChooser, Ids, id_numbers
from panstream.input.native.spans import Spans, pick
from panstream.input.numbers import number_of
from panstream.input.partitioners import key_hashes
from panstream.input.tidying import tidied
from panstream.input.times import BAD_TIME, TIME_PLACES, YEAR_1971_MS, TimeReader, in_range
from panstream.input.values import (
    EACH,
    IF_SET,
    Parts,
    Several,
    column,
    embedded,
    first_of,
    places_of,
    plain_values,
    without_union,
)
from panstream.windows.batch import Batch, Needs, Quantities, Reason, Texts, Times

MOST_EVENTS_PER_RECORD = 100_000
# In a pattern for `strptime`.
_CLOCK, _YEAR = re.compile(r"[ T,:]*%[HI].*"), re.compile("%[Yy]")

Column = TypeVar("Column", Texts, Quantities)


class BatchBuilder:
    """Builds batches for one config."""

    def __init__(self, events: EventsConfig, needs: Needs) -> None:
        self.events = events
        self.needs = needs
        # By the setting that each is about. They are for whoever reads a file, never for a log.
        self.warnings: dict[str, str] = {}
        self.paths = {*events.user, *([events.time] if events.time else []), *needs.paths}
        self.key_paths = {path for path in self.paths if steps_of(path)[0] == KEY}
        needs_one = [*events.user, events.time, *(field.path for field in needs.times)]
        self._forking = {path for path in needs_one if path and forks(path)}
        self._ids = IdChooser(events, sharded=needs.partitioner is not None)
        self._times = TimeReader(events, needs.zones)
        self._other_times = {field: _readers(events, field.zone) for field in needs.times}

    def build(
        self,
        columns: Mapping[str, Sequence[Any]],
        reasons: NDArray[np.uint8],
        record_times_ms: Times | None = None,
        mark: DecimalMark = ".",
    ) -> Batch:
        """Build an unfiltered batch. `columns` has a value or None for each row of each path.

        `mark` is the decimal mark that is usual in their format.
        """
        single = {**columns, **{path: first_of(columns[path]) for path in self._forking}}
        read_number = functools.partial(number_of, mark=self.events.decimal_mark or mark)
        candidates = [single[path] for path in self.events.user]
        ids, legacy_ids = self._ids.choose(candidates), {}
        lacking = ids.reasons
        if self.needs.legacy_ids:
            old = self._ids.choose(candidates, first_edition=True)
            lacking, legacy_ids = lacking * (old.reasons != 0), self._id_columns(old)
        np.copyto(reasons, lacking, where=reasons == 0)
        if self._ids.met_whole_floats:
            self.warnings["id_spelling"] = advice.WHOLE_FLOATS
        if self.events.time:
            times_ms = self._times.read(single[self.events.time])
        elif record_times_ms is not None:
            times_ms = in_range(record_times_ms)
        else:
            times_ms = np.zeros(reasons.size, np.int64)
        reasons[(reasons == 0) & (times_ms == BAD_TIME)] = Reason.BAD_TIME
        if self.events.time_format and ((reasons == 0) & (times_ms < YEAR_1971_MS)).any():
            self.warnings["time_format"] = advice.IN_1970
        fields = {
            own.column: _coded(Texts, functools.partial(tidied, form=own.form), columns[own.path])
            for own in self.needs.tidied
        }
        return Batch(
            reasons,
            times_ms,
            fields=fields | {path: field_texts(columns[path]) for path in self.needs.fields},
            quantities={
                path: _coded(Quantities, read_number, columns[path])
                for path in self.needs.quantities
            },
            times={
                field: _first_read(readers, single[field.path])
                for field, readers in self._other_times.items()
            },
            legacy_ids=legacy_ids,
            **self._id_columns(ids),
        )

    @property
    def has_only_fall_backs(self) -> bool:
        """Whether `events.user` names several fields, and the first has had no id so far."""
        return len(self.events.user) > 1 and not self._ids.met_first_choice

    def forget(self) -> None:
        """Drop the warnings, which reveal that some record was odd."""
        self.warnings.clear()
        self._ids.met_whole_floats = self._ids.met_first_choice = False

    def _id_columns(self, ids: Ids) -> dict[str, NDArray[Any]]:
        needs = self.needs
        columns: dict[str, NDArray[Any]] = {"hashes": ids.hashes}
        if needs.dense_numbers:
            columns["numbers"] = id_numbers(ids.spelled)
        if needs.partitioner:
            columns["key_hashes"] = key_hashes(needs.partitioner, ids.spelled)
        if needs.coarse_hashes:
            columns["coarse_hashes"] = ids.coarse_hashes
        else:
            ids.coarse_hashes.fill(0)
        return columns


def _readers(events: EventsConfig, zone: str) -> list[TimeReader]:
    """Another time in an event may be written like the event's own, like its date, or as usual."""
    local = events.timezone if "timezone" in events.model_fields_set else zone
    pattern = events.time_format or ""
    patterns = [pattern, _CLOCK.sub("", pattern)] if "%" in pattern else []
    return [
        TimeReader(events.model_copy(update={"timezone": local, "time_format": own}), [zone])
        for own in dict.fromkeys(
            [*(own for own in patterns if own == pattern or _YEAR.search(own)), None]
        )
    ]


def _first_read(readers: Sequence[TimeReader], values: Sequence[Any]) -> Times:
    times_ms = readers[0].read(values)
    for reader in readers[1:]:
        rows = np.flatnonzero(times_ms == BAD_TIME)
        times_ms[rows] = reader.read(pick(values, rows))
    return times_ms


def field_texts(values: Sequence[Any]) -> Texts:
    return _coded(Texts, field_text, values)


def _coded(kind: type[Column], read: Callable[[Any], Any], values: Sequence[Any]) -> Column:
    if isinstance(values, Spans):
        codes, distinct = values.coded()
        found = kind.of(map(read, distinct))
        return kind(found.codes.take(codes), found.distinct)
    # The events of one record can all share one long list or text, which must be read only once.
    rows = list(values)
    objects = dict(zip(map(id, rows), rows, strict=True))
    found = kind.of(
        tuple(map(read, map(without_union, value))) if type(value) is Several else read(value)
        for value in map(without_union, objects.values())
    )
    places = dict(zip(objects, found.codes.tolist(), strict=True))
    return kind(np.fromiter(map(places.get, map(id, rows)), np.intp, len(rows)), found.distinct)


class Rows(NamedTuple):
    batch: Batch
    # For each row, the place of the record that it came from. Every record gives at least one.
    origins: NDArray[np.intp]


def value_paths(builder: BatchBuilder) -> list[Parts]:
    """Every place in a record's value that is read."""
    own = sorted(builder.paths - builder.key_paths)
    paths = [parts for path in own for parts in places_of(steps_of(path))]
    times = [builder.events.time, *(field.path for field in builder.needs.times)]
    for path in own:
        inner = TIME_PLACES * (path in times) + [[IF_SET]] * (path in builder.needs.optional)
        paths += [[*places_of(steps_of(path))[0], *parts] for parts in inner]
    wrappers = places_of(steps_of(builder.events.batch)) if builder.events.batch else []
    inside = [[*start, EACH, *parts] for start in [[], *wrappers] for parts in paths or [[]]]
    return [*paths, *wrappers[1:], *inside]


def build_rows(
    builder: BatchBuilder,
    records: list[Any],
    keys: Sequence[Any] | None = None,
    record_times_ms: Times | None = None,
    *,
    typed: bool = False,
    defaults: Mapping[str, Any] | None = None,
    mark: DecimalMark = ".",
) -> Rows:
    """Build a batch from records, each an object, a list of them, or the `Reason` it is bad.

    `typed` records may hold values that JSON has no type for. `defaults` are by path.
    """
    events, origins = unwrap(records, builder.events.batch)
    reasons = np.zeros(len(events), np.uint8)
    plain = {dict}.issuperset(map(type, events))
    for row in [] if plain else [at for at, event in enumerate(events) if type(event) is not dict]:
        reasons[row] = events[row] if isinstance(events[row], Reason) else Reason.MALFORMED

    def found(values: Sequence[Any], parts: Parts) -> Sequence[Any]:
        return plain_values(column(values, parts)) if typed else column(values, parts)

    columns = {}
    for path in builder.paths:
        parts = steps_of(path)
        if path in builder.key_paths:
            values = _spread(found(keys or [None] * len(records), parts[1:]), origins)
        else:
            values = found(events, parts)
            if builder.events.batch:
                shared = _spread(found(records, parts), origins)
                values = [
                    inherited if own is None else own
                    for own, inherited in zip(values, shared, strict=True)
                ]
        if defaults and path in defaults:
            values = [defaults[path] if own is None else own for own in values]
        columns[path] = values
    times_ms = None if record_times_ms is None else record_times_ms[origins]
    return Rows(builder.build(columns, reasons, times_ms, mark), origins)


def unwrap(records: list[Any], path: str | None) -> tuple[list[Any], NDArray[np.intp]]:
    """The events, and the record of each. Either may be JSON text that holds the real thing."""
    if not path and {str, list}.isdisjoint(map(type, records)):
        return records, np.arange(len(records))
    records = [embedded(record) if type(record) is str else record for record in records]
    lists = {place: record for place, record in enumerate(records) if type(record) is list}
    if path:
        wrapped = enumerate(map(embedded, first_of(column(records, steps_of(path)))))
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
