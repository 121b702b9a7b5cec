"""What an intruder finds in the process, the state folder, the log and the metrics."""

import itertools
import random
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from panstream.config.loading.loader import load_daemon_config
from panstream.core.placement import coarse_form, hash_ids, hashed_slots, permuted_slots
from panstream.state.store import Store
from tests.support.core import DAY, MARCH
from tests.support.daemon import FORKED, PANSTREAM, panstream, write_config
from tests.support.exactly import events
from tests.support.kernels import FORKED_PLAIN, HIDE_KERNELS
from tests.support.memory.crowd import PEOPLE, the_crowd
from tests.support.memory.intruder import assert_forgets, await_checkpoints, copy_of
from tests.support.memory.search import in_a_row, whole_words
from tests.support.servers.topics import Topic
from tests.support.wiping import ACCEPTING, HIDE_LIBRARY, planted, require_wiping

USERS, STRAGGLERS = 200_000, 40
WARNING = "freed memory is not wiped"
# Without the kernels too, which wipe their hashes and slots themselves.
UNPROTECTED = planted(
    f"{HIDE_KERNELS}{HIDE_LIBRARY}from panstream.state import hygiene; hygiene.scrub = lambda: None"
)
# Any run of a sketch this long is unique, and changes when the users below come.
RUN_CELLS = 256
NOTHING = {"secrets": {}, "hashes": 0, "slots": 0, "old cells": 0, "live cells": 6}
EITHER_WAY = pytest.mark.parametrize("command", [FORKED, FORKED_PLAIN], ids=["compiled", "plain"])


def multitude(count):
    """Events of so many users: last the crowd, and before it others whose ids hold the crowd's."""
    narrow = [person.user for person in the_crowd().people if person.user.isascii()]
    others = zip(range(count - PEOPLE), itertools.cycle(narrow))
    return events(f"{user}.{number}" for number, user in others) + the_crowd().events()


def settled_cells(daemon, config, records):
    """The sketches as of a checkpoint that was made, and scrubbed after, with nothing to read."""
    daemon.wait_records(records)
    await_checkpoints(daemon)
    snapshot = Store(load_daemon_config(config).state).load()
    return snapshot.manifest.windows[0].plan.layout, snapshot.cells[0]


def with_cell_numbers(layout, slots):
    found, first = [slots], 0
    for sketch in layout.sketches:
        places = (slots.astype(np.int64) - first) // sketch.stride
        found.append(places[(places >= 1000) & (places < sketch.size)].astype(np.uint64))
        first += sketch.size * sketch.stride
    return np.concatenate(found)


def copies(regions, arrays):
    """Not of the guards' cells, a run of which may see no user."""
    runs = [cells[at:][:RUN_CELLS] for cells in arrays[:3] for at in (999, cells.size - 999)]
    return sum(data.count(run.tobytes()) for data in regions.values() for run in runs)


def findings(start, broker, tmp_path, command, *, budgeted=False):
    require_wiping()
    topic = Topic(broker)
    query = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": USERS}
    sections = {"state": {"checkpoint_every": "1s"} | (ACCEPTING if command is UNPROTECTED else {})}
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
    sent = multitude(USERS)
    topic.produce(sent[:-STRAGGLERS], {"compression.type": "lz4"})
    daemon.wait_records(1 + USERS - STRAGGLERS)
    topic.produce(sent[-STRAGGLERS:], partition=0)
    _, after = settled_cells(daemon, config, 1 + USERS)

    regions = copy_of(daemon)
    limits = Path(f"/proc/{daemon.process.pid}/limits").read_text()
    assert re.search(r"Max core file size\s+0\s+0", limits)
    assert (WARNING in daemon.log) == (command is UNPROTECTED)
    daemon.stop()
    ids = [event["user"].encode() for event in sent]
    slots = hashed_slots(hash_ids(ids[-STRAGGLERS:]), layout.salt, layout.slots)
    return {
        "secrets": the_crowd().index.leaks(regions),
        "hashes": whole_words(regions, hash_ids([*ids, *map(coarse_form, ids)])),
        "slots": in_a_row(regions, with_cell_numbers(layout, slots)),
        "old cells": copies(regions, before),
        "live cells": copies(regions, after),
    }


