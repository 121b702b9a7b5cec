"""What an intruder finds in a worker that has given up a shard, and in the shard topic."""

import copy
import json

import numpy as np

from panstream.config.loading.loader import load_daemon_config
from panstream.core.placement import hash_ids
from panstream.input.partitioners import key_hashes
from panstream.state.shard_folders import ShardFolders
from tests.daemon.memory.test_memory import RUN_CELLS, consecutive, memory_of
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.shards import held, produce_by_user, sharded_config

IDS = [f"MARKED-{number:06d}" for number in range(40_000)]


def test_a_worker_keeps_one_copy_of_its_own_shard_and_nothing_else(apache, tmp_path, start):
    topic = Topic(apache, 2)
    query = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": len(IDS)}
    config = sharded_config(tmp_path, topic, [query], state={"checkpoint_every": "1s"})
    # Some are there for the first start to sample.
    produce_by_user(topic, events(IDS[:1000]))
    first = start(config, "--log-level", "debug")
    first.wait_records(1000)
    produce_by_user(topic, events(IDS[1000:]))
    first.wait_records(len(IDS))
    second = start(config)
    second.wait(lambda: len(held(first)) == len(held(second)) == 1, "a shard each")
    (own,) = map(int, held(first))
    stores = ShardFolders(load_daemon_config(config).state).existing()

    def generation():
        return json.loads(stores[own].ledger_path.read_text())["generation"]

    goal = generation() + 2
    first.wait(lambda: generation() >= goal, "two checkpoints")
    reports = copy.copy(topic)
    reports.name = f"group-{topic.name}.shards"
    regions = [*memory_of(first.process.pid), first.log.encode()]
    regions += [message.value() for message in reports.read(2)]
    second.stop()
    first.stop()

    ids = [id_.encode() for id_ in IDS]
    hashes, keys = hash_ids(ids), key_hashes("murmur2", ids)
    runs = [[cells[999:][:RUN_CELLS].tobytes() for cells in s.load().cells[0][:3]] for s in stores]
    found = dict.fromkeys(["ids", "hashes", "key hashes", "own cells", "revoked cells"], 0)
    for region in regions:
        words, halves = (np.frombuffer(region, f"u{n}", len(region) // n) for n in (8, 4))
        found["ids"] += region.count(b"MARKED-")
        found["hashes"] += int(np.isin(words[words != np.roll(words, 1)], hashes).sum())
        found["key hashes"] += consecutive(halves[halves != np.roll(halves, 1)], keys)
        found["own cells"] += sum(map(region.count, runs[own]))
        found["revoked cells"] += sum(map(region.count, runs[1 - own]))

    assert found == {"ids": 0, "hashes": 0, "key hashes": 0, "own cells": 3, "revoked cells": 0}
