"""Reads the columns in use from a Parquet file, with the values that they would have in JSON."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from panstream.errors import PanstreamError
from panstream.input.files.parts import Columns, ReadRequest
from panstream.input.files.unpacking import refuse_bombs
from panstream.input.native import compiled
from panstream.input.native.spans import ABSENT, INTEGER, JSON, SPAN, TEXT, Integers, Spans
from panstream.input.times import Moments
from panstream.input.values import Float32, column
from panstream.windows.batch import Reason

# A dictionary can hold one large value for every row, so a step starts small and follows the size.
_FIRST_ROWS, _MOST_ROWS = 16, 1 << 16
_STEP_BYTES = 4 << 20

_is = pa.types
_UNITS_PER_MS = {"s": 1e-3, "ms": 1, "us": 10**3, "ns": 10**6}


def parquet_pieces(file: IO[bytes], request: ReadRequest) -> Iterator[Columns]:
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
                values[path] = column(_values_of(array, declared, reasons), inside)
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
            sizes = sum(map(_sizes_of, step.columns), np.zeros(step.num_rows, np.int64))
            total = int(sizes.sum())
            fitting = _STEP_BYTES * step.num_rows // max(total, 1)
            table.reader.set_batch_size(max(1, min(fitting, 64 * step.num_rows, _MOST_ROWS)))
            marks = np.arange(2 * _STEP_BYTES, total, 2 * _STEP_BYTES)
            cuts = np.searchsorted(np.cumsum(sizes), marks).tolist() if marks.size else []
            for start, end in itertools.pairwise(sorted({0, *cuts, step.num_rows})):
                yield step.slice(start, end - start), sizes[start:end]


def _values_of(array: Any, declared: Any, reasons: NDArray[np.uint8]) -> Sequence[Any]:
    """A column's values. `declared` has INT96 in nanoseconds. Broken text gives a row a reason."""
    if (kind := _changed(array.type, declared, _in_utc)) != array.type:
        array = array.cast(kind, safe=False)
    if _is.is_timestamp(kind):
        times_ms = array.view(pa.int64()).fill_null(-1).to_numpy() // _UNITS_PER_MS[kind.unit]
        return Moments(times_ms, bool(kind.tz), lambda: array.cast(pa.string()).to_pylist())
    if compiled.AVAILABLE and _is.is_integer(kind) and not array.null_count:
        return Integers(array.to_numpy(), lambda: _as_spans(array, INTEGER))
    if compiled.AVAILABLE and (spans := _spans(array)):
        return spans
    if kind == pa.float32():
        return [None if value is None else Float32(value) for value in array.to_pylist()]
    # Times stay text, since Python's own types cannot hold every one. By way of text, a 32-bit
    # float becomes the decimal that it stands for.
    array = array.cast(_changed(kind, kind, _as_text), safe=False)
    array = array.cast(_changed(kind, kind, _as_double), safe=False)
    try:
        return list(array.to_pylist())
    except UnicodeDecodeError:
        return [_value(array, row, reasons) for row in range(len(array))]


def _sizes_of(array: Any) -> Any:
    """The bytes of each row's own value. What Arrow counts includes what the rows share."""
    kind = array.type
    if _is.is_dictionary(kind):
        return np.append(_sizes_of(array.dictionary), 0)[
            _filled(array.indices.cast(pa.int64()), -1)
        ]
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes_of(array.storage)
    if _is.is_struct(kind):
        return sum(map(_sizes_of, array.flatten()), np.zeros(len(array), np.int64))
    if _is.is_map(kind):
        return _sizes_of(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if _is.is_nested(kind):
        ends = np.cumsum(_filled(pc.list_value_length(array), 0))
        return np.diff(np.append(0, np.cumsum(_sizes_of(array.flatten()) + 1))[ends], prepend=0)
    if "string" in str(kind) or "binary" in str(kind):
        whole = array.cast(pa.large_binary()) if "view" in str(kind) else array
        return _filled(pc.binary_length(whole), 0)
    return np.full(len(array), 8)


def _filled(array: Any, absent: int) -> Any:
    return (array.fill_null(absent) if array.null_count else array).to_numpy()


def _spans(array: Any) -> Spans | None:
    """Text, numbers and booleans, as the kernel reads them."""
    kind, spelling = array.type, INTEGER if _is.is_integer(array.type) else JSON
    if kind in (pa.string(), pa.large_string()):
        spans = _as_spans(array, TEXT)
        try:
            if not spans.data.isascii():
                array.validate(full=True)
        except pa.ArrowInvalid:
            return None
        return spans
    if kind in (pa.float32(), pa.float64()):
        # Past this, a float's digits no longer show that it was one.
        if not (abs(_filled(array, 0)) < (2**24 if kind == pa.float32() else 2**53)).all():
            return None
    elif not (_is.is_integer(kind) or _is.is_boolean(kind)):
        return None
    return _as_spans(array, spelling)


def _as_spans(array: Any, spelling: int) -> Spans:
    texts = array if array.type == pa.string() else array.cast(pa.string())
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    spans = np.empty(len(texts), SPAN)
    spans["start"], spans["size"], spans["kind"] = edges[:-1] - edges[0], np.diff(edges), spelling
    if texts.null_count:
        spans[texts.is_null().to_numpy(zero_copy_only=False)] = (0, 0, ABSENT)
    return Spans(data[edges[0] : edges[-1]].to_pybytes() if data else b"", spans)


def _value(array: Any, row: int, reasons: NDArray[np.uint8]) -> Any:
    try:
        return array[row].as_py()
    except UnicodeDecodeError:
        reasons[row] = Reason.MALFORMED
        return None


def _in_utc(kind: Any, declared: Any) -> Any:
    # Only INT96 is read in another unit than it is declared in, and it is always UTC.
    stated = _is.is_timestamp(kind) and (kind.tz or kind.unit != declared.unit)
    return pa.timestamp(kind.unit, "UTC") if stated else kind


def _as_text(kind: Any, _: Any) -> Any:
    return pa.string() if _is.is_temporal(kind) or kind == pa.float32() else kind


def _as_double(kind: Any, _: Any) -> Any:
    return pa.float64() if kind == pa.float32() else _as_text(kind, kind)


def _changed(kind: Any, declared: Any, change: Callable[[Any, Any], Any]) -> Any:
    def inner(field: Any, declared_field: Any) -> Any:
        return field.with_type(_changed(field.type, declared_field.type, change))

    if _is.is_dictionary(kind):
        return change(kind.value_type, kind.value_type)
    if _is.is_struct(kind):
        return pa.struct(inner(field, declared.field(field.name)) for field in kind)
    if _is.is_map(kind):
        return pa.map_(kind.key_field, inner(kind.item_field, declared.item_field))
    if _is.is_list(kind) or _is.is_large_list(kind):
        return pa.large_list(inner(kind.value_field, declared.value_field))
    return change(kind, declared)
