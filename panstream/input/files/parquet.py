"""Reads a Parquet file a few rows at a time, and only the columns in use."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.files.headers import Place, find_places, require_columns
from panstream.input.files.unpacking import EXPANSION_FREE_BYTES, MOST_EXPANSION
from panstream.input.records import build_rows
from panstream.windows.batch import Batch, Reason

# A dictionary can hold one large value for every row, so a step starts small and follows the size.
_FIRST_ROWS, _MOST_ROWS = 16, 8192
_STEP_BYTES = 4 << 20
_BUFFER_BYTES = 1 << 20


def parquet_batches(
    file: BinaryIO, builder: BatchBuilder, on_read: Callable[[int], None]
) -> Iterator[Batch]:
    size = file.seek(0, 2)
    try:
        table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        places = _places(table.schema_arrow, builder)
        selected = sorted({_selector(table.schema_arrow, place) for place in places.values()})
        refuse_bombs(table.metadata, size)
        names = {
            path.removesuffix("".join(f".{part}" for part in place.inside)): place.column
            for path, place in places.items()
        }
        sources = {name: table.schema_arrow.names[column] for name, column in names.items()}
        for step in _steps(table, selected):
            records = _records(step, sources, builder.events.max_record_bytes)
            yield build_rows(builder, records, typed=True).batch
            on_read(size * step.num_rows // max(table.metadata.num_rows, 1))
    except (pa.ArrowException, OSError, ValueError, OverflowError, LookupError) as error:
        if getattr(error, "errno", None):
            raise
        # Arrow's texts can quote a value.
        raise PanstreamError("the Parquet data is cut off, damaged or encrypted") from None


def _places(schema: Any, builder: BatchBuilder) -> dict[str, Place]:
    wrapper = builder.events.batch
    if wrapper and (wrapped := find_places(schema.names, [wrapper])):
        return find_places(schema.names, builder.paths - builder.key_paths) | wrapped
    places = find_places(schema.names, builder.paths - builder.key_paths)
    require_columns(places, builder)
    return places


def _selector(schema: Any, place: Place) -> str:
    """The column, or as narrow a part of it as can be read alone."""
    field = schema.field(place.column)
    names = [field.name]
    for part in place.inside:
        if not pa.types.is_struct(field.type) or field.type.get_field_index(part) < 0:
            break
        field = field.type.field(part)
        names.append(part)
    return ".".join(names)


def refuse_bombs(metadata: Any, file_bytes: int) -> None:
    """Not column by column: asked for a damaged column's metadata, Arrow aborts the process."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    unpacked_bytes = sum(group.total_byte_size for group in groups)
    if unpacked_bytes > max(EXPANSION_FREE_BYTES, MOST_EXPANSION * file_bytes):
        raise PanstreamError(
            f"the Parquet data expands over {MOST_EXPANSION} times, as a compression bomb does"
        )


def _steps(table: Any, selected: Sequence[str]) -> Iterator[Any]:
    for group in range(table.num_row_groups):
        steps = table.iter_batches(_FIRST_ROWS, [group], selected, use_threads=False)
        for step in steps:
            fitting = _STEP_BYTES * step.num_rows // max(step.nbytes, 1)
            table.reader.set_batch_size(max(1, min(fitting, 4 * step.num_rows, _MOST_ROWS)))
            yield step


def _records(step: Any, sources: dict[str, str], most_bytes: int) -> list[Any]:
    """Each row as an object, with each column under the path that the config has for it."""
    records: list[Any] = [{} for _ in range(step.num_rows)]
    for path, name in sources.items():
        *outer, last = path.split(".")
        for record, value in zip(records, plain_values(step.column(name)).to_pylist(), strict=True):
            for part in outer:
                record = record.setdefault(part, {})
                if type(record) is not dict:
                    break
            else:
                record[last] = value
    if step.nbytes > most_bytes:
        for row in _over(step, most_bytes):
            records[row] = Reason.TOO_LARGE
    return records


def _over(step: Any, most_bytes: int, first: int = 0) -> Iterator[int]:
    """The rows whose columns in use take more than this."""
    if step.nbytes <= most_bytes:
        return
    if step.num_rows == 1:
        yield first
        return
    half = step.num_rows // 2
    yield from _over(step.slice(0, half), most_bytes, first)
    yield from _over(step.slice(half), most_bytes, first + half)


def plain_values(array: Any) -> Any:
    """With times as ISO 8601 text, since Python's own types cannot hold every one."""
    for change in (_in_utc, _as_text):
        if (wanted := _changed(array.type, change)) != array.type:
            array = array.cast(wanted, safe=False)
    return array


def _in_utc(kind: Any) -> Any:
    return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind


def _as_text(kind: Any) -> Any:
    return pa.string() if pa.types.is_temporal(kind) else kind


def _changed(kind: Any, change: Callable[[Any], Any]) -> Any:
    def inner(field: Any) -> Any:
        return field.with_type(_changed(field.type, change))

    if pa.types.is_dictionary(kind):
        return change(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(kind.key_field, inner(kind.item_field))
    if pa.types.is_list(kind):
        return pa.list_(inner(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    return change(kind)
