"""The files of an export, what is asked of each, and the pieces that it comes back in.

An export is one file, a folder as Spark and Hive write it, or a zip archive.
"""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from panstream.config.values import Dialect
from panstream.errors import PanstreamError
from panstream.input.files.headers import Chooser
from panstream.input.files.unpacking import refuse_bombs, starts_with

# For each chosen path, a value or None in each row.
Values = Mapping[str, Sequence[Any]]

Input = IO[bytes] | Path

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NOT_EXPORTS = {
    "[Content_Types].xml": "an Excel workbook; save it as CSV",
    "mimetype": "an OpenDocument file; save it as CSV",
    "_delta_log": "a Delta table, whose files also hold rows that were replaced; export it first",
    ".hoodie": "a Hudi table, whose files also hold rows that were replaced; export it first",
}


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


class FilePart(NamedTuple):
    file: IO[bytes]
    name: str
    # The columns that the folders above it stand for, such as country=NO.
    partition: dict[str, str | None]


def parts_of(source: Input, name: str) -> Iterator[FilePart]:
    if not isinstance(source, Path):
        yield from _unzipped(FilePart(source, name, {}))
        return
    with naming(name):
        members = _members(source)
    for member in members:
        with (source / member).open("rb") as file:
            label = str(name / member) if member.parts else name
            yield from _unzipped(FilePart(file, label, _partition(member)))


def size_bytes(source: Path) -> int:
    with naming(str(source)):
        return sum((source / member).stat().st_size for member in _members(source))


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts the file's name before an error. A library's own text could quote the file."""
    try:
        yield
    except PanstreamError as error:
        raise PanstreamError(f"{name}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise PanstreamError(f"{name}: the zip archive is cut off or damaged") from None
    except OSError as error:
        raise PanstreamError(f"{name}: {error.strerror or 'the data is damaged'}") from None


def _members(source: Path) -> list[PurePath]:
    if not source.is_dir():
        return [PurePath()]
    folders = os.walk(source, onerror=_fail, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in folders for name in names)
    return _data_files(path.relative_to(source) for path in paths)


def _fail(error: OSError) -> None:
    # A folder that cannot be listed must not pass for an empty one.
    raise error


def _unzipped(part: FilePart) -> Iterator[FilePart]:
    if not starts_with(part.file, b"PK\x03\x04"):
        yield part
        return
    with naming(part.name):
        try:
            archive = zipfile.ZipFile(part.file)
            entries = {PurePath(e.filename): e for e in archive.infolist() if not e.is_dir()}
            refuse_bombs("zip", sum(e.file_size for e in entries.values()), part.file.seek(0, 2))
            for member in _data_files(entries):
                with archive.open(entries[member]) as file:
                    yield FilePart(
                        file, f"{part.name}/{member}", part.partition | _partition(member)
                    )
        except (RuntimeError, ValueError):
            raise PanstreamError("the zip archive is encrypted or unusual; unzip it") from None


def _data_files(paths: Iterable[PurePath]) -> list[PurePath]:
    """The paths that are not markers or checksums, such as _SUCCESS and .part-0.crc."""
    found = []
    for path in sorted(paths):
        for step in _NOT_EXPORTS.keys() & path.parts:
            raise PanstreamError(f"this is {_NOT_EXPORTS[step]}")
        if not any(step[0] == "." or (step[0] == "_" and "=" not in step) for step in path.parts):
            found.append(path)
    if not found:
        raise PanstreamError("there is no file of data in it")
    return found


def _partition(member: PurePath) -> dict[str, str | None]:
    pairs = [step.split("=", 1) for step in member.parent.parts if "=" in step]
    return {unquote(key): None if text == _NO_VALUE else unquote(text) for key, text in pairs}
