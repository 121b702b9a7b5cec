"""Parses JSON records, reading only the fields in use."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import msgspec

from panstream.input.formats.parsing import FRAME_BYTES, Parser
from panstream.input.paths import EACH, Parts, branches, is_index
from panstream.windows.batch import Reason

_FAILURES = (msgspec.DecodeError, ValueError, RecursionError)


def json_parser(paths: Iterable[Parts]) -> Parser:
    decode = msgspec.json.Decoder(_shape(paths)).decode
    return Parser(decode, functools.partial(_second_try, decode))


def _shape(paths: Iterable[Parts]) -> Any:
    """A type that takes any JSON, and makes msgspec skip every other field, unparsed.

    Skipping also keeps the names of those fields, which may be ids, out of msgspec's cache.
    """
    below = branches(paths)
    items = below.pop(EACH, None)
    item = Any if items is None or any(map(is_index, below)) else _shape(items)
    fields = {name: _shape(rests) for name, rests in below.items()}
    # msgspec takes a name beyond ASCII for the empty one, unless it has encoded that very string.
    msgspec.json.encode(list(fields))
    record = TypedDict("Record", fields, total=False)  # type: ignore[misc]
    return record | list[item] | str | int | float | bool | None  # type: ignore[valid-type]


def _second_try(decode: Callable[[bytes], Any], value: bytes | str) -> Any:
    """The lenient way: framing, a byte-order mark, NaN, lone surrogates, a trailing comma."""
    if not value.strip():
        return Reason.EMPTY
    if isinstance(value, bytes) and value[0] == 0:
        value = value[FRAME_BYTES:]
        try:
            return decode(value)
        except _FAILURES:
            pass
    try:
        text = value if isinstance(value, str) else _text(value)
        return json.loads(text.strip().strip("\ufeff\x1e,"), strict=False)
    except _FAILURES:
        return Reason.MALFORMED


def _text(value: bytes) -> str:
    return value.decode(json.detect_encoding(value), errors="surrogateescape")
