"""Keeps a quoted cell of several lines from swallowing other users' rows.

A file that quotes nothing, with a stray mark in each of two rows, can be the same bytes as a file
with one long quoted cell. One reading would let a user erase the rows between the marks, and the
other would let a user invent rows. So where they differ, only the dialect can say which is meant.
"""

import csv
from collections.abc import Mapping, Sequence

from panstream.errors import PanstreamError
from panstream.input import advice
from panstream.input.files.headers import Header, Place, extent
from panstream.input.files.pieces import Request
from panstream.input.paths import column


class Enclosures:
    """The rows of several lines in one file. Lines are numbered from its top."""

    def __init__(
        self, header: Header, places: Mapping[str, Place], least: int, request: Request
    ) -> None:
        self._header, self._places, self._least, self._request = header, places, least, request
        self._width = max(extent(header.cells), 1)
        # By a row's first and last line: its further lines, each as a row of its own.
        self._enclosed: dict[tuple[int, int], list[list[str]]] = {}
        # Where a row starts that is past the size limit, and whose quoted cell is still open.
        self.open_line: int | None = None

    def is_short(self, cells: Sequence[str]) -> bool:
        """A row may end early, unless it starts as the last line of a quoted cell does."""
        tail = self._request.dialect is None and cells[0].endswith('"')
        return len(cells) < self._least or (tail and len(cells) < self._width)

    def note(self, number: int, lines: Sequence[str], joined: Sequence[str]) -> None:
        """These lines, from this one on, are being read as one row of the `joined` cells."""
        extremes = number, number + len(lines) - 1
        first, *rows = map(self._alone, lines)
        last = rows[-1]
        if not self.is_short(first):
            if lines[-1].count(self._header.separator) + 1 >= len(self._header.cells):
                raise self._ambiguous(*extremes)
        elif not self.is_short(last) and all(
            last[at] == joined[at].strip() or "\n" in joined[at] for at, _ in self._places.values()
        ):
            rows.pop()  # It is the row itself, whose first line is too short to be anyone's.
        if rows := [row for row in rows if self._is_row(row)]:
            self._enclosed[extremes] = rows

    def check(self) -> None:
        """Raises if a line that was noted would count alone. One look at them all is faster."""
        enclosed, self._enclosed = self._enclosed, {}
        if enclosed and self._any_counts([row for rows in enclosed.values() for row in rows]):
            raise self._ambiguous(*next(at for at in enclosed if self._any_counts(enclosed[at])))

    def follow(self, number: int, lines: Sequence[str], start: int) -> int:
        """Looks for the end of the open cell from `start`, in lines that begin at this `number`.

        It gives the place of the first line that is no part of the row. Without a dialect that is
        `start`: the mark is taken for a stray one, and it is an error if it turns out to close.
        """
        request = self._request
        for at in range(start, len(lines)):
            _, mark, after = lines[at].replace('""', "").partition('"')
            if not mark or not self.open_line:
                continue
            # So long a line may have been cut, which keeps only whether its marks are odd or even.
            closes = (
                after[:1] in ("", self._header.separator) or len(lines[at]) > request.most_bytes
            )
            if request.dialect is None:
                if closes:
                    raise self._ambiguous(self.open_line, number + at)
                self.open_line = None
                return start
            if not closes:
                self.finish()
            if after.count('"') % 2 == 0:
                self.open_line = None
                return at + 1
        return len(lines) if request.dialect else start

    def finish(self) -> None:
        """Raises if lines were passed over as a cell that has turned out to have no end."""
        if self.open_line and self._request.dialect:
            raise PanstreamError(advice.unclosed(self.open_line, self._request.dialect_setting))

    def _alone(self, line: str) -> list[str]:
        separator = self._header.separator
        try:
            rows = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
            cells = next(rows) if '"' in line else line.split(separator)
        except csv.Error:
            cells = line.split(separator)
        return list(map(str.strip, cells))

    def _is_row(self, cells: list[str]) -> bool:
        return any(cells) and not self.is_short(cells) and cells != self._header.cells

    def _any_counts(self, rows: Sequence[Sequence[str]]) -> bool:
        return self._request.any_counts(
            {
                path: column([row[at] or None for row in rows], inside)
                for path, (at, inside) in self._places.items()
            }
        )

    def _ambiguous(self, first: int, last: int) -> PanstreamError:
        return PanstreamError(advice.enclosing(first, last, self._request.dialect_setting))
