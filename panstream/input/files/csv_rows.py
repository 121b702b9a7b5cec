"""Reads delimited text as people save it: any common separator, a title, empty rows."""

import csv
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.files.headers import beginnings, find_places, plain_name, require_columns
from panstream.input.native import compiled
from panstream.input.native.csv_scanner import Columns, CsvScanner, Row, columns_of
from panstream.input.numbers import NumberColumn
from panstream.input.paths import column
from panstream.windows.batch import Batch, Reason

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}

_ROWS_PER_BATCH = 20_000
_CHARACTERS_PER_BATCH = 4 << 20


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def find_header(lines: Sequence[str], builder: BatchBuilder) -> Header | None:
    """The first line that names the most of the fields in use, a user field among them."""
    wanted = {path: set(map(plain_name, beginnings(path))) for path in builder.paths}
    best, best_score = None, 0
    for (number, line), separator in itertools.product(enumerate(lines), SEPARATORS):
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            continue
        names = set(map(plain_name, cells))
        found = {path for path, spellings in wanted.items() if spellings & names}
        if not found.isdisjoint(builder.events.user) and len(found) > best_score:
            best, best_score = Header(number, separator, cells), len(found)
    return best


def csv_batches(blocks: Iterator[str], header: Header, builder: BatchBuilder) -> Iterator[Batch]:
    """`blocks` of whole lines start at the top of the file. An empty cell is an absent value."""
    try:
        places = find_places(header.cells, builder.paths)
        require_columns(places, builder)
    except PanstreamError as error:
        raise PanstreamError(f"line {header.line + 1}: {error}") from None
    # An id stays text, whatever else its column is used for.
    ranged = set(builder.ranged) - {*builder.events.user, builder.events.time}
    numbers = {path: NumberColumn(path, header.separator) for path in ranged & places.keys()}
    used = sorted({place.column for place in places.values()})
    table = _Table(blocks, header, used, builder.events.max_record_bytes)
    # How a number is read depends on the others in its batch, so those batches keep their size.
    for cells, reasons in table.groups(scanning=compiled.AVAILABLE and not numbers):
        absent: Sequence[object] = [None] * reasons.size
        columns = dict.fromkeys(builder.paths, absent)
        for path, place in places.items():
            columns[path] = column(cells[used.index(place.column)], place.inside)
        columns |= {path: reader.read(columns[path]) for path, reader in numbers.items()}
        yield builder.build(columns, reasons)


class _Table:
    """Gives the cells at `places` of each row that holds anything."""

    def __init__(
        self, blocks: Iterator[str], header: Header, places: list[int], most_characters: int
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), most_characters))
        self._header, self._places, self._most = header, places, most_characters
        self._blocks = _without_lines(blocks, header.line + 1)
        # The lines of a block that is read row by row, and how many of the file's came before.
        self._lines: deque[str] = deque()
        self._lines_read = header.line + 1
        # The characters of the row being read, and the number of its first line.
        self._size = 0
        self._first_line = 0

    def groups(self, *, scanning: bool) -> Iterator[Columns]:
        header, width = self._header, len(self._places)
        scanner = CsvScanner(header.cells, header.separator, self._places, self._most, self._lone)
        group: list[Row] = []
        characters = 0
        for block in self._blocks:
            if scanning and (scanned := scanner.scan(block, lines := block.count("\n"))):
                self._lines_read += lines
                if group:
                    yield columns_of(group, width)
                    group, characters = [], 0
                if scanned[1].size:
                    yield scanned
                continue
            self._lines.extend(block.split("\n")[:-1])
            for row in self._rows():
                group.append(row)
                characters += self._size
                if len(group) >= _ROWS_PER_BATCH or characters >= _CHARACTERS_PER_BATCH:
                    yield columns_of(group, width)
                    group, characters = [], 0
        if group:
            yield columns_of(group, width)

    def _chosen(self, row: list[str]) -> Row | None:
        header = self._header.cells
        if not "".join(row).strip() or row == header:
            return None
        if len(row) <= self._places[-1] or "".join(row[len(header) :]).strip():
            return Reason.MALFORMED
        return [row[place].strip() for place in self._places]

    def _reader(self, lines: Iterable[str]) -> Any:
        separator = self._header.separator
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)

    def _lone(self, text: str) -> Row | None:
        """A whole row, whose quotation marks are in order."""
        return self._chosen(next(self._reader([text])))

    def _rows(self) -> Iterator[Row]:
        """Until a row ends where a block does."""
        reader = self._reader(self._fed())
        while self._lines:
            self._size, self._first_line = 0, self._lines_read + 1
            try:
                row = next(reader)
            except csv.Error:
                if self._lines_read > self._first_line:
                    raise self._never_closed() from None
                yield Reason.MALFORMED
                continue
            if self._size > self._most + 1:
                yield Reason.TOO_LARGE
            elif chosen := self._chosen(row):
                yield chosen

    def _fed(self) -> Iterator[str]:
        while True:
            if not self._lines:
                if not (block := next(self._blocks, None)):
                    return
                self._lines.extend(block.split("\n")[:-1])
            line, continues = self._lines.popleft(), self._size > 0
            self._lines_read += 1
            self._size += len(line) + 1
            if self._size <= self._most + 1:
                yield line + "\n"
            elif continues:
                raise self._never_closed()
            else:
                yield "\n"

    def _never_closed(self) -> PanstreamError:
        """It has swallowed rows, and nothing says where it should have closed."""
        return PanstreamError(
            f"line {self._first_line}: a quotation mark is never closed, "
            "or not within events.max_record_size"
        )


def _without_lines(blocks: Iterator[str], count: int) -> Iterator[str]:
    for block in blocks:
        *dropped, rest = block.split("\n", count)
        count -= len(dropped)
        if rest:
            yield rest
