"""What the parsers of every format have in common."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from panstream.errors import PanstreamError
from panstream.windows.batch import Reason

Value = bytes | str | None
Parse = Callable[[bytes], Any]

# A schema registry's serializer starts a value with a zero byte and a four-byte schema id.
FRAME_BYTES = 5


def _malformed(_value: object) -> Reason:
    return Reason.MALFORMED


class Parser(NamedTuple):
    """`parse` gives a record or a `Reason`. If it raises, `mend` gives one of those instead."""

    parse: Callable[[Any], Any]
    mend: Callable[[Any], Any] = _malformed

    def parse_all(self, values: Sequence[Value], most_bytes: int) -> list[Any]:
        parse, records = self.parse, []
        for value in values:
            try:
                records.append(
                    parse(value) if value and len(value) <= most_bytes else _unfit(value)
                )
            except Exception:  # libraries raise all kinds on junk, and their texts may quote it
                records.append(self.mend(value))
        return records


def _unfit(value: Value) -> Reason:
    if value is None:
        return Reason.TOMBSTONE
    return Reason.TOO_LARGE if value else Reason.EMPTY


def schema_id(value: bytes | None) -> int | None:
    """None if the value has no registry's frame."""
    if value and len(value) >= FRAME_BYTES and value[0] == 0:
        return int.from_bytes(value[1:FRAME_BYTES], signed=True)
    return None


class SchemaError(PanstreamError):
    """A schema cannot be used. The text may quote the schema, which is not user data."""


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the import of a module that rests on an optional library."""
    try:
        yield
    except ImportError:
        raise PanstreamError(
            f"reading {extra.capitalize()} needs the `{extra}` extra: "
            f"in a clone, pip install '.[{extra}]'"
        ) from None
