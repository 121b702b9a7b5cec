"""Finds the header of a table, and matches paths to its columns."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median_high, median_low
from typing import NamedTuple

from panstream.config.paths import path_of, steps_of
from panstream.config.values import is_nothing
from panstream.errors import PanstreamError

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


class ColumnPath(NamedTuple):
    column: int
    # The rest of the path, inside the column's value.
    inside: list[str]


# Given a table's columns, it says where each path is, or raises if one that it needs is missing.
Chooser = Callable[[Sequence[str]], dict[str, ColumnPath]]


class Header(NamedTuple):
    # From 1, or the line above the first row where a single column has no name.
    line: int
    separator: str
    cells: list[str]


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\ufeff\u200b-]", "", name).casefold()


def find_places(names: Sequence[str], paths: Iterable[str]) -> dict[str, ColumnPath]:
    plain, places = list(map(plain_name, names)), {}
    for path in paths:
        for start in _beginnings(path):
            alike = [column for column, name in enumerate(plain) if name == plain_name(start)]
            matches = [column for column in alike if names[column] == start] or alike
            if len(matches) > 1:
                raise PanstreamError(f"the header names {start!r} twice")
            if matches:
                places[path] = ColumnPath(matches[0], steps_of(path)[len(steps_of(start)) :])
                break
    return places


def named_header(top: Sequence[str], names: Sequence[str], choose: Chooser) -> Header | None:
    """The first line that has one of these columns. No line below it has a say."""
    wanted = {plain_name(start) for name in names for start in _beginnings(name)}
    title = None
    for number, line in enumerate(top, 1):
        readings = [Header(number, mark, next(_rows([line], mark), [])) for mark in SEPARATORS]
        if naming := [item for item in readings if wanted & set(map(plain_name, item.cells))]:
            header = max(naming, key=lambda item: len(item.cells))
            if sum(map(bool, header.cells)) > 1:
                return header
            # One name alone is a title, unless that column is all that is needed.
            title = title or header
            with contextlib.suppress(PanstreamError):
                choose(header.cells)
                return header
    return title


def widest_header(top: Sequence[str]) -> Header | None:
    """The first line that spans the table, or the name of a single column, which needs none."""
    above = first = None
    for number, line in enumerate(top, 1):
        if re.fullmatch(r'[\s"]*[-+]?[\d.]+[\s"]*', line) or (line.strip() and is_nothing(line)):
            return above or Header(number - 1, ",", [""])
        readings = [Header(number, mark, next(_rows([line], mark), [])) for mark in SEPARATORS]
        for header in sorted(readings, key=lambda item: -len(item.cells)):
            # Read with quoting, one stray mark would make a single row of all the lines below.
            unquoted = (line.split(header.separator) for line in top[number:])
            if _spans(header, _rows(top[number:], header.separator)) or _spans(header, unquoted):
                return header
        if line.strip():
            above, first = readings[0], first or readings[0]
    return first if first and "".join(first.cells).isprintable() else None


def extent(cells: Sequence[str]) -> int:
    """How many cells there are, without the empty ones at the end."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _spans(header: Header, below: Iterable[list[str]]) -> bool:
    rows = list(filter(any, below)) or [header.cells]
    least, most = median_low(map(extent, rows)), median_high(map(len, rows))
    return max(least, 2) <= extent(header.cells) <= most


def _beginnings(path: str) -> list[str]:
    """The names that a column holding this path can have, from the longest."""
    steps = steps_of(path)
    return [path_of(steps[:size]) for size in range(len(steps), 0, -1)] or [path]


def _rows(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    with contextlib.suppress(csv.Error):
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            yield [cell.strip() for cell in row]
