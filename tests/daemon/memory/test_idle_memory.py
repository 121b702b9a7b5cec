"""What an intruder finds in a daemon that has stopped reading in the middle of a backlog."""

import signal
import time

import pytest

from tests.support.daemon import block_checkpoints, write_config
from tests.support.forking import Forked
from tests.support.kernels import HIDE_KERNELS
from tests.support.memory.crowd import PEOPLE, the_crowd
from tests.support.memory.intruder import assert_forgets, leaks
from tests.support.servers.topics import Topic
from tests.support.shards import held, produce_by_user, sharded_config
from tests.support.wiping import require_wiping

QUERY = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": 1000}
SETTINGS = {
    "state": {"checkpoint_every": "1s"},
    "kafka": {"client": {"session_timeout_ms": 2500, "max_partition_fetch_bytes": 20_000}},
}
# Shards are dealt in the order of the members' names, which also settles a tie between two owners.
FIRST_BY_NAME = {"kafka": {"client": SETTINGS["kafka"]["client"] | {"client_id": "a"}}}
ROUNDS = 4
# It reads so slowly that the client always has a fetch in hand.
SLOW = """
import time
from panstream.daemon.kafka.patches import sessions
from panstream.daemon.reader import Reader
offer = Reader._offer
Reader._offer = lambda *arguments: (time.sleep(0.5), offer(*arguments))
"""


@pytest.fixture(params=["", HIDE_KERNELS], ids=["compiled", "plain"])
def slow(request):
    require_wiping()
    return lambda planted="": Forked(SLOW + planted, before_imports=request.param)


def assert_forgets_midway(daemon):
    assert_forgets(daemon)
    assert daemon.metric("panstream_records_total") < ROUNDS * PEOPLE


@pytest.fixture
def reading(apache, tmp_path, start, slow):
    def reading(planted=""):
        topic = Topic(apache)
        topic.produce(the_crowd().events() * ROUNDS, {"batch.size": 10_000})
        config = write_config(tmp_path, topic, [QUERY], **SETTINGS)
        daemon = start(config, command=slow(planted))
        daemon.wait_records(1)
        return daemon, topic, config

    return reading


def test_an_owner_that_stalled_and_became_the_standby(reading, start, tmp_path):
    first, topic, _ = reading()
    first.process.send_signal(signal.SIGSTOP)
    second = start(write_config(tmp_path, topic, [QUERY], **SETTINGS | FIRST_BY_NAME))
    second.wait_log("another process holds")
    first.process.send_signal(signal.SIGCONT)
    second.wait_records(1)
    first.wait_ready()

    assert_forgets_midway(first)


def test_an_owner_that_keeps_trying_to_reconnect(reading):
    daemon, topic, _ = reading()
    topic.delete()
    daemon.wait_log("does not exist")

    assert_forgets_midway(daemon)


@pytest.mark.parametrize("planted", ["", "del sessions.ExpiringConnection._read"])
def test_an_owner_that_has_paused(reading, tmp_path, planted):
    daemon, *_ = reading(planted)
    block_checkpoints(tmp_path / "state")
    daemon.wait(lambda: daemon.metric("panstream_checkpoint_failures_total") >= 3, "failures")

    if planted:
        assert leaks(daemon)["id"].sent > 100
    else:
        assert_forgets_midway(daemon)


def test_a_worker_that_was_displaced(apache, tmp_path, start, slow):
    topic = Topic(apache, 1)
    produce_by_user(topic, the_crowd().events() * ROUNDS, batch_bytes=10_000)
    config = sharded_config(tmp_path, topic, [QUERY], **SETTINGS)
    workers = [start(config, command=slow())]
    workers[0].wait_records(1)
    workers.append(start(sharded_config(tmp_path, topic, [QUERY], **SETTINGS | FIRST_BY_NAME)))
    workers[1].wait(lambda: held(workers[1]), "the shard to move")
    time.sleep(1)

    assert_forgets_midway(workers[0])
