"""The demo's keeper: the real command, in a process of its own on loopback."""

import contextlib
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from panstream.errors import PanstreamError

_PATIENCE_SECONDS, _LOOK_SECONDS = 60, 0.05


class DemoKeeper:
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path, token_file: Path) -> None:
        self._process, self._log, self._token_file = process, log, token_file

    def section(self) -> dict[str, str]:
        """The `keeper` section of a config that uses it. It waits for the log to name the port."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := re.search(r" at (http://[\d.]+:\d+)\D", self._log.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise PanstreamError(f"the keeper did not start\n{self._log.read_text()}")
            time.sleep(_LOOK_SECONDS)
        return {"url": found[1], "token_file": str(self._token_file)}


@contextlib.contextmanager
def running_keeper(folder: Path, *, accepts_unwiped: bool) -> Iterator[DemoKeeper]:
    """Starts a keeper on a free port, and does not wait for it. `folder` must be private."""
    token_file, log = folder / "keeper.token", folder / "keeper.log"
    token_file.write_text(secrets.token_hex())
    command = [sys.executable, "-m", "panstream", "keeper", "--dir", str(folder / "keeper")]
    command += ["--token-file", str(token_file), "--listen", "127.0.0.1:0"]
    command += ["--accept-unwiped-memory"] * accepts_unwiped
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            yield DemoKeeper(process, log, token_file)
        finally:
            process.terminate()
