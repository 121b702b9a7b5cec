"""The fast way through delimited text: the kernel finds the cells in use, a block at a time."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from panstream.input.native import compiled
from panstream.input.native.spans import SPAN, TEXT, Spans
from panstream.windows.batch import Reason

# The cells in use, or why there are none.
Row = list[str] | Reason
Columns = tuple[Sequence[Sequence[str | None]], NDArray[np.uint8]]


def columns_of(rows: Sequence[Row], width: int) -> Columns:
    """An empty cell is an absent value."""
    cells = [
        [None if isinstance(row, Reason) else row[index] or None for row in rows]
        for index in range(width)
    ]
    return cells, np.array([row if isinstance(row, Reason) else 0 for row in rows], np.uint8)


class CsvScanner:
    """`declined` reads a row that the kernel leaves to Python, or gives None to drop it."""

    def __init__(
        self,
        header: Sequence[str],
        separator: str,
        places: Sequence[int],
        most_bytes: int,
        declined: Callable[[str], Row | None],
    ) -> None:
        self._separator, self._width, self._most_bytes = ord(separator), len(places), most_bytes
        self._columns = np.full(len(header), -1, np.int32)
        self._columns[places] = range(len(places))
        # A row with this cell may be the header again.
        self._header_cell = header[places[0]].strip().encode(errors="replace")
        self._declined = declined

    def scan(self, block: str, lines: int) -> Columns | None:
        """None unless the block, which starts a row, also ends one and is in good order."""
        try:
            data = block.encode()
        except UnicodeEncodeError:
            return None
        rows, cells = np.empty(lines, SPAN), np.empty((self._width, lines), SPAN)
        taken = np.empty(lines, bool)
        layout = self._separator, self._columns, self._header_cell, self._most_bytes
        count = compiled.kernel.scan_csv(data, *layout, rows, cells, taken)
        if count < 0:
            return None
        columns = [Spans(data, spans[:count]) for spans in cells]
        reasons, others = np.zeros(count, np.uint8), np.flatnonzero(~taken[:count])
        if not others.size:
            return columns, reasons
        read = list(map(self._declined, Spans(data, rows[others])))
        kept = others[[row is not None for row in read]]
        texts, reasons[kept] = columns_of([row for row in read if row is not None], self._width)
        taken[kept] = True
        remaining = np.flatnonzero(taken[:count])
        return [
            column.replacing(kept, _encoded(mended))[remaining]
            for column, mended in zip(columns, texts, strict=True)
        ], reasons[remaining]


def _encoded(texts: Sequence[str | None]) -> Spans:
    return Spans.of([text.encode() if text else None for text in texts], TEXT)
