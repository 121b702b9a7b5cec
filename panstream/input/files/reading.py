"""Reads the events of a file, a folder or an archive in batches."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.errors import PanstreamError
from panstream.input import advice
from panstream.input.columns import BatchBuilder, Rows, build_rows, value_paths
from panstream.input.files.headers import ColumnPath, find_places
from panstream.input.files.parts import Columns, Input, ReadRequest, Values, ignore
from panstream.input.files.tables import read_pieces
from panstream.input.formats.json_records import json_parser
from panstream.input.native.json_scanner import JsonScanner
from panstream.input.native.spans import Spans, pick
from panstream.input.numbers import usual_mark
from panstream.input.values import plain_values
from panstream.windows.batch import Batch, Reason


def read_batches(
    source: Input,
    name: str,
    builder: BatchBuilder,
    on_read: Callable[[int], None] = ignore,
    on_kind: Callable[[str], None] = ignore,
    dialect_setting: str = "events.dialect",
) -> Iterator[Batch]:
    """Read events in batches, telling `on_read` the bytes taken and `on_kind` each file's format.

    What the user should hear of afterwards is left in `builder.warnings`.
    """
    events, choose = builder.events, functools.partial(_places, builder)
    names = [*events.user, *filter(None, [events.batch])]
    no_header = f"neither JSON Lines nor CSV with a column {_either(events.user)} (events.user)"
    any_counts = functools.partial(_any_counts, builder)
    rules = events.max_record_bytes, events.dialect, dialect_setting, any_counts
    request = ReadRequest(choose, names, no_header, *rules, on_read=on_read, on_kind=on_kind)
    parser, scanner = json_parser(value_paths(builder)), JsonScanner(builder)

    def parsed(texts: Sequence[str]) -> list[Any]:
        return parser.parse_all(texts, events.max_record_bytes)

    def declined(texts: Sequence[str], places: NDArray[np.intp]) -> Rows:
        return build_rows(builder, parsed(pick(texts, places)))

    for part, piece in read_pieces(source, name, request):
        shared = {path: part.partition[path] for path in builder.paths & part.partition.keys()}
        if isinstance(piece, Columns):
            if piece.doubtful_line:
                doubt = advice.quoting(part.name, piece.doubtful_line, dialect_setting)
                builder.warnings.setdefault("dialect", doubt)
            if (
                builder.needs.quantities
                and piece.separator not in (None, ",")
                and not events.decimal_mark
            ):
                mark = usual_mark(piece.separator)
                builder.warnings["decimal_mark"] = advice.numbers(mark, "events.decimal_mark")
            yield _from_columns(builder, piece)
        elif not piece.values:
            continue
        elif piece.typed or shared or not scanner.usable:
            records = list(piece.values) if piece.typed else parsed(piece.values)
            yield build_rows(builder, records, typed=piece.typed, defaults=shared).batch
        else:
            texts = piece.values
            spans = texts if isinstance(texts, Spans) else Spans.of(list(map(str.encode, texts)))
            yield scanner.rows(spans, functools.partial(declined, texts), framed=False).batch


def _places(builder: BatchBuilder, names: Sequence[str]) -> dict[str, ColumnPath]:
    # Only a field that has a fall-back may be missing, unless a column holds lists of events.
    events, paths = builder.events, sorted(builder.paths - builder.key_paths)
    places = find_places(names, paths)
    if events.batch and (wrapper := find_places(names, [events.batch])):
        return places | wrapper
    if places.keys().isdisjoint(events.user):
        names = _either(events.user)
        raise PanstreamError(f"the header has no column {names}, which events.user names")
    needs = builder.needs
    spare = {*events.user} - needs.paths | needs.optional
    if events.time and events.time not in places:
        raise PanstreamError(f"the header has no column {events.time!r}, which events.time names")
    if missing := [path for path in paths if path not in places and path not in spare]:
        raise PanstreamError(f"the header has no column {_either(missing)}, which a query names")
    return places


def _either(names: Sequence[str]) -> str:
    return " or ".join(map(repr, names))


def _any_counts(builder: BatchBuilder, values: Values) -> bool:
    # Another builder reads them, so that they leave no warning.
    reasons = np.zeros(max(map(len, values.values())), np.uint8)
    batch = _from_columns(BatchBuilder(builder.events, builder.needs), Columns(values, reasons))
    counts = not batch.reasons.all()
    batch.wipe()
    return counts


def _from_columns(builder: BatchBuilder, piece: Columns) -> Batch:
    events, values, mark = builder.events, piece.values, usual_mark(piece.separator)
    if events.batch in values:
        rows = zip(piece.reasons.tolist(), *values.values(), strict=True)
        records = [
            Reason(why) if why else dict(zip(values, row, strict=True)) for why, *row in rows
        ]
        return build_rows(builder, records, typed=True, mark=mark).batch
    columns = dict.fromkeys(builder.paths - values.keys(), [None] * piece.reasons.size)
    typed = {path: plain_values(cells) for path, cells in values.items() if type(cells) is list}
    return builder.build({**columns, **values, **typed}, piece.reasons, mark=mark)
