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


def malformed(_value: object) -> Reason:
    return Reason.MALFORMED


class Parser(NamedTuple):
    """Turns values into records or `Reason`s, by `parse` or, where that raises, by `mend`."""

    parse: Callable[[Any], Any]
    mend: Callable[[Any], Any] = malformed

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
    """The id in a registry's frame, if the value has one."""
    if value and len(value) >= FRAME_BYTES and value[0] == 0:
        return int.from_bytes(value[1:FRAME_BYTES], signed=True)
    return None


class SchemaError(PanstreamError):
    """A schema cannot be used. The text may quote the schema, which is not user data."""


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional library into advice."""
    try:
        yield
    except ImportError:
        raise PanstreamError(
            f"reading {extra.capitalize()} needs the `{extra}` extra: "
            f"in a clone, pip install '.[{extra}]'"
        ) from None
