"""Rows as an Arrow table, and as the bytes of a file."""

import io
from collections.abc import Callable, Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from panstream.errors import PanstreamError
from panstream.report.rows.row import TIMES, Row, as_csv

_TYPES = {
    **dict.fromkeys(TIMES, pa.timestamp("ms", "UTC")),
    **dict.fromkeys(("k", "value", "low", "high"), pa.float64()),
    "final": pa.bool_(),
}
_SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Row._fields])
_MOST_SHEET_ROWS = 1_048_575
_WIDTHS = {**dict.fromkeys((*TIMES, "query", "flags"), 20), "group": 26, "statistic": 26}


def as_arrow(rows: Sequence[Row]) -> pa.Table:
    columns = {name: [row[place] for row in rows] for place, name in enumerate(Row._fields)}
    return pa.table(columns).cast(_SCHEMA)


def as_parquet(rows: Sequence[Row]) -> bytes:
    file = io.BytesIO()
    pq.write_table(as_arrow(rows), file)
    return file.getvalue()


def as_workbook(rows: Sequence[Row]) -> bytes:
    """The rows as a workbook. Cells are typed, so that text never becomes a formula or a link."""
    if len(rows) > _MOST_SHEET_ROWS:
        raise PanstreamError(
            f"{len(rows):,} rows are more than the {_MOST_SHEET_ROWS:,} that a sheet holds; "
            "write .csv or .parquet"
        )
    file = io.BytesIO()
    options = {"remove_timezone": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(file, options | {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet("releases")
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(rows), len(Row._fields) - 1)
        for column, name in enumerate(Row._fields):
            sheet.set_column(column, column, _WIDTHS.get(name, 12))
        sheet.write_row(0, 0, Row._fields, workbook.add_format({"bold": True}))
        for line, row in enumerate(rows, 1):
            for column, (name, value) in enumerate(zip(Row._fields, row, strict=True)):
                if not isinstance(value, str) or not value:
                    sheet.write(line, column, value)
                elif name in TIMES:
                    sheet.write_datetime(line, column, datetime.fromisoformat(value))
                else:
                    sheet.write_string(line, column, value)
    return file.getvalue()


WRITERS: dict[str, Callable[[Sequence[Row]], bytes]] = {
    ".csv": as_csv,
    ".xlsx": as_workbook,
    ".parquet": as_parquet,
}
