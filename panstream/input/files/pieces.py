"""What is asked of a file, and the pieces that it comes back in, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.config.values import Dialect
from panstream.input.files.headers import Chooser

# For each chosen path, a value or None in each row.
Values = Mapping[str, Sequence[Any]]


def ignore(_: object) -> None:
    pass


class ReadRequest(NamedTuple):
    choose: Chooser
    # A line that names one of these is the header. With none, it is told by its width.
    names: Sequence[str]
    # The error where there is none.
    no_header: str
    most_bytes: int
    dialect: Dialect | None
    # What the user sets it with.
    dialect_setting: str
    # Whether any of these rows would be used, if they were not lines of a quoted cell.
    any_counts: Callable[[Values], bool] = bool
    # Otherwise a row may end after the last column in use.
    whole_rows: bool = False
    # Told of the bytes taken from the file, and of what the file was taken for.
    on_read: Callable[[int], None] = ignore
    on_kind: Callable[[str], None] = ignore


class Columns(NamedTuple):
    values: Values
    reasons: NDArray[np.uint8]
    # Of delimited text: its separator, each row's line, and the first whose quoting is in doubt.
    separator: str | None = None
    lines: NDArray[np.intp] | None = None
    doubtful_line: int | None = None


class RecordPiece(NamedTuple):
    """Records that name their own fields: texts of JSON, or `typed` ones that are decoded."""

    values: Sequence[Any]
    typed: bool = False
