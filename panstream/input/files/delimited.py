"""Reads the rows of CSV and TSV.

Each line starts a row, unless a quoted cell that is in good order runs on into it. So a stray
quotation mark costs at most its own row, and `Enclosures` stops at two that could cost more.
"""

import csv
import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from panstream.errors import PanstreamError
from panstream.input.files.headers import ColumnPath, Header, extent
from panstream.input.files.parts import Columns, ReadRequest
from panstream.input.files.unpacking import line_blocks
from panstream.input.native import compiled
from panstream.input.native.spans import SPAN, TEXT, Spans
from panstream.input.values import column
from panstream.windows.batch import Reason

# What the kernel makes of a line.
_LEFT, _TAKEN, _NO_ROW = range(3)
_ESCAPED = re.compile(r'\\(["\\])')


class _UnfinishedError(Exception):
    """A quoted cell runs past the lines at hand."""


class _PastLimitError(Exception):
    """A quoted cell is still open where the given line takes its row past the size limit."""


class DelimitedReader:
    def __init__(self, header: Header, request: ReadRequest) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), request.most_bytes))
        try:
            self._places = request.choose(header.cells)
        except PanstreamError as error:
            raise PanstreamError(f"line {header.line}: {error}") from None
        self._header, self._separator, self._request = header, header.separator, request
        self._used = sorted({place.column for place in self._places.values()})
        self._width = max(extent(header.cells), 1)
        least = self._width if request.whole_rows else self._used[-1] + 1
        self._enclosures = Enclosures(header, self._places, least, request)
        # A further line of a quoted cell could be a row if it has so many cells.
        self._doubtful_cells = sys.maxsize if request.dialect else min(least, self._width)
        # Databases write tabs and bars with no quoting, and spreadsheets write them with it.
        self._either_way = request.dialect is None and header.separator in "\t|"
        self._doubtful_line: int | None = None
        self._first_line = 1

    def read(self, chunks: Iterator[str]) -> Iterator[Columns]:
        """Read rows from the top of the file. An error can follow rows that it puts in doubt."""
        if self._request.dialect == "backslash":
            chunks = _unescaped(chunks)
        rest, enclosures = "", self._enclosures
        for block in itertools.chain(line_blocks(chunks, self._request.most_bytes), [""]):
            text, rest = rest + block, ""
            unwanted = max(self._header.line + 1 - self._first_line, 0)
            if enclosures.open_line:
                unwanted = enclosures.follow(self._first_line, text.split("\n")[:-1], 0)
            *above, text = text.split("\n", unwanted)
            self._first_line += len(above)
            if text:
                columns, rest = self._columns(text, more=bool(block))
                enclosures.check()
                if columns.reasons.size:
                    yield columns
        enclosures.finish()

    def _columns(self, text: str, *, more: bool) -> tuple[Columns, str]:
        """The rows of these lines, and the last lines if their row may go on in the next block."""
        scanned, states = self._scan(text)
        left = np.flatnonzero(states == _LEFT).tolist()
        lines = text.split("\n")[:-1] if left else []
        reasons, rows, end, rest = np.zeros(states.size, np.uint8), {}, 0, ""
        for at in left:
            if at < end:
                continue
            try:
                row, end = self._row(lines, at, more)
            except _UnfinishedError:
                states, rest = states[:at], "\n".join([*lines[at:], ""])
                break
            if end > at + 1:
                states[at + 1 : end] = _NO_ROW
            if isinstance(row, Reason):
                reasons[at], rows[at] = row, [""] * len(self._used)
            elif row:
                rows[at] = row
            else:
                states[at] = _NO_ROW

        kept, read = np.flatnonzero(states != _NO_ROW), np.fromiter(rows, np.intp)
        cells: dict[int, Sequence[str | None]] = {}
        for index, place in enumerate(self._used):
            cells[place] = texts = [row[index] or None for row in rows.values()]
            if scanned:
                spans = Spans.of([text.encode() if text else None for text in texts], TEXT)
                spans = scanned[index].replacing(read, spans)
                cells[place] = spans if kept.size == len(spans) else spans[kept]
        values = {path: column(cells[at], inside) for path, (at, inside) in self._places.items()}
        numbers = kept + self._first_line
        self._first_line += states.size
        return Columns(values, reasons[kept], self._separator, numbers, self._doubtful_line), rest

    def _scan(self, text: str) -> tuple[list[Spans], np.ndarray]:
        """The kernel finds the cells in use of each row that is beyond doubt."""
        if not compiled.AVAILABLE:
            return [], np.array([_LEFT if line else _NO_ROW for line in text.split("\n")[:-1]])
        data, header = text.encode(), self._header.cells
        count = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        cells, states = np.empty((len(self._used), count), SPAN), np.empty(count, np.uint8)
        columns = np.full(len(header), -1, np.int32)
        columns[self._used] = range(len(self._used))
        rules = ord(self._separator), self._request.dialect != "unquoted", self._request.most_bytes
        layout = columns, header[self._used[0]].encode()
        compiled.kernel.scan_csv(data, *rules, self._doubtful_cells, *layout, cells, states)
        return [Spans(data, spans) for spans in cells], states

    def _row(self, lines: list[str], at: int, more: bool) -> tuple[list[str] | Reason | None, int]:
        """The cells in use of the row that starts at this line, and the line after that row."""
        line, end = lines[at], at + 1
        quoting = '"' in line and self._request.dialect != "unquoted"
        if len(line) > self._request.most_bytes:
            still_open = quoting and line.count('"') % 2
            return Reason.TOO_LARGE, self._past_limit(lines, at, end) if still_open else end
        cells = line.split(self._separator)
        if quoting:
            try:
                quoted, end = self._quoted(lines, at, more)
            except _PastLimitError as error:
                quoted, end = [], self._past_limit(lines, at, error.args[0])
                if self._request.dialect:
                    return Reason.TOO_LARGE, end
            as_written = self._either_way and len(quoted) < self._width <= len(cells)
            escaped = any(cell[:1] == '"' and '\\"' in cell for cell in cells)
            if not as_written or escaped or end > at + 1:
                cells = quoted
            if not cells:
                self._doubtful_line = self._doubtful_line or self._first_line + at
                return Reason.MALFORMED, end
        cells = list(map(str.strip, cells))
        if not any(cells) or cells == self._header.cells:
            return None, end
        if not self._fits(cells):
            return Reason.MALFORMED, end
        return [cells[place] for place in self._used], end

    def _fits(self, cells: list[str]) -> bool:
        return not self._enclosures.is_short(cells) and extent(cells) <= len(self._header.cells)

    def _quoted(self, lines: list[str], at: int, more: bool) -> tuple[list[str], int]:
        """Parse a row with quotation marks. It has no cells unless the marks are in order."""
        separator, width = self._separator, len(self._header.cells)

        def fed() -> Iterator[str]:
            size = closings = 0
            for number in range(at, len(lines)):
                size += len(line := lines[number]) + 1
                if closings > width:
                    return
                if size > self._request.most_bytes + 1:
                    raise _PastLimitError(number)
                yield line + "\n"
                closings += f'"{separator}' in line.replace('""', "")
            if more:
                raise _UnfinishedError

        reader = csv.reader(fed(), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return [], at + 1
        end = at + reader.line_num
        if end > at + 1 and self._request.dialect is None:
            # Whatever quotes its cells writes rows that fit, so these are two stray marks.
            if not self._fits(cells):
                return [], at + 1
            self._enclosures.note(self._first_line + at, lines[at:end], cells)
        return cells, end

    def _past_limit(self, lines: list[str], at: int, inside: int) -> int:
        """The line after a row that is too large, and has a cell open at the line `inside`."""
        self._enclosures.open_line = self._first_line + at
        end = self._enclosures.follow(self._first_line, lines, inside)
        return end if self._request.dialect else at + 1


def _unescaped(chunks: Iterator[str]) -> Iterator[str]:
    """Turn backslash escapes into the standard's doubled quotation marks."""
    held = ""
    for chunk in chunks:
        text = held + chunk
        held = "\\" * ((len(text) - len(text.rstrip("\\"))) % 2)
        yield _ESCAPED.sub(lambda match: match[1].replace('"', '""'), text.removesuffix(held))
    yield held


class Enclosures:
    """Keeps a quoted cell of several lines from swallowing other users' rows.

    A file that quotes nothing, with a stray mark in each of two rows, can be the same bytes as a
    file with one long quoted cell. One reading would let a user erase the rows between the marks,
    and the other would let a user invent rows. So where they differ, only the dialect can say which
    is meant. Lines are numbered from the top of the file.
    """

    def __init__(
        self, header: Header, places: Mapping[str, ColumnPath], least: int, request: ReadRequest
    ) -> None:
        self._header, self._places, self._least, self._request = header, places, least, request
        self._width = max(extent(header.cells), 1)
        # By a row's first and last line: its further lines, each as a row of its own.
        self._enclosed: dict[tuple[int, int], list[list[str]]] = {}
        # Where a row starts that is past the size limit, and whose quoted cell is still open.
        self.open_line: int | None = None

    def is_short(self, cells: Sequence[str]) -> bool:
        # A row may end early, unless it starts as the last line of a quoted cell does.
        tail = self._request.dialect is None and cells[0].endswith('"')
        return len(cells) < self._least or (tail and len(cells) < self._width)

    def note(self, number: int, lines: Sequence[str], joined: Sequence[str]) -> None:
        """Note that these lines, from this number on, are read as one row of the `joined` cells."""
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
            raise PanstreamError(
                f"line {self.open_line:,}: a quoted cell starts here, passes the size limit of a "
                "row, and has no proper end. If the mark is a stray one, leave "
                f"{self._request.dialect_setting} out, or set it to unquoted if the file quotes "
                "nothing"
            )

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
        return PanstreamError(
            f"line {first:,}: a quotation mark here and one on line {last:,} may enclose one cell, "
            f"or be stray marks with users' rows between them. Set {self._request.dialect_setting} "
            "by what wrote the file: unquoted if it quotes nothing, as a database dump or a script "
            "that joins cells, which keeps each line a row; standard if it quotes cells, as a "
            "spreadsheet or a CSV library, which makes these lines one row; or backslash if it "
            'quotes them and writes \\", as Spark'
        )
