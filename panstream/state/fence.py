"""Keeps a process that has lost a folder's lock from writing there.

A network file system can revoke the lock of a process that is stopped, and a check before each
write would leave a moment in which to be stopped. So a writer prepares each file in a subfolder of
its own and renames it into place, and its successor first removes that subfolder.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from panstream.errors import PanstreamError
from panstream.state import disk

_PREFIX = "writer."


class FencedError(PanstreamError):
    """Another process has taken the folder over. What this one holds in memory is stale."""


class Fence:
    """Until `enter`, it shuts nobody out, as suits a folder that no other process knows of."""

    def __init__(self, folder: Path) -> None:
        self._folder = self._drafts = folder

    def enter(self) -> None:
        """Of two that enter at once, at most one stays in: each is seen before it looks."""
        self._drafts = self._folder / (_PREFIX + os.urandom(8).hex())
        self._drafts.mkdir(0o700)
        for other in set(self._folder.glob(_PREFIX + "*")) - {self._drafts}:
            shutil.rmtree(other, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                other.rmdir()  # raises if it could not be emptied

    def leave(self) -> None:
        if self._drafts != self._folder:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def check(self) -> None:
        """By a write, since a client of a network file system answers questions from its cache."""
        probe = self._drafts / "probe"
        with self._noticing():
            probe.touch(0o600)
            probe.unlink()

    @contextlib.contextmanager
    def replacing(self, path: Path) -> Iterator[FileIO]:
        """The file is on the disk, whole, when this ends."""
        draft = self._drafts / f"{path.name}.new"
        with self._noticing():
            with disk.durable(draft, truncate=True) as file:
                yield file
            draft.replace(path)
        disk.sync(path.parent)

    def replace(self, path: Path, data: bytes | bytearray) -> None:
        with self.replacing(path) as file:
            disk.write_all(file, data)

    def remove(self, path: Path) -> None:
        """It need not exist."""
        removed = self._drafts / f"{path.name}.old"
        with self._noticing():
            try:
                path.replace(removed)
            except FileNotFoundError:
                if path.exists():
                    raise
            removed.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _noticing(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            if self._drafts in (self._folder, *self._folder.iterdir()):
                raise
            raise FencedError(f"another process has taken {self._folder} over") from None
