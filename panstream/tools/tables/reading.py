"""Reads the columns that a tool wants, all at once. Any row that cannot be read is an error."""

import functools
import io
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from panstream.config.values import DecimalMark, Dialect
from panstream.errors import PanstreamError
from panstream.input import advice, paths
from panstream.input.files.headers import Chooser, Place, find_places
from panstream.input.files.parts import Input, naming
from panstream.input.files.pieces import Columns, Request, ignore
from panstream.input.files.tables import read_pieces
from panstream.input.files.unpacking import text_of, unpacked
from panstream.input.formats.json_records import json_parser
from panstream.input.numbers import EITHER_WAY, usual_mark
from panstream.input.records import unwrap
from panstream.tools.tables.column import Column, ColumnBuilder

_MOST_ROW_BYTES = 16 << 20
_DIALECT_OPTION = "--dialect"


class File(NamedTuple):
    name: str
    # Its content, or the path of a file or a folder.
    data: bytes | Path
    dialect: Dialect | None = None
    decimal_mark: DecimalMark | None = None
    warn: Callable[[str], None] = warnings.warn


# A mapping gives each column's cells, as a pandas DataFrame does.
Source = str | os.PathLike[str] | Mapping[str, Iterable[Any]] | File
Table = dict[str, Column]
_Cells = Mapping[str, Iterable[Any]]


def read_table(source: Source, wanted: Sequence[str] = (), *, require: bool = True) -> Table:
    """Every column, if none is named. Unless they are required, some names may be absent."""

    def choose(names: Sequence[str]) -> dict[str, Place]:
        places = find_places(names, wanted) if wanted else _every_place(names)
        if (missing := [name for name in wanted if name not in places]) and (require or not places):
            raise PanstreamError(_lacking(missing))
        return places

    if isinstance(source, str | os.PathLike):
        source = File(os.fspath(source), Path(source))
    if not isinstance(source, File):
        return _checked(_table([_chosen(source, choose)]))
    if not source.data:
        raise PanstreamError(f"{source.name}: the file is empty")
    no_header = _lacking(wanted) if wanted else "there is no table"
    rules = _MOST_ROW_BYTES, source.dialect, _DIALECT_OPTION
    request = Request(choose, wanted, no_header, *rules, whole_rows=True)
    separators = {","}
    table = _table(_read(source, request, separators.add))
    mark = source.decimal_mark or min(map(usual_mark, separators))
    table = {name: replace(item, decimal_mark=mark) for name, item in table.items()}
    texts = (text for item in table.values() for text in item.texts)
    if len(separators) > 1 and not source.decimal_mark and any(map(EITHER_WAY.search, texts)):
        source.warn(f"{source.name}: {advice.numbers(mark, '--decimal-mark')}")
    with naming(source.name):
        return _checked(table)


def holds_releases(file: File) -> bool:
    if isinstance(file.data, Path):
        return False
    try:
        head = next(text_of(unpacked(io.BytesIO(file.data), ignore)[0])[0], "").lstrip()
    except PanstreamError:
        return False
    keys = (re.search(rf'"{key}"\s*:', head) for key in ("schema", "privacy"))
    return head.startswith(("{", "[")) and all(keys)


def _lacking(names: Sequence[str]) -> str:
    return f"there is no column {' or '.join(map(repr, names))}"


def _read(file: File, request: Request, on_separator: Callable[[str], None]) -> Iterator[_Cells]:
    source: Input = file.data if isinstance(file.data, Path) else io.BytesIO(file.data)
    parser, warn = json_parser(None), functools.cache(file.warn)
    records: list[dict[str, Any]] = []
    for part, piece in read_pieces(source, file.name, request):
        if isinstance(piece, Columns):
            _refuse_bad_rows(part.name, piece)
            if piece.doubtful_line:
                warn(advice.quoting(part.name, piece.doubtful_line, _DIALECT_OPTION))
            on_separator(piece.separator or ",")
            yield piece.values
            continue
        values = piece.values if piece.typed else parser.parse_all(piece.values, _MOST_ROW_BYTES)
        for record in unwrap(list(values), None)[0]:
            if type(record) is not dict:
                number = len(records) + 1
                raise PanstreamError(f"{part.name}: record {number:,} is not a JSON object")
            records.append(part.partition | record if part.partition else record)
    if records:
        keys = dict.fromkeys(itertools.chain.from_iterable(records))
        with naming(file.name):
            cells = {key: map(dict.get, records, itertools.repeat(key)) for key in keys}
            yield _chosen(cells, request.choose)


def _refuse_bad_rows(name: str, piece: Columns) -> None:
    if not piece.reasons.any():
        return
    if piece.lines is None:
        raise PanstreamError(f"{name}: a row is over 16 MiB, or holds text that is not UTF-8")
    line = int(piece.lines[np.argmax(piece.reasons != 0)])
    if piece.doubtful_line == line:
        raise PanstreamError(advice.quoting(name, line, _DIALECT_OPTION))
    raise PanstreamError(f"{name}: line {line:,}: the row's cells do not match the header's")


def _chosen(cells: _Cells, choose: Chooser) -> _Cells:
    keys = list(cells.keys())
    places = choose(list(map(str, keys)))
    used = {at: cells[keys[at]] for at, _ in places.values()}
    used = {at: list(item) if isinstance(item, Iterator) else item for at, item in used.items()}
    return {
        name: paths.column(list(used[at]), inside) if inside else used[at]
        for name, (at, inside) in places.items()
    }


def _every_place(names: Sequence[str]) -> dict[str, Place]:
    """Of the columns without a name, only the one that may hold the labels of the rows."""
    places: dict[str, Place] = {}
    for column, name in enumerate(map(str.strip, names)):
        if name in places and name:
            raise PanstreamError(f"the header names {name!r} twice")
        if name or not any(places):
            places[name] = Place(column, [])
    return places


def _table(pieces: Iterable[_Cells]) -> Table:
    builders: dict[str, ColumnBuilder] = {}
    for cells in pieces:
        for name, values in cells.items():
            builders.setdefault(name, ColumnBuilder(name)).add(values)
    return {name: builder.finish() for name, builder in builders.items()}


def _checked(table: Table) -> Table:
    if len(sizes := set(map(len, table.values()))) > 1:
        raise PanstreamError("the columns differ in length, or the parts differ in their columns")
    if not any(sizes):
        raise PanstreamError("the table has no rows")
    # A spreadsheet's table need not start in its first column.
    return {name: item for name, item in table.items() if name or item.texts != [""]} or table
