"""Parses JSON records, reading only the fields in use."""

import codecs
import contextlib
import functools
import json
from collections.abc import Iterable
from typing import Any, TypedDict

import msgspec

from panstream.input.formats.parsing import FRAME_BYTES, Parser
from panstream.input.values import EACH, UNION_BRANCHES, Parts, branches, is_index
from panstream.windows.batch import Reason

_FAILURES = (msgspec.DecodeError, ValueError, RecursionError)

# Loaded now, or a codec's being loaded would tell that a record was written in it.
_CODECS = {
    name: codecs.lookup(name)
    for name in (
        *("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"),
        *("utf-32", "utf-32-be", "utf-32-le"),
    )
}

_Paths = frozenset[tuple[str, ...]]


class _Skipped(TypedDict):
    pass


_FLAT = _Skipped | list[msgspec.Raw] | str | int | float | bool | None


def json_parser(paths: Iterable[Parts] | None) -> Parser:
    """A parser of these paths. With None it reads all, and leaves the names in msgspec's cache."""
    shape = Any if paths is None else _shape(frozenset(map(tuple, paths)))
    decoder = msgspec.json.Decoder(shape)
    return Parser(decoder.decode, functools.partial(_second_try, decoder))


@functools.cache
def _shape(paths: _Paths, *, is_item: bool = False) -> Any:
    """A type that takes any JSON, and makes msgspec skip every other field, unparsed.

    No part of it may be `Any`: msgspec would cache the names that it met there, which can be ids.
    """
    below = {name: frozenset(map(tuple, rests)) for name, rests in branches(paths).items()}
    # A path goes into a list by each item, by an index, or by the key of an entry.
    inside = below.pop(EACH, frozenset())
    for name, rests in below.items():
        if is_index(name):
            inside |= rests
        elif not (is_item and name in ("key", "value")):
            inside |= {("key",), *(("value", *rest) for rest in rests or [()])}
    item = _shape(inside, is_item=True) if inside or not is_item else msgspec.Raw
    fields = dict.fromkeys(UNION_BRANCHES, _FLAT) | {
        name: _shape(rests) for name, rests in below.items()
    }
    # msgspec takes a name beyond ASCII for the empty one, unless it has encoded that very string.
    msgspec.json.encode(list(fields))
    record = TypedDict("Record", fields, total=False)  # type: ignore[misc]
    return record | list[item] | str | int | float | bool | None  # type: ignore[valid-type]


def _second_try(decoder: msgspec.json.Decoder[Any], value: bytes | str) -> Any:
    """Parse leniently: framing, objects back to back, a byte-order mark, NaN, a trailing comma."""
    if not value.strip():
        return Reason.EMPTY
    if isinstance(value, bytes) and value[0] == 0:
        value = value[FRAME_BYTES:]
    with contextlib.suppress(*_FAILURES):
        records = decoder.decode_lines(value)
        if records and all(type(record) is dict for record in records):
            return records if len(records) > 1 else records[0]
    try:
        text = value if isinstance(value, str) else _text(value)
        return json.loads(text.strip().strip("\ufeff\x1e,"), strict=False)
    except _FAILURES:
        return Reason.MALFORMED


def _text(value: bytes) -> str:
    return _CODECS[json.detect_encoding(value)].decode(value, "surrogateescape")[0]
