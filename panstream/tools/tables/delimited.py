"""Reads CSV with any common separator, below a title, and around empty rows."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from panstream.errors import PanstreamError
from panstream.input.files.csv_rows import SEPARATORS, Header
from panstream.input.files.headers import plain_name

_ROWS_PER_GROUP = 500


def find_header(top: Sequence[str], wanted: Sequence[str]) -> Header:
    """The line that names the most of `wanted`, or else the first that is as wide as the table."""
    names = set(map(plain_name, wanted))
    lines = {
        separator: [Header(at, separator, _cells(line, separator)) for at, line in enumerate(top)]
        for separator in SEPARATORS
    }

    def naming(line: Header) -> tuple[int, int]:
        return len(names.intersection(map(plain_name, line.cells))), _filled(line)

    best = max(itertools.chain(*lines.values()), key=naming)
    if naming(best)[0]:
        return best

    def usual(separator: str) -> tuple[bool, int, int]:
        widths = Counter(len(line.cells) for line in lines[separator] if _filled(line))
        width, times = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        return width > 1, times, width

    separator = max(SEPARATORS, key=usual)
    rows = [line for line in lines[separator] if len(line.cells) == usual(separator)[2]]
    if (widest := max(map(_filled, rows))) > 1:
        # A title fills one cell, and a header may leave its corner empty.
        return next(line for line in rows if _filled(line) >= max(widest - 1, 2))
    return _above_the_numbers([line for line in rows if _filled(line)])


def row_groups(lines: Iterator[str], header: Header) -> Iterator[list[list[str]]]:
    """The rows below the header that hold anything. `lines` start at the top of the file."""
    width = max((at + 1 for at, cell in enumerate(header.cells) if cell.strip()), default=1)
    below = (line + "\n" for line in itertools.islice(lines, header.line + 1, None))
    reader = csv.reader(below, delimiter=header.separator, skipinitialspace=True, strict=True)
    group, done = [], 0

    def error(problem: str) -> PanstreamError:
        return PanstreamError(f"line {header.line + done + 2:,}: {problem}")

    try:
        for row in reader:
            if any(row) and row != header.cells:
                if len(row) != width and (len(row) < width or any(row[width:])):
                    raise error(f"the row has {len(row)} cells, and the header has {width}")
                group.append(row)
                if len(group) == _ROWS_PER_GROUP:
                    yield group
                    group = []
            done = reader.line_num
    except csv.Error:
        raise error("a quotation mark is misplaced or never closed, or a cell is huge") from None
    yield group


def _above_the_numbers(rows: list[Header]) -> Header:
    """A single column needs no header."""
    if not rows:
        raise PanstreamError("there is no table in this file")
    for at, row in enumerate(rows):
        if "".join(row.cells).strip().strip("+-").replace(".", "").isdigit():
            return rows[at - 1] if at else Header(row.line - 1, row.separator, [""])
    return rows[0]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _filled(line: Header) -> int:
    return sum(bool(cell.strip()) for cell in line.cells)
