"""What every check of a file's fields is given, and what it says."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from panstream.config.values import DecimalMark, is_nothing
from panstream.input import advice
from panstream.input.columns import field_texts
from panstream.input.native.spans import pick
from panstream.windows.batch import Batch, Mask, TimeField, Times
from panstream.windows.filters import Matcher, Values


class Severity(Enum):
    # No record has the field.
    ABSENT = auto()
    # Records have it, but none in a form that can be read.
    UNREADABLE = auto()
    # Some figure is likely to be wrong.
    DOUBTFUL = auto()


class Finding(NamedTuple):
    """A sentence without its full stop. It may quote the config, but never a record."""

    text: str
    severity: Severity = Severity.DOUBTFUL


class Usable:
    """The rows of a batch that were not rejected. Every mask here is over those."""

    def __init__(
        self, columns: Mapping[str, Sequence[Any]], batch: Batch, mark: DecimalMark | None
    ) -> None:
        self._columns, self._batch = columns, batch
        # The decimal mark that was assumed, unless the config gives one.
        self.mark = mark
        self._rows = np.flatnonzero(batch.reasons == 0)
        self.matcher = Matcher(batch, self._rows)

    def texts(self, path: str, among: Mask) -> list[str]:
        """The distinct values of these rows, as they were written, without null markers."""
        values = Values(field_texts(pick(self._columns[path], self._rows[among])))
        return [text for text in values.distinct if not is_nothing(text)]

    def times_ms(self, field: TimeField) -> Times:
        return self._batch.times[field].take(self._rows)


class Check(Protocol):
    def note(self, rows: Usable) -> None: ...
    def findings(self) -> Iterator[Finding]: ...


def absent(*paths: str) -> Finding:
    names, lists = " or ".join(map(repr, paths)), advice.about_lists(paths[0])
    text = f"no record has a value in the field {names}. Correct its name{lists}"
    return Finding(text, Severity.ABSENT)