# One scan is of a process that started afresh, and put itself under the wiping allocator.
@pytest.mark.parametrize("command", [PANSTREAM, FORKED_PLAIN], ids=["compiled", "plain"])
def test_nothing_is_left_but_one_copy_of_the_sketches(start, broker, tmp_path, command):
    assert findings(start, broker, tmp_path, command) == NOTHING


def test_nor_is_more_left_under_a_budget(start, broker, tmp_path):
    assert findings(start, broker, tmp_path, FORKED, budgeted=True) == NOTHING


def test_without_the_protection_the_same_scan_finds_users(start, broker, tmp_path):
    found = findings(start, broker, tmp_path, UNPROTECTED)

    assert found["secrets"]["id"].sent > 100
    assert "hash of id" in found["secrets"]
    assert found["hashes"] > 0
    assert found["slots"] > 0


@EITHER_WAY
def test_nothing_is_left_after_a_reload_an_intrusion_or_a_release(start, broker, tmp_path, command):
    """No checkpoint is due by the clock, so each of these must sweep by itself."""
    require_wiping()
    topic, crowd, count = Topic(broker, partitions=1), the_crowd(), itertools.count(PEOPLE, PEOPLE)
    query = {"name": "q", "window": "1d", "grace": "0s", "epsilon": 1, "expected_users": PEOPLE}
    query |= {"where": {"plan": {"not": ["free"]}}, "statistics": ["distinct_users", "amount"]}
    query |= {"amount": {"field": "amount", "cap": 300_000}}
    sections = {"state": {"checkpoint_every": "1h"}, "http": {"enable_reload": True}}
    config = write_config(tmp_path, topic, [query], **sections)
    daemon = start(config, "--log-level", "debug", command=command)

    def read():
        topic.produce(crowd.events(), partition=0)
        daemon.wait_records(next(count))

    read()
    write_config(tmp_path, topic, [query | {"epsilon": 2}], **sections)
    assert daemon.post("/-/reload")[0] == 200
    assert_forgets(daemon)  # for a moment it holds the last batch, which it fetches again

    read()
    assert panstream("intrusion", config).returncode == 0
    assert_forgets(daemon)

    read()
    topic.produce(events(["next"], MARCH + DAY), partition=0)
    daemon.wait_releases(1)
    assert_forgets(daemon)
    daemon.stop()


@EITHER_WAY
def test_no_dense_id_is_left(start, broker, tmp_path, command):
    """These are too short to tell one by one, so the scan looks for their arrays."""
    require_wiping()
    topic, size = Topic(broker, partitions=1), 3_000_000
    query = {"name": "q", "window": "1d", "epsilon": 1, "statistics": ["distinct_users"]}
    query |= {"expected_users": size // 2, "universe": {"size": size, "dense_ids": True}}
    config = write_config(tmp_path, topic, [query], state={"checkpoint_every": "300ms"})
    numbers = random.Random(0).sample(range(size // 3, size), STRAGGLERS)
    people = zip(the_crowd().people, itertools.cycle(numbers))
    topic.produce([person.event(user=number) for person, number in people], partition=0)
    daemon = start(config, command=command)
    daemon.wait_records(PEOPLE)
    topic.produce(events(numbers), partition=0)
    layout, _ = settled_cells(daemon, config, PEOPLE + STRAGGLERS)
    regions = copy_of(daemon)
    daemon.stop()

    numbers = np.array(numbers, np.uint64)
    slots = with_cell_numbers(layout, permuted_slots(numbers, layout.salt, layout.slots))
    assert in_a_row(regions, np.concatenate([numbers, slots])) == 0
    assert the_crowd().index.leaks(regions) == {}
