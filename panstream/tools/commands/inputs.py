"""The files that the offline tools take, and how their results are printed."""

import functools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from panstream.config.query import WEAK_EPSILON
from panstream.config.values import DecimalMark, Dialect
from panstream.errors import ConfigError
from panstream.release import Release
from panstream.report.release_file import parse_releases
from panstream.tools.tables.reading import File


def load(name: str, dialect: Dialect | None = None, mark: DecimalMark | None = None) -> File:
    warn = functools.cache(lambda text: say(f"warning: {text}"))
    if name == "-":
        return File("standard input", sys.stdin.buffer.read(), dialect, mark, warn)
    path = Path(name)
    return File(name, path if path.is_dir() else path.read_bytes(), dialect, mark, warn)


def releases_in(file: File) -> list[Release]:
    assert isinstance(file.data, bytes)
    found = parse_releases(file.data, file.name)
    for number in found.cut_lines:
        say(f"warning: {file.name}: line {number} is cut short, and is left out")
    return found.releases


def names_in(options: Sequence[str]) -> list[str]:
    """Of an option that may be repeated, and may list several with commas."""
    return [name.strip() for option in options for name in option.split(",") if name.strip()]


def refuse_overwriting(option: str, output: Path, inputs: Iterable[str | None]) -> None:
    for name in inputs:
        if name and name != "-" and output.exists() and output.samefile(name):
            raise ConfigError(f"{option}: {output} is an input")


def note_spending(epsilon: float, unit: str) -> None:
    if epsilon > WEAK_EPSILON:
        say(f"warning: epsilon {epsilon:g} is above {WEAK_EPSILON}, which protects very little")
    say(f"note: this cost each {unit} up to epsilon {epsilon:g}, and another run costs that again")


def print_json(records: Iterable[object]) -> None:
    for record in records:
        sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
    sys.stdout.buffer.flush()


def say(text: str) -> None:
    print(text, file=sys.stderr)
