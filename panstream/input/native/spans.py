"""Columns of values that still lie in the buffer they came in, where the kernel can read them."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from panstream.input.native import compiled
from panstream.input.values import as_text

SPAN = np.dtype([("start", "i8"), ("size", "i4"), ("kind", "i4")])
# Up to INTEGER, the bytes are also the value's spelling as an id. JSON is any other scalar.
ABSENT, BYTES, TEXT, INTEGER, JSON = range(5)

_TABLE_SIZE = 1 << 15

_READERS: list[Callable[[bytes], Any]] = [
    lambda _: None,
    bytes,
    bytes.decode,
    int,
    lambda token: json.loads(as_text(token)),
]


class Spans(Sequence[Any]):
    """A sequence of values in a buffer, each made when it is asked for."""

    def __init__(self, data: bytes, spans: NDArray[np.void]) -> None:
        self.data = data
        self.spans = spans

    @classmethod
    def of(cls, values: Sequence[bytes | None], kind: int = BYTES) -> "Spans":
        if isinstance(values, Spans):
            return values
        pieces = [value or b"" for value in values]
        spans = np.empty(len(pieces), SPAN)
        spans["size"] = np.fromiter(map(len, pieces), np.int32, len(pieces))
        spans["start"] = np.cumsum(spans["size"]) - spans["size"]
        spans["kind"] = kind
        empty = np.flatnonzero(spans["size"] == 0).tolist()
        spans["kind"][[row for row in empty if values[row] is None]] = ABSENT
        return cls(b"".join(pieces), spans)

    def __len__(self) -> int:
        return len(self.spans)

    @overload
    def __getitem__(self, rows: int) -> Any: ...
    @overload
    def __getitem__(self, rows: slice | NDArray[Any]) -> "Spans": ...
    def __getitem__(self, rows: int | slice | NDArray[Any]) -> Any:
        if isinstance(rows, slice):
            return Spans(self.data, self.spans[rows])
        if isinstance(rows, np.ndarray):
            return Spans(self.data, self.spans.take(rows))
        start, size, kind = self.spans[rows].item()
        return _READERS[kind](self.data[start : start + size])

    def pieces(self) -> list[bytes]:
        """Each value's bytes, whatever its kind."""
        data, starts = self.data, self.spans["start"]
        ends = starts + self.spans["size"]
        return [data[at:end] for at, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def __iter__(self) -> Iterator[Any]:
        pieces, kinds = self.pieces(), self.spans["kind"]
        if (kinds == BYTES).all():
            return iter(pieces)
        return (_READERS[kind](piece) for kind, piece in zip(kinds.tolist(), pieces, strict=True))

    def replacing(self, rows: NDArray[np.intp], others: "Spans") -> "Spans":
        if not rows.size:
            return self
        spans = self.spans.copy()
        spans[rows] = others.spans
        if others.data is self.data:
            return Spans(self.data, spans)
        spans["start"][rows] += len(self.data)
        return Spans(self.data + others.data, spans)

    def coded(self) -> tuple[NDArray[np.int32], "Spans"]:
        """Each value's place among the distinct ones. Of very many, some are listed twice."""
        table = np.empty(min(_TABLE_SIZE, 2 << len(self).bit_length()), np.int32)
        codes, distinct = np.empty(len(self), np.int32), np.empty_like(self.spans)
        count = compiled.kernel.code_values(self.data, self.spans, table, codes, distinct)
        return codes, Spans(self.data, distinct[:count])

    def cut(self, most_bytes: int) -> "Spans":
        spans = self.spans.copy()
        np.minimum(spans["size"], most_bytes, out=spans["size"])
        return Spans(self.data, spans)

    def mapped(self, function: Callable[..., None], dtype: DTypeLike) -> NDArray[Any]:
        """What this function of the kernel makes of each value's bytes."""
        results = np.empty(len(self), dtype)
        function(self.data, self.spans, results)
        return results


class Integers(Spans):
    """Numbers that are spelled out only when asked for, which a column of times never is."""

    def __init__(self, numbers: NDArray[np.integer], spell: Callable[[], Spans]) -> None:
        self.numbers, self._spell = numbers, spell

    def __len__(self) -> int:
        return self.numbers.size

    def __getattr__(self, name: str) -> Any:
        vars(self).update(vars(self._spell()))
        return object.__getattribute__(self, name)


def pick(values: Sequence[Any], rows: NDArray[np.intp]) -> Sequence[Any]:
    return values[rows] if isinstance(values, Spans) else [values[row] for row in rows.tolist()]


def repeated(text: str | None, count: int) -> Sequence[str | None]:
    if not compiled.AVAILABLE or text is None:
        return [text] * count
    return Spans.of([text.encode(errors="backslashreplace")], TEXT)[np.zeros(count, np.intp)]


def lines_of(text: str) -> Spans:
    """The lines that are not empty, in a text whose last line has its end."""
    data = text.encode()
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    spans = np.empty(ends.size, SPAN)
    spans["size"] = sizes = np.diff(ends, prepend=-1) - 1
    spans["start"], spans["kind"] = ends - sizes, TEXT
    return Spans(data, spans.compress(sizes > 0))
