"""What an intruder finds in a worker that has given up a shard, and in the shard topic."""

import copy

import pytest

from panstream.config.loading.loader import load_daemon_config
from panstream.core.placement import hash_ids
from panstream.input.partitioners import key_hashes
from panstream.sharding.state.plan_book import ShardFolders
from tests.daemon.memory.test_memory import RUN_CELLS, multitude
from tests.support.daemon import FORKED
from tests.support.kernels import FORKED_PLAIN
from tests.support.memory.crowd import the_crowd
from tests.support.memory.intruder import await_checkpoints, copy_of
from tests.support.memory.search import in_a_row, whole_words
from tests.support.servers.topics import Topic
from tests.support.shards import held, produce_by_user, sharded_config

USERS = 40_000


@pytest.mark.parametrize("command", [FORKED, FORKED_PLAIN], ids=["compiled", "plain"])
def test_a_worker_keeps_one_copy_of_its_own_shard_and_nothing_else(
    apache, tmp_path, start, command
):
    topic, events = Topic(apache, 2), multitude(USERS)
    query = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": USERS}
    config = sharded_config(tmp_path, topic, [query], state={"checkpoint_every": "1s"})
    # Some are there for the first start to sample.
    produce_by_user(topic, events[:1000])
    first = start(config, "--log-level", "debug", command=command)
    first.wait_records(1000)
    produce_by_user(topic, events[1000:])
    first.wait_records(USERS)
    second = start(config)
    second.wait(lambda: len(held(first)) == len(held(second)) == 1, "a shard each")
    (own,) = map(int, held(first))
    stores = ShardFolders(load_daemon_config(config).state).existing()
    await_checkpoints(first, stores[own].ledger_path)
    reports = copy.copy(topic)
    reports.name = f"group-{topic.name}.shards"
    regions = copy_of(first) | {"reports": b"".join(item.value() for item in reports.read(2))}
    second.stop()
    first.stop()

    ids = [event["user"].encode() for event in events]
    runs = [[cells[999:][:RUN_CELLS].tobytes() for cells in s.load().cells[0][:3]] for s in stores]
    copies = [sum(data.count(run) for data in regions.values() for run in each) for each in runs]

    assert the_crowd().index.leaks(regions) == {}
    assert whole_words(regions, hash_ids(ids)) == 0
    assert in_a_row(regions, key_hashes("murmur2", ids)) == 0
    assert (copies[own], copies[1 - own]) == (3, 0)
