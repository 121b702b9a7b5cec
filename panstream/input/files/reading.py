"""Tells a file's format from its content, and reads it in batches."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.files import json_documents
from panstream.input.files.csv_rows import SEPARATORS, csv_batches, find_header
from panstream.input.files.unpacking import PARQUET_MAGIC, Text, line_blocks, line_groups
from panstream.input.formats.json_records import json_parser
from panstream.input.formats.parsing import needing_extra
from panstream.input.native.json_scanner import JsonScanner
from panstream.input.native.spans import Spans, pick
from panstream.input.records import Rows, build_rows, value_paths
from panstream.windows.batch import Batch

_HEADER_LINES = 50


def _ignore(_: object) -> None:
    pass


def read_batches(
    file: BinaryIO,
    name: str,
    builder: BatchBuilder,
    on_read: Callable[[int], None] = _ignore,
    on_kind: Callable[[str], None] = _ignore,
) -> Iterator[Batch]:
    """`on_read` is told of the bytes taken from `file`, and `on_kind` what it was taken for."""
    try:
        kind, batches = _parquet(file, builder, on_read) or _text(Text(file, on_read), builder)
        on_kind(kind)
        yield from batches
    except PanstreamError as error:
        raise PanstreamError(f"{name}: {error}") from None
    except OSError as error:
        raise PanstreamError(f"{name}: {error.strerror}") from None


def _parquet(
    file: BinaryIO, builder: BatchBuilder, on_read: Callable[[int], None]
) -> tuple[str, Iterator[Batch]] | None:
    if not file.seekable():
        return None
    start, magic = file.tell(), file.read(len(PARQUET_MAGIC))
    file.seek(start)
    if magic != PARQUET_MAGIC:
        return None
    with needing_extra("parquet"):
        from panstream.input.files.parquet import parquet_batches
    return "Parquet", parquet_batches(file, builder, on_read)


def _text(text: Text, builder: BatchBuilder) -> tuple[str, Iterator[Batch]]:
    saved = ", ".join(filter(None, [text.encoding.upper().removesuffix("-SIG"), text.compression]))
    most, chunks = builder.events.max_record_bytes, text.chunks()
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    if json_documents.is_document(head):
        groups = json_documents.record_groups(chunks, most)
        return f"a JSON document ({saved})", _json_batches(groups, builder)

    top = head.split("\n", _HEADER_LINES)[:_HEADER_LINES]
    objects = [line.lstrip("\x1e \t").startswith(("{", "[{")) for line in top if line.strip()]
    header = None if objects and objects[0] else find_header(top, builder)
    if header:
        kind = f"CSV with {SEPARATORS[header.separator]}, its header on line {header.line + 1}"
        return f"{kind} ({saved})", csv_batches(line_blocks(chunks, most), header, builder)
    if any(objects) or not objects:
        groups = line_groups(chunks, most)
        filled = ([line for line in lines if line.strip() or len(line) > most] for lines in groups)
        return f"JSON Lines ({saved})", _json_batches(filled, builder)
    names = " or ".join(map(repr, builder.events.user))
    raise PanstreamError(
        f"neither JSON Lines nor CSV with a column {names} (events.user) "
        f"in its first {_HEADER_LINES} lines"
    )


def _json_batches(groups: Iterable[list[str]], builder: BatchBuilder) -> Iterator[Batch]:
    parser, most = json_parser(value_paths(builder)), builder.events.max_record_bytes
    scanner = JsonScanner(builder)

    def plainly(texts: Sequence[str], places: NDArray[np.intp] | None = None) -> Rows:
        chosen = texts if places is None else pick(texts, places)
        return build_rows(builder, parser.parse_all(chosen, most))

    for group in filter(None, groups):
        if scanner.usable and (records := _encoded(group)):
            yield scanner.rows(records, functools.partial(plainly, group), framed=False).batch
        else:
            yield plainly(group).batch


def _encoded(texts: Iterable[str]) -> Spans | None:
    try:
        return Spans.of(list(map(str.encode, texts)))
    except UnicodeEncodeError:
        return None
