"""Takes a copy of all that a daemon holds: memory, state folder, log, releases and metrics."""

import json
import re
import time
from pathlib import Path

from tests.support.memory.crowd import the_crowd
from tests.support.needs import missing
from tests.support.wiping import require_wiping

_MAPPING = re.compile(
    r"^(\w+)-(\w+) (\S+) \S+ \S+ \S+ *(.*?)\n.*?^Anonymous: +(\d+).*?^Swap: +(\d+)",
    re.MULTILINE | re.DOTALL,
)


def memory_of(pid):
    """By name, each mapping that is writable or has ever been written. The rest are files."""
    require_wiping()
    regions = {}
    try:
        mappings = _MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text())
        with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
            for first, end, rights, name, own, swapped in mappings:
                if "w" in rights or int(own) or int(swapped):
                    memory.seek(int(first, 16))
                    size = int(end, 16) - int(first, 16)
                    try:
                        regions[f"{first} {rights} {name}"] = memory.read(size)
                    except OSError:
                        if f"{first}-{end} " in Path(f"/proc/{pid}/maps").read_text():
                            raise
    except (PermissionError, FileNotFoundError):
        missing("reading the daemon's memory takes root, on Linux")
    return regions


def copy_of(daemon):
    regions = memory_of(daemon.process.pid)
    for path in (daemon.folder / "state").rglob("*"):
        try:
            regions[str(path)] = path.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            continue
    outputs = {"log": daemon.log, "releases": json.dumps(daemon.releases)}
    outputs["metrics"] = daemon.get("/metrics")[1]
    return regions | {name: text.encode() for name, text in outputs.items()}


def leaks(daemon):
    return the_crowd().index.leaks(copy_of(daemon))


def assert_forgets(daemon):
    """For a daemon that shows no sign of having swept."""
    deadline = time.monotonic() + 20
    while (found := leaks(daemon)) and time.monotonic() < deadline:
        time.sleep(0.5)
    assert found == {}, found


def await_checkpoints(daemon, ledger=None):
    """The second shows that the first, which began after this call, has been scrubbed after."""
    ledger = ledger or daemon.folder / "state/ledger.json"

    def generation():
        return json.loads(ledger.read_text())["generation"]

    goal = generation() + 2
    daemon.wait(lambda: generation() >= goal, "two checkpoints")
