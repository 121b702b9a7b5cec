"""Decoded records, column by column."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import ID_EDITION
from panstream.core.placement import Words

Times = NDArray[np.int64]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
KeyHashes = NDArray[np.uint32]
Partitioner = Literal["murmur2", "crc32", "fnv1a"]

# The hash of the empty text, which is never an id.
NO_ID = 0


class Reason(IntEnum):
    """Why a record is not counted. Each follows from the traffic's shape, never from a filter."""

    TOMBSTONE = 1
    EMPTY = 2
    TOO_LARGE = 3
    MALFORMED = 4
    NO_USER = 5
    BAD_TIME = 6
    FUTURE = 7
    LATE = 8
    UNKNOWN_SCHEMA = 9
    MISPLACED = 10
    ROUNDED_ID = 11

    @property
    def label(self) -> str:
        return self.name.lower()


class TimeField(NamedTuple):
    """A field that is read as a time, and the zone of its values that state none."""

    path: str
    zone: str


class Tidied(NamedTuple):
    """A field that a list reads, and the form that its values are tidied to."""

    path: str
    form: str

    @property
    def column(self) -> str:
        """Its key among a batch's `fields`, beside the paths of the fields that filters read."""
        return f"{self.path}\0{self.form}"


@dataclass(frozen=True)
class Needs:
    """What the queries want decoded, besides a hash of the user and the time."""

    fields: frozenset[str] = frozenset()
    dense_numbers: bool = False
    partitioner: Partitioner | None = None
    coarse_hashes: bool = False
    times: frozenset[TimeField] = frozenset()
    # Set while a window of an earlier `ID_EDITION` is open.
    legacy_ids: bool = False
    # Set where windows are masked, so that they must be opened before their rows are counted.
    masked: bool = False
    # The paths that are read as numbers, and those of all paths that another can stand in for.
    quantities: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()
    # The time zones of the queries, in all of which an event's bare date must be that day.
    zones: frozenset[str] = frozenset()
    tidied: frozenset[Tidied] = frozenset()

    @property
    def paths(self) -> frozenset[str]:
        """All the fields that queries read."""
        return self.fields.union(self.quantities, (x[0] for x in (*self.times, *self.tidied)))

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(
            self.fields | other.fields,
            self.dense_numbers or other.dense_numbers,
            self.partitioner or other.partitioner,
            self.coarse_hashes or other.coarse_hashes,
            self.times | other.times,
            self.legacy_ids or other.legacy_ids,
            self.masked or other.masked,
            self.quantities | other.quantities,
            self.optional | other.optional,
            self.zones | other.zones,
            self.tidied | other.tidied,
        )


Value = TypeVar("Value")


@dataclass(frozen=True)
class Coded(Generic[Value]):
    """A field's column: row i holds distinct[codes[i]].

    That is None for no value, and a tuple where the field's path leads into several items.
    """

    codes: NDArray[np.intp]
    distinct: Sequence[Value | tuple[Value | None, ...] | None]

    @classmethod
    def of(cls, values: Iterable[Value | tuple[Value | None, ...] | None]) -> Self:
        rows = list(values)
        codes = {value: code for code, value in enumerate(dict.fromkeys(rows))}
        return cls(np.fromiter(map(codes.get, rows), np.intp, len(rows)), list(codes))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        known = cls.of(value for part in parts for value in part.distinct)
        firsts = np.cumsum([0, *(len(part.distinct) for part in parts[:-1])])
        places = [part.codes + first for part, first in zip(parts, firsts, strict=True)]
        return known[np.concatenate(places)]

    def __getitem__(self, rows: slice | Rows) -> Self:
        return type(self)(self.codes[rows], self.distinct)

    def __iter__(self) -> Iterator[Value | tuple[Value | None, ...] | None]:
        return map(self.distinct.__getitem__, self.codes.tolist())


class Texts(Coded[str]):
    pass


class Quantities(Coded[float]):
    pass


