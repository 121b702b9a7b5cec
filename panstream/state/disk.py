"""File operations that are on the disk when they return."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def durable(path: Path, *, truncate: bool) -> Iterator[FileIO]:
    """Unbuffered, so that no copy of what is written lingers. Without `truncate`, in place."""
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if truncate else 0)
    with FileIO(os.open(path, flags, 0o600), "w") as file:
        yield file
        os.fsync(file.fileno())
    sync(path.parent)


def write_all(file: FileIO, data: bytes | bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
