"""Reads a Parquet file some rows at a time, and only the columns in use."""

import itertools
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from panstream.errors import PanstreamError
from panstream.input.files.arrow_values import sizes_of, values_of
from panstream.input.files.pieces import Columns, Request
from panstream.input.files.unpacking import refuse_bombs
from panstream.input.paths import column
from panstream.windows.batch import Reason

# A dictionary can hold one large value for every row, so a step starts small and follows the size.
_FIRST_ROWS, _MOST_ROWS = 16, 1 << 16
_STEP_BYTES = 4 << 20


def parquet_pieces(file: IO[bytes], request: Request) -> Iterator[Columns]:
    size = file.seek(0, 2)
    try:
        # In nanoseconds, an INT96 time in the year 2610 wraps round into 2026.
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        table = pq.ParquetFile(file, **options)
        metadata = table.metadata
        schema = pq.ParquetFile(file, metadata=metadata).schema_arrow
        # Not column by column: asked for a damaged column's metadata, Arrow aborts the process.
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        refuse_bombs("Parquet", sum(group.total_byte_size for group in groups), size)
        routes = {
            path: _route(schema.field(at), inside)
            for path, (at, inside) in request.choose(schema.names).items()
        }
        selected = sorted({".".join(names) for names, _, _ in routes.values()})
        for step, sizes in _steps(table, selected):
            reasons = np.where(sizes > request.most_bytes, Reason.TOO_LARGE, 0).astype(np.uint8)
            values = {}
            for path, ((first, *names), declared, inside) in routes.items():
                array = step.column(first)
                for name in names:
                    array = array.flatten()[array.type.get_field_index(name)]
                values[path] = column(values_of(array, declared, reasons), inside)
            yield Columns(values, reasons)
            request.on_read(size * step.num_rows // max(metadata.num_rows, 1))
    except (pa.ArrowException, OSError, ValueError, OverflowError, LookupError) as error:
        if getattr(error, "errno", None):
            raise
        # Arrow's texts can quote a value.
        raise PanstreamError("the Parquet data is cut off, damaged or encrypted") from None


def _route(field: Any, inside: list[str]) -> tuple[list[str], Any, list[str]]:
    """The narrowest part of a column that can be read alone, its type, and the rest of the path."""
    names = [field.name]
    while inside and pa.types.is_struct(field.type) and field.type.get_field_index(inside[0]) >= 0:
        field, inside = field.type.field(inside[0]), inside[1:]
        names.append(field.name)
    return names, field.type, inside


def _steps(table: Any, selected: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """Rows that take about `_STEP_BYTES` with their dictionaries unpacked, and each one's size."""
    for group in range(table.num_row_groups):
        for step in table.iter_batches(_FIRST_ROWS, [group], selected, use_threads=False):
            sizes = sum(map(sizes_of, step.columns), np.zeros(step.num_rows, np.int64))
            total = int(sizes.sum())
            fitting = _STEP_BYTES * step.num_rows // max(total, 1)
            table.reader.set_batch_size(max(1, min(fitting, 64 * step.num_rows, _MOST_ROWS)))
            marks = np.arange(2 * _STEP_BYTES, total, 2 * _STEP_BYTES)
            cuts = np.searchsorted(np.cumsum(sizes), marks).tolist() if marks.size else []
            for start, end in itertools.pairwise(sorted({0, *cuts, step.num_rows})):
                yield step.slice(start, end - start), sizes[start:end]