@dataclass(frozen=True)
class Batch:
    """One row per record, rejected ones included. `reasons` is 0 where a row is usable."""

    reasons: NDArray[np.uint8]
    times_ms: Times
    hashes: Words
    numbers: Words | None = None
    fields: dict[str, Texts] = field(default_factory=dict)
    # What `Needs.partitioner` makes of each id. It means nothing in a rejected row.
    key_hashes: KeyHashes | None = None
    # The hash of each id's coarse form, which gives its point on the budget's circle.
    coarse_hashes: Words | None = None
    # Negative where a row has no readable time in that field.
    times: dict[TimeField, Times] = field(default_factory=dict)
    # The columns about ids once more, by their names, as the earlier `ID_EDITION` has them.
    legacy_ids: dict[str, NDArray[Any]] = field(default_factory=dict)
    quantities: dict[str, Quantities] = field(default_factory=dict)

    @classmethod
    def merged(cls, batches: Sequence["Batch"], order: Rows) -> "Batch":
        """Lays the batches end to end, and takes their rows in this order. It wipes them."""

        def joined(parts: list[Any]) -> Any:
            if parts[0] is None:
                return None
            rows = np.concatenate(parts)
            ordered = rows[order]
            rows.fill(0)
            return ordered

        fields = {
            path: Texts.joined([batch.fields[path] for batch in batches])[order]
            for path in batches[0].fields
        }
        quantities = {
            path: Quantities.joined([batch.quantities[path] for batch in batches])[order]
            for path in batches[0].quantities
        }
        times = {key: joined([batch.times[key] for batch in batches]) for key in batches[0].times}
        names = ["reasons", "times_ms", "hashes", "numbers", "key_hashes", "coarse_hashes"]
        columns = {name: joined([getattr(batch, name) for batch in batches]) for name in names}
        legacy_ids = {
            name: joined([batch.legacy_ids[name] for batch in batches])
            for name in batches[0].legacy_ids
        }
        merged = cls(
            **columns, fields=fields, times=times, legacy_ids=legacy_ids, quantities=quantities
        )
        for batch in batches:
            batch.wipe()
        return merged

    def __len__(self) -> int:
        return len(self.reasons)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(
            self.reasons[rows],
            self.times_ms[rows],
            self.hashes[rows],
            None if self.numbers is None else self.numbers[rows],
            {path: column[rows] for path, column in self.fields.items()},
            None if self.key_hashes is None else self.key_hashes[rows],
            None if self.coarse_hashes is None else self.coarse_hashes[rows],
            {key: column[rows] for key, column in self.times.items()},
            {name: column[rows] for name, column in self.legacy_ids.items()},
            {path: column[rows] for path, column in self.quantities.items()},
        )

    def under(self, edition: int, rows: Rows) -> tuple["Batch", Rows]:
        """The batch as a window of this edition reads it, and those rows that have an id there."""
        if edition == ID_EDITION and not self.legacy_ids:
            return self, rows
        batch = self if edition == ID_EDITION else replace(self, **self.legacy_ids)  # type: ignore[arg-type]
        return batch, rows.compress((batch.hashes != NO_ID).take(rows))

    def wipe(self) -> None:
        """Overwrites the columns about users. Values are shared, and go with the last slice."""
        about_users = (self.hashes, self.numbers, self.key_hashes, self.coarse_hashes)
        for users in (*about_users, *self.times.values(), *self.legacy_ids.values()):
            if users is not None:
                users.fill(0)
        for columns in self.fields, self.quantities:
            for column in columns.values():
                column.codes.fill(0)


@dataclass
class Tally:
    """The traffic's shape: how many records were read, and how many of them rejected."""

    records: int = 0
    rejected: Counter[Reason] = field(default_factory=Counter)

    def count(self, batch: Batch) -> None:
        self.records += len(batch)
        for code, records in enumerate(np.bincount(batch.reasons[batch.reasons != 0]).tolist()):
            if records:
                self.rejected[Reason(code)] += records
