"""Rows as an Arrow table, and as the bytes of a file, which has the groups' columns too."""

import io
import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from panstream.report.rows.groups import GroupColumns
from panstream.report.rows.row import DAYS, NUMBERS, TIMES, Row, csv_lines, without_formula
from panstream.report.rows.workbook import as_workbook

_TYPES = {
    **dict.fromkeys(TIMES, pa.timestamp("ms", "UTC")),
    **dict.fromkeys(DAYS, pa.date32()),
    **dict.fromkeys(NUMBERS, pa.float64()),
    "final": pa.bool_(),
}
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Row._fields])
# A spreadsheet that splits at semicolons or tabs starts a cell after these, even in quotes.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[=+\-@])')


def as_arrow(rows: Sequence[Row]) -> pa.Table:
    columns = {name: [row[place] for row in rows] for place, name in enumerate(Row._fields)}
    return pa.table(columns).cast(_SCHEMA)


def as_parquet(rows: Sequence[Row]) -> bytes:
    table, groups, file = as_arrow(rows), GroupColumns(rows), io.BytesIO()
    for name, values in zip(groups.names, zip(*map(groups.of, rows), strict=True), strict=True):
        table = table.append_column(name, pa.array(values, pa.string()))
    pq.write_table(table, file)
    return file.getvalue()


def as_csv_file(rows: Sequence[Row]) -> bytes:
    groups = GroupColumns(rows)
    lines = ((*without_formula(row), *map(_inert, groups.of(row))) for row in rows)
    return csv_lines([(*Row._fields, *map(_inert, groups.names))]) + csv_lines(lines)


def _inert(text: str | None) -> str | None:
    return text and _INNER_FORMULA.sub("'", text)


WRITERS: dict[str, Callable[[Sequence[Row]], bytes]] = {
    ".csv": as_csv_file,
    ".xlsx": as_workbook,
    ".parquet": as_parquet,
}
