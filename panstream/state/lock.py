"""A lock on a folder. The kernel frees it when its holder dies, and nobody steals it.

A network file system may revoke it all the same, so its holder writes through `fence`.
"""

import contextlib
import fcntl
import os
from pathlib import Path

from panstream.state.fence import Fence


class Lock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "lock"
        self._descriptor: int | None = None
        self.fence = Fence(folder)

    def try_acquire(self) -> bool:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.fence.enter()
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._descriptor = descriptor
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            self.fence.leave()
            descriptor, self._descriptor = self._descriptor, None
            with contextlib.suppress(OSError):  # a revoked lock is gone already
                os.close(descriptor)
