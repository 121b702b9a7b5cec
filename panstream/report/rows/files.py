"""Rows as an Arrow table, and as the bytes of a file, which has the groups' columns too."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from panstream.errors import PanstreamError
from panstream.report.rows.groups import GroupColumns
from panstream.report.rows.row import DAYS, NUMBERS, TIMES, Row, csv_lines, without_formula

_TYPES = {
    **dict.fromkeys(TIMES, pa.timestamp("ms", "UTC")),
    **dict.fromkeys(DAYS, pa.date32()),
    **dict.fromkeys(NUMBERS, pa.float64()),
    "final": pa.bool_(),
}
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Row._fields])
_MOST_SHEET_ROWS = 1_048_575
_WIDTHS = {
    **dict.fromkeys((*TIMES, "query", "flags", "timezone"), 20),
    **dict.fromkeys(("group", "statistic"), 26),
}
_DATE_FORMATS = dict.fromkeys(TIMES, "yyyy-mm-dd hh:mm:ss") | dict.fromkeys(DAYS, "yyyy-mm-dd")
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


def as_workbook(rows: Iterable[Row]) -> bytes:
    """The rows as a workbook. Cells are typed, so that text never becomes a formula or a link."""
    rows = list(rows)
    if len(rows) > _MOST_SHEET_ROWS:
        raise PanstreamError(
            f"{len(rows):,} rows are more than the {_MOST_SHEET_ROWS:,} that a sheet holds; "
            "write .csv or .parquet"
        )
    groups, file = GroupColumns(rows), io.BytesIO()
    names = (*Row._fields, *groups.names)
    with xlsxwriter.Workbook(file, {"remove_timezone": True, "constant_memory": True}) as workbook:
        sheet, bold = workbook.add_worksheet("releases"), workbook.add_format({"bold": True})
        dates = {name: workbook.add_format({"num_format": x}) for name, x in _DATE_FORMATS.items()}
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(rows), len(names) - 1)
        for column, name in enumerate(names):
            sheet.set_column(column, column, _WIDTHS.get(name, 12))
            _write_text(sheet, 0, column, name, bold)
        for line, row in enumerate(rows, 1):
            for column, value in enumerate((*row, *groups.of(row))):
                if not isinstance(value, str) or not value:
                    sheet.write(line, column, value)
                elif style := dates.get(names[column]):
                    sheet.write_datetime(line, column, datetime.fromisoformat(value), style)
                else:
                    _write_text(sheet, line, column, value)
    return file.getvalue()


def _write_text(sheet: Any, line: int, column: int, text: str, *style: object) -> None:
    # XlsxWriter 3.2 takes such text for its own markup, and copies it into the file unescaped.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(line, column, text[0], text[1], text[2:], *style)
    else:
        sheet.write_string(line, column, text, *style)


WRITERS: dict[str, Callable[[Sequence[Row]], bytes]] = {
    ".csv": as_csv_file,
    ".xlsx": as_workbook,
    ".parquet": as_parquet,
}
