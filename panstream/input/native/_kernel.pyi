from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Data = bytes | memoryview

def crc32c(data: _Data, /) -> int | None:
    """The checksum, or None where the processor has no instruction for it."""

def plain_batches(
    data: _Data, start: int, end: int, batches: _Array = ..., /
) -> tuple[int, int, int] | None:
    """How many batches hold records, how many those are, and where the last whole batch starts.

    Given `batches`, it checks every CRC and fills that for `split_records`. None if a batch is
    compressed or damaged, if none holds a record, or where `crc32c` gives None.
    """

def split_records(
    data: _Data, batches: _Array, offsets: _Array, times_ms: _Array, keys: _Array, values: _Array, /
) -> bool:
    """Fills the last four from Kafka's record batches. False if one of them is damaged."""

def scan_json(
    data: _Data,
    records: _Array,
    names: _Array,
    spellings: bytes,
    list_column: int,
    most_bytes: int,
    framed: bool,
    scratch: _Array,
    cells: _Array,
    taken: _Array,
    /,
) -> None:
    """Fills cells[column, row] for each record that it marks as taken."""

def list_items(data: _Data, lists: _Array, counts: _Array, items: _Array = ..., /) -> None:
    """Fills `counts` for the lists that `scan_json` found, with 0 for any other span.

    Given `items`, it fills that with the spans of all their items.
    """

def scan_csv(
    data: _Data,
    separator: int,
    quoting: bool,
    most_bytes: int,
    doubtful_cells: int,
    columns: _Array,
    header_cell: bytes,
    cells: _Array,
    states: _Array,
    /,
) -> None:
    """Fills cells[column, line] where a line's state is 1. It is 2 if no row starts there."""

def describe_ids(
    data: _Data, spans: _Array, hashes: _Array, coarse_hashes: _Array, forms: _Array, /
) -> None: ...
def dense_numbers(data: _Data, spans: _Array, numbers: _Array, /) -> None: ...
def murmur2_keys(data: _Data, spans: _Array, hashes: _Array, /) -> None: ...
def crc32_keys(data: _Data, spans: _Array, hashes: _Array, /) -> None: ...
def fnv1a_keys(data: _Data, spans: _Array, hashes: _Array, /) -> None: ...
def among(words: _Array, few: _Array, found: _Array, /) -> None: ...
def code_values(
    data: _Data, spans: _Array, table: _Array, codes: _Array, distinct: _Array, /
) -> int:
    """Codes rows so that row i is distinct[codes[i]], and counts `distinct`. A few may be alike."""

def read_times(data: _Data, spans: _Array, in_utc: bool, values: _Array, forms: _Array, /) -> None:
    """Reads times. A form is 1 for a number, 2 for ISO 8601 (in milliseconds), or else 0."""
