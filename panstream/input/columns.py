"""Builds a batch from raw columns, whatever format they came in."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import EventsConfig
from panstream.config.values import KEY
from panstream.input import advice
from panstream.input.ids import IdChooser, Ids, id_numbers
from panstream.input.native.spans import pick
from panstream.input.partitioners import key_hashes
from panstream.input.texts import field_texts
from panstream.input.times import BAD_TIME, YEAR_1971_MS, TimeReader, in_range
from panstream.windows.batch import Batch, Needs, Reason, Times


class BatchBuilder:
    """`ranged` are the fields that a range compares. In a CSV file they are read as numbers."""

    def __init__(self, events: EventsConfig, needs: Needs, ranged: Collection[str] = ()) -> None:
        self.ranged = ranged
        self.events = events
        self.needs = needs
        # By the setting that each is about. They are for whoever reads a file, never for a log.
        self.warnings: dict[str, str] = {}
        self.paths = {*events.user, *needs.fields, *([events.time] if events.time else [])}
        self.paths |= {field.path for field in needs.times}
        self.key_paths = {path for path in self.paths if path.partition(".")[0] == KEY}
        self._ids = IdChooser(events, sharded=needs.partitioner is not None)
        self._times = TimeReader(events)
        self._other_times = {field: _readers(events, field.zone) for field in needs.times}

    def build(
        self,
        columns: Mapping[str, Sequence[Any]],
        reasons: NDArray[np.uint8],
        record_times_ms: Times | None = None,
    ) -> Batch:
        """`columns` has a value or None for each row of each path. No filter is applied here."""
        candidates = [columns[path] for path in self.events.user]
        ids, legacy_ids = self._ids.choose(candidates), {}
        lacking = ids.reasons
        if self.needs.legacy_ids:
            former = self._ids.choose(candidates, former=True)
            lacking, legacy_ids = lacking * (former.reasons != 0), self._id_columns(former)
        np.copyto(reasons, lacking, where=reasons == 0)
        if self._ids.met_whole_floats:
            self.warnings["id_spelling"] = advice.WHOLE_FLOATS
        if self.events.time:
            times_ms = self._times.read(columns[self.events.time])
        elif record_times_ms is not None:
            times_ms = in_range(record_times_ms)
        else:
            times_ms = np.zeros(reasons.size, np.int64)
        reasons[(reasons == 0) & (times_ms == BAD_TIME)] = Reason.BAD_TIME
        if self.events.time_format and ((reasons == 0) & (times_ms < YEAR_1971_MS)).any():
            self.warnings["time_format"] = advice.IN_1970
        return Batch(
            reasons,
            times_ms,
            fields={path: field_texts(columns[path]) for path in self.needs.fields},
            times={
                field: _first_read(readers, columns[field.path])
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
        """The warnings tell that some record was odd."""
        self.warnings.clear()
        self._ids.met_whole_floats = self._ids.met_first_choice = False

    def _id_columns(self, ids: Ids) -> dict[str, NDArray[Any]]:
        """Those of a batch that are needed, by their names."""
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
    """Another time in an event may be written like the event's own, or in any usual way."""
    local = events.model_copy(update={"timezone": zone})
    if "timezone" in events.model_fields_set:
        local = events
    usual = TimeReader(local.model_copy(update={"time_format": None}))
    return [TimeReader(local), usual] if "%" in (events.time_format or "") else [usual]


def _first_read(readers: Sequence[TimeReader], values: Sequence[Any]) -> Times:
    times_ms = readers[0].read(values)
    for reader in readers[1:]:
        rows = np.flatnonzero(times_ms == BAD_TIME)
        times_ms[rows] = reader.read(pick(values, rows))
    return times_ms
