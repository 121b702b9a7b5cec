"""Tells a table's format from its content, and reads the columns that are wanted."""

import io
import itertools
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from panstream.errors import PanstreamError
from panstream.input import paths
from panstream.input.files import json_documents
from panstream.input.files.headers import Place, find_places
from panstream.input.files.unpacking import PARQUET_MAGIC, Text, line_groups
from panstream.input.formats.parsing import needing_extra
from panstream.tools.tables import delimited
from panstream.tools.tables.column import Column, ColumnBuilder

_HEADER_LINES = 50
_MOST_LINE_CHARACTERS = 16 << 20


class File(NamedTuple):
    name: str
    data: bytes


# A mapping gives each column's cells, as a pandas DataFrame does.
Source = str | os.PathLike[str] | Mapping[str, Iterable[Any]] | File
Table = dict[str, Column]
_Chooser = Callable[[Sequence[str]], dict[str, Place]]


def read_table(source: Source, wanted: Sequence[str] = (), *, require: bool = True) -> Table:
    """Every column, if none is named. Unless they are required, some names may be absent."""

    def choose(names: Sequence[str]) -> dict[str, Place]:
        if not wanted:
            return _every_place(names)
        places = find_places(names, wanted)
        if (missing := [name for name in wanted if name not in places]) and (require or not places):
            raise PanstreamError(f"there is no column {' or '.join(map(repr, missing))}")
        return {name: places[name] for name in wanted if name in places}

    if isinstance(source, str | os.PathLike):
        source = File(os.fspath(source), Path(source).read_bytes())
    if not isinstance(source, File):
        return _checked(_from_mapping(source, choose))
    try:
        if source.data.startswith(PARQUET_MAGIC):
            with needing_extra("parquet"):
                from panstream.tools.tables.parquet import ParquetColumns
            return _checked(_from_mapping(ParquetColumns(source.data), choose))
        return _checked(_from_text(source.data, wanted, choose))
    except PanstreamError as error:
        raise PanstreamError(f"{source.name}: {error}") from None


def holds_releases(file: File) -> bool:
    try:
        head = next(_chunks(file.data), "").lstrip()
    except PanstreamError:
        return False
    return head.startswith(("{", "[")) and all(f'"{key}"' in head for key in ("schema", "privacy"))


def _chunks(data: bytes) -> Iterator[str]:
    return Text(io.BytesIO(data), lambda _: None).chunks()


def _every_place(names: Sequence[str]) -> dict[str, Place]:
    places = {}
    for column, name in enumerate(map(str.strip, names)):
        if name in places and name:
            raise PanstreamError(f"the header names {name!r} twice")
        if name or not column:
            places[name] = Place(column, [])
    return places


def _checked(table: Table) -> Table:
    if len(sizes := set(map(len, table.values()))) > 1:
        raise PanstreamError("the columns differ in length")
    if not any(sizes):
        raise PanstreamError("the table has no rows")
    return table


def _from_mapping(cells: Mapping[str, Iterable[Any]], choose: _Chooser) -> Table:
    keys, table = list(cells.keys()), {}
    for name, place in choose(list(map(str, keys))).items():
        builder = ColumnBuilder(name)
        values = cells[keys[place.column]]
        builder.add_values(paths.column(list(values), place.inside) if place.inside else values)
        table[name] = builder.finish()
    return table


def _from_text(data: bytes, wanted: Sequence[str], choose: _Chooser) -> Table:
    chunks = _chunks(data)
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    if not head.strip():
        raise PanstreamError("the file is empty")
    if json_documents.is_document(head):
        return _from_json(json_documents.record_groups(chunks, _MOST_LINE_CHARACTERS), choose)
    groups = line_groups(chunks, _MOST_LINE_CHARACTERS)
    if head.lstrip().startswith("{"):
        return _from_json(groups, choose)

    header = delimited.find_header(head.split("\n", _HEADER_LINES)[:_HEADER_LINES], wanted)
    places = choose(header.cells)
    builders = {name: ColumnBuilder(name, header.separator) for name in places}
    for rows in delimited.row_groups(itertools.chain.from_iterable(groups), header):
        for name, place in places.items():
            cells = map(operator.itemgetter(place.column), rows)
            if place.inside:
                builders[name].add_values(paths.column(list(cells), place.inside))
            else:
                builders[name].add_texts(cells)
    return {name: builder.finish() for name, builder in builders.items()}


def _from_json(groups: Iterable[list[str]], choose: _Chooser) -> Table:
    records: list[dict[str, Any]] = []
    for line in itertools.chain.from_iterable(groups):
        if line := line.lstrip("\ufeff").strip():
            try:
                record = json.loads(line, strict=False)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise PanstreamError(f"record {len(records) + 1:,} is not a JSON object")
            records.append(record)
    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    return _from_mapping(
        {key: map(operator.methodcaller("get", key), records) for key in keys}, choose
    )
