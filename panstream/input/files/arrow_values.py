"""Gives Arrow's columns the values that they would have in JSON, where it can without copying."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from panstream.input.native import compiled
from panstream.input.native.spans import ABSENT, INTEGER, JSON, SPAN, TEXT, Integers, Spans
from panstream.input.scalars import Float32
from panstream.input.times import Moments
from panstream.windows.batch import Reason

_is = pa.types
_UNITS_PER_MS = {"s": 1e-3, "ms": 1, "us": 10**3, "ns": 10**6}


def values_of(array: Any, declared: Any, reasons: NDArray[np.uint8]) -> Sequence[Any]:
    """`declared` is the type with INT96 in nanoseconds. Rows with broken text get a reason."""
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


def sizes_of(array: Any) -> Any:
    """The bytes of each row's own value. What Arrow counts includes what the rows share."""
    kind = array.type
    if _is.is_dictionary(kind):
        return np.append(sizes_of(array.dictionary), 0)[_filled(array.indices.cast(pa.int64()), -1)]
    if isinstance(kind, pa.BaseExtensionType):
        return sizes_of(array.storage)
    if _is.is_struct(kind):
        return sum(map(sizes_of, array.flatten()), np.zeros(len(array), np.int64))
    if _is.is_map(kind):
        return sizes_of(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if _is.is_nested(kind):
        ends = np.cumsum(_filled(pc.list_value_length(array), 0))
        return np.diff(np.append(0, np.cumsum(sizes_of(array.flatten()) + 1))[ends], prepend=0)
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
    """Only INT96 is read in another unit than it is declared in, and it is always UTC."""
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
