"""Ports, waiting, and places on disk."""

import fcntl
import functools
import os
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("PANSTREAM_TEST_DATA", ROOT.parent / "shared" / "data"))

# Below the range from which the system gives ports to clients and to servers that ask for port 0.
_PORTS = iter(range(20_000, 32_000))


@functools.cache
def _port_locks():
    path = Path(tempfile.gettempdir(), f"panstream-test-ports-{os.getuid()}")
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


def free_port():
    """A loopback port that no other test process is given for as long as this one lives."""
    for port in _PORTS:
        with suppress(OSError), socket.socket() as probe:
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no loopback port is free")


def wait_for(condition, what, seconds=60, longest_pause=0.3):
    """Asks ever less often. `what` may be a function, to show the state at the time of failure."""
    began = time.monotonic()
    while not (result := condition()):
        if (waited := time.monotonic() - began) > seconds:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(min(0.05 + waited / 5, longest_pause))
    return result
