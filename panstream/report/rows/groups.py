"""The columns that a file has for the fields of the groups."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec

from panstream.report.rows.row import Row

MOST_FIELDS = 100


class GroupColumns:
    """A column for each field that these rows' groups have, in the order of the fields' names."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._groups = {
            text: msgspec.json.decode(text, type=dict[str, str])
            for text in {row.group for row in rows}
        }
        fields = sorted({field for group in self._groups.values() for field in group})
        self._fields = fields[:MOST_FIELDS]
        self.left_out = len(fields) - len(self._fields)
        self.names = list(_names(self._fields))

    def of(self, row: Row) -> list[str | None]:
        group = self._groups[row.group]
        return [group.get(field) for field in self._fields]


def _names(fields: Iterable[str]) -> Iterator[str]:
    """No two differ only in case, which spreadsheets and SQL engines do not tell apart."""
    taken = {"", *Row._fields}
    for field in fields:
        numbered = (f"group.{field}_{number}" for number in itertools.count(2))
        choices = itertools.chain([field, f"group.{field}"], numbered)
        name = next(name for name in choices if name.strip().casefold() not in taken)
        taken.add(name.strip().casefold())
        yield name
