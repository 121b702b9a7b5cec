"""A Parquet file as a mapping that reads a column when it is asked for."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from panstream.errors import PanstreamError
from panstream.input.files.parquet import plain_values, refuse_bombs


class ParquetColumns(Mapping[str, list[Any]]):
    def __init__(self, data: bytes) -> None:
        with _naming_damage():
            self._file = pq.ParquetFile(pa.BufferReader(data))
            self._names: list[str] = self._file.schema_arrow.names
            refuse_bombs(self._file.metadata, len(data))

    def __getitem__(self, name: str) -> list[Any]:
        with _naming_damage():
            return list(
                plain_values(self._file.read([name], use_threads=False).column(0)).to_pylist()
            )

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    """Arrow's own texts can quote a value."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError, LookupError):
        raise PanstreamError("the Parquet data is cut off, damaged or encrypted") from None
