"""What an intruder finds in the process, the state folder, the log and the metrics."""

import json
import platform
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from panstream.config.loading.loader import load_daemon_config
from panstream.core.placement import hash_ids, hashed_slots
from panstream.state.store import Store
from tests.support.core import exact
from tests.support.daemon import PANSTREAM, write_config
from tests.support.exactly import events
from tests.support.kernels import HIDE_KERNELS, WITHOUT_KERNELS
from tests.support.needs import missing
from tests.support.servers.topics import Topic

USERS = 200_000
WARNING = "freed memory is not wiped"
# Without the kernels too, which wipe their hashes and slots themselves.
UNPROTECTED = [
    sys.executable,
    "-c",
    f"{HIDE_KERNELS}from panstream.state import hygiene as h; from panstream.cli.main import main;"
    "h.restart_with_wiping_allocator = h.scrub = lambda: None; main()",
]
# Any run of a sketch this long is unique, and changes when the users below come.
RUN_CELLS = 256


def memory_of(pid):
    try:
        maps = Path(f"/proc/{pid}/maps").read_text()
        with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
            for first, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.MULTILINE):
                memory.seek(int(first, 16))
                yield memory.read(int(end, 16) - int(first, 16))
    except (PermissionError, FileNotFoundError):
        missing("reading the daemon's memory takes root, on Linux")


def settled_cells(daemon, config, records):
    """The sketches as of a checkpoint that was made, and scrubbed after, with nothing to read."""
    daemon.wait_records(records)
    ledger = config.parent / "state/ledger.json"

    def generation():
        return json.loads(ledger.read_text())["generation"]

    goal = generation() + 2
    daemon.wait(lambda: generation() >= goal, "two checkpoints")
    snapshot = Store(load_daemon_config(config).state).load()
    return snapshot.manifest.windows[0].plan.layout, snapshot.cells[0]


def cell_numbers(layout, slots):
    first = 0
    for sketch in layout.sketches:
        places = (slots - first) // sketch.stride
        yield places[(places >= 1000) & (places < sketch.size)].astype(np.uint64)
        first += sketch.size * sketch.stride


def among(words, wanted):
    """`np.isin`, after a look at the low bits, which spares it sorting most of the memory."""
    possible = np.zeros(1 << 24, bool)
    possible[wanted % possible.size] = True
    hits = possible[words % possible.size]
    hits[hits] = np.isin(words[hits], wanted, kind="sort") if hits.any() else False
    return hits


def consecutive(words, wanted):
    """How often three values in a row are wanted ones, which chance all but never gives."""
    hits = among(words, wanted)
    return int(np.sum(hits[2:] & hits[1:-1] & hits[:-2] & (words[2:] != words[1:-1])))


def findings(start, broker, tmp_path, command, *, budgeted=False):
    topic = Topic(broker)
    query = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": USERS}
    sections = {"state": {"checkpoint_every": "1s"}}
    if budgeted:
        del query["epsilon"]
        query |= {"amount": {"field": "time", "cap": 9}, "statistics": ["incidence", "amount"]}
        sections["budget"] = {"epsilon": 2, "period": "1y"}
    config = write_config(tmp_path, topic, [query], **sections)
    daemon = start(config, "--log-level", "debug", command=command)
    topic.produce(events(["first"]))
    layout, before = settled_cells(daemon, config, 1)
    # A reload makes a second copy of the sketches, which must not outlive it.
    write_config(tmp_path, topic, [query | {"grace": "2m"}], **sections)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_log("changed in grace")
    ids = [f"MARKED-{number:06d}" for number in range(USERS)]
    stragglers = [f"MARKED-late-{number}" for number in range(40)]
    topic.produce(events(ids), {"compression.type": "lz4"})
    daemon.wait_records(1 + USERS)
    topic.produce(events(stragglers), partition=0)
    _, after = settled_cells(daemon, config, 1 + USERS + len(stragglers))

    hashes = hash_ids(id_.encode() for id_ in ids + stragglers)
    slots = hashed_slots(hashes[USERS:], layout.salt, layout.slots)
    hashes = np.concatenate([hashes, hash_ids(id_.lower().encode() for id_ in ids + stragglers)])
    slots = np.concatenate([slots, *cell_numbers(layout, slots.astype(np.int64))])
    old_runs, live_runs = (
        [cells[at : at + RUN_CELLS].tobytes() for cells in arrays for at in (999, cells.size - 999)]
        for arrays in (before[:3], after[:3])  # a run of the guards' cells may see no user
    )
    outputs = [daemon.log.encode(), daemon.get("/metrics")[1].encode()]
    outputs += [path.read_bytes() for path in (tmp_path / "state").glob("*.*") if path.is_file()]
    found = dict.fromkeys(["ids", "hashes", "slots", "old cells", "live cells"], 0)
    pieces = []
    for region in [*memory_of(daemon.process.pid), *outputs]:
        words = np.frombuffer(region, np.uint64, len(region) // 8)
        pieces.append(words[words != np.roll(words, 1)])
        found["ids"] += region.count(b"MARKED-")
        found["old cells"] += sum(map(region.count, old_runs))
        found["live cells"] += sum(map(region.count, live_runs))
    words = np.concatenate(pieces)
    found |= {"hashes": int(among(words, hashes).sum()), "slots": consecutive(words, slots)}
    limits = Path(f"/proc/{daemon.process.pid}/limits").read_text()
    assert re.search(r"Max core file size\s+0\s+0", limits)
    assert (WARNING in daemon.log) == (command is UNPROTECTED)
    daemon.stop()
    return found


@pytest.mark.parametrize("command", [PANSTREAM, WITHOUT_KERNELS], ids=["compiled", "plain"])
def test_nothing_is_left_but_one_copy_of_the_sketches(start, broker, tmp_path, command):
    found = findings(start, broker, tmp_path, command)

    assert found == {"ids": 0, "hashes": 0, "slots": 0, "old cells": 0, "live cells": 6}


def test_nor_is_more_left_under_a_budget(start, broker, tmp_path):
    found = findings(start, broker, tmp_path, PANSTREAM, budgeted=True)

    assert found == {"ids": 0, "hashes": 0, "slots": 0, "old cells": 0, "live cells": 6}


def test_the_protection_is_set_up_even_under_python_dash_e(nowhere, start, tmp_path):
    command = [sys.executable, "-E", *PANSTREAM[1:]]
    daemon = start(write_config(tmp_path, nowhere, [exact()]), command=command)

    daemon.wait_log("cannot reach Kafka")

    assert (WARNING in daemon.log) == (platform.libc_ver()[0] != "glibc")
    daemon.stop()


def test_without_the_protection_the_same_scan_finds_users(start, broker, tmp_path):
    found = findings(start, broker, tmp_path, UNPROTECTED)

    assert found["ids"] > 100
    assert found["hashes"] > 0
    assert found["slots"] > 0
