"""Reads whole tables into memory, from files as people save them or from Python objects.

Any row that cannot be read is an error, and no error quotes a cell.
"""

import functools
import io
import itertools
import json
import math
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from panstream.config.values import DecimalMark, Dialect, field_text, is_nothing
from panstream.errors import PanstreamError
from panstream.input import advice
from panstream.input.columns import field_texts, unwrap
from panstream.input.files.headers import Chooser, ColumnPath, find_places
from panstream.input.files.parts import Columns, Input, ReadRequest, ignore, naming
from panstream.input.files.tables import read_pieces
from panstream.input.files.unpacking import text_of, unpacked
from panstream.input.formats.json_records import json_parser
from panstream.input.native.spans import Spans
from panstream.input.numbers import EITHER_WAY, plain_number, usual_mark
from panstream.input.values import (
    Float32,
    plain_values,
    without_union,
)
from panstream.input.values import column as at_path
from panstream.numerics.readings import Floats

Codes = NDArray[np.int64]

# Three zeros after a mark may be thousands.
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:[.,](?:0{0,2}|0{4,}))?")
_UNIT = re.compile(r"(?<=\d) ?([^\W\d]+|%)$")

_MOST_ROW_BYTES = 16 << 20
_DIALECT_OPTION = "--dialect"


@dataclass(frozen=True)
class Column:
    name: str
    # An absent value is "".
    texts: list[str]
    codes: Codes
    # It settles numbers such as 1,250.
    decimal_mark: DecimalMark = "."

    def __len__(self) -> int:
        return self.codes.size

    def numbers(self) -> Floats:
        """Each text's number: NaN where it is missing, and infinite where it is no number."""
        if len(set(map(_unit, self.texts)) - {None}) > 1:
            return np.full(len(self.texts), math.inf)
        return np.array([_number(text, self.decimal_mark) for text in self.texts], float)

    def whole_numbers(self) -> Floats:
        """Like `numbers`, but only plain digits count, so that nothing is guessed."""
        return np.array(list(map(_whole_number, self.texts)), float)

    def scale(self) -> Floats | None:
        """Its `numbers`, unless it holds categories."""
        filled = (text for text in self.texts if not _is_missing(text))
        if not all(any(map(str.isdigit, text)) for text in itertools.islice(filled, 100)):
            return None
        numbers = self.numbers()
        return None if np.isinf(numbers).any() or np.isnan(numbers).all() else numbers

    def refuse(self, bad_texts: NDArray[np.bool_], problem: str) -> None:
        """Names the first row that holds one of these."""
        if bad_texts.any():
            row = int(np.argmax(bad_texts[self.codes])) + 1
            where = f"column {self.name!r}, " if self.name else ""
            raise PanstreamError(f"{where}row {row:,}: {problem}")


class ColumnBuilder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._known: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._parts: list[Codes] = []

    def add(self, values: Iterable[object]) -> None:
        kind, codes = getattr(values, "dtype", None), None
        if isinstance(values, Spans):
            texts = field_texts(values)
            values, codes = texts.distinct, texts.codes
        elif isinstance(kind, np.dtype) and kind.kind in "biuf":
            values, codes = np.unique(np.asarray(values), return_inverse=True)
        cells = (value if type(value) is str else _text(value) for value in values)
        known = np.fromiter(map(self._known.__getitem__, cells), np.int64)
        self._parts.append(known if codes is None else known[codes])

    def finish(self) -> Column:
        """Build the column, in which spellings of one value, such as 1 and 1.0, become one."""
        texts, merged = coded(field_text(text) or "" for text in self._known)
        return Column(self._name, texts, merged[np.concatenate(self._parts)])


def coded(cells: Iterable[str]) -> tuple[list[str], Codes]:
    known: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(known.__getitem__, cells), np.int64)
    return list(known), codes


def _text(value: object) -> str:
    if type(value) in (int, bool):
        return str(value)
    if isinstance(value, np.float32):
        value = Float32(value.item())
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    (value,) = plain_values([without_union(value)])
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    if value is None or type(value).__name__ == "NAType":  # pandas' missing value
        return ""
    if isinstance(value, int | float):
        return "" if math.isnan(value) else field_text(value) or ""
    return str(value)


def _unit(text: str) -> str | None:
    match = _UNIT.search(text)
    return match[1] if match else None


def _is_missing(text: str) -> bool:
    return is_nothing(text) or text in ("-", "?")


def _whole_number(text: str) -> float:
    if _is_missing(text):
        return math.nan
    match = _WHOLE.fullmatch(text)
    return float(match[1]) if match else math.inf


def _number(text: str, mark: DecimalMark) -> float:
    """Read 3M as 3. The caller sees to it that all have the same unit."""
    if _is_missing(text):
        return math.nan
    try:
        return float(plain_number(_UNIT.sub("", text), mark))
    except ValueError:
        return math.inf


class File(NamedTuple):
    name: str
    # Its content, or the path of a file or a folder.
    data: bytes | Path
    dialect: Dialect | None = None
    decimal_mark: DecimalMark | None = None
    warn: Callable[[str], None] = warnings.warn


Table = dict[str, Column]
# A mapping gives each column's cells, as a pandas DataFrame does.
_Cells = Mapping[str, Iterable[Any]]
Source = str | os.PathLike[str] | _Cells | File | Table


def read_table(source: Source, wanted: Sequence[str] = (), *, require: bool = True) -> Table:
    """Read the wanted columns, or else all. Unless they are required, some may be absent."""
    if isinstance(source, dict) and isinstance(next(iter(source.values()), None), Column):
        return cast(Table, source)  # a command has read it already

    def choose(names: Sequence[str]) -> dict[str, ColumnPath]:
        places = find_places(names, wanted) if wanted else _every_place(names)
        if (missing := [name for name in wanted if name not in places]) and (require or not places):
            raise PanstreamError(_lacking(missing))
        return places

    if isinstance(source, str | os.PathLike):
        source = File(os.fspath(source), Path(source))
    if not isinstance(source, File):
        return _checked(_table([_chosen(cast(_Cells, source), choose)]))
    if not source.data:
        raise PanstreamError(f"{source.name}: the file is empty")
    no_header = _lacking(wanted) if wanted else "there is no table"
    rules = _MOST_ROW_BYTES, source.dialect, _DIALECT_OPTION
    request = ReadRequest(choose, wanted, no_header, *rules, whole_rows=True)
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


def _read(
    file: File, request: ReadRequest, on_separator: Callable[[str], None]
) -> Iterator[_Cells]:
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
        name: at_path(list(used[at]), inside) if inside else used[at]
        for name, (at, inside) in places.items()
    }


def _every_place(names: Sequence[str]) -> dict[str, ColumnPath]:
    """Place every named column, and a first unnamed one, which may hold the labels of the rows."""
    places: dict[str, ColumnPath] = {}
    for column, name in enumerate(map(str.strip, names)):
        if name in places and name:
            raise PanstreamError(f"the header names {name!r} twice")
        if name or not any(places):
            places[name] = ColumnPath(column, [])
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
