"""What an intruder finds in a daemon that has stopped reading in the middle of a backlog."""

import signal
import sys
import time

import pytest

from tests.daemon.memory.test_memory import memory_of
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.shards import held, produce_by_user, sharded_config

QUERY = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": 1000}
SETTINGS = {
    "state": {"checkpoint_every": "1s"},
    "kafka": {"client": {"session_timeout_ms": 2500, "max_partition_fetch_bytes": 20_000}},
}
BACKLOG = events(f"MARKED-{number:06d}" for number in range(60_000))
# It reads so slowly that the client always has a fetch in hand.
SLOW = """
import time
from panstream.state import hygiene
hygiene.restart_with_wiping_allocator()
from panstream.cli.main import main
from panstream.daemon.kafka.patches import sessions
from panstream.daemon.reader import Reader
offer = Reader._offer
Reader._offer = lambda *arguments: (time.sleep(0.5), offer(*arguments))
{planted}
main()
"""


def slow(planted=""):
    return [sys.executable, "-c", SLOW.format(planted=planted)]


def ids_in(daemon):
    return sum(region.count(b"MARKED-") for region in memory_of(daemon.process.pid))


def assert_forgets(daemon):
    daemon.wait(lambda: ids_in(daemon) == 0, "the ids to leave its memory", seconds=20)
    assert daemon.metric("panstream_records_total") < len(BACKLOG)


@pytest.fixture
def reading(apache, tmp_path, start):
    def reading(planted=""):
        topic = Topic(apache)
        topic.produce(BACKLOG, {"batch.size": 10_000})
        config = write_config(tmp_path, topic, [QUERY], **SETTINGS)
        daemon = start(config, command=slow(planted))
        daemon.wait_records(1)
        return daemon, topic, config

    return reading


def test_an_owner_that_stalled_and_became_the_standby(reading, start):
    first, _, config = reading()
    first.process.send_signal(signal.SIGSTOP)
    second = start(config)
    second.wait_log("another process holds")
    first.process.send_signal(signal.SIGCONT)
    second.wait_records(1)
    first.wait_ready()

    assert_forgets(first)


def test_an_owner_that_keeps_trying_to_reconnect(reading):
    daemon, topic, _ = reading()
    topic.delete()
    daemon.wait_log("does not exist")

    assert_forgets(daemon)


@pytest.mark.parametrize("planted", ["", "del sessions.Connection._read"])
def test_an_owner_that_has_paused(reading, tmp_path, planted):
    daemon, *_ = reading(planted)
    (tmp_path / "state" / "ledger.json").unlink()
    (tmp_path / "state" / "ledger.json").mkdir()
    daemon.wait(lambda: daemon.metric("panstream_checkpoint_failures_total") >= 3, "failures")

    if planted:
        assert ids_in(daemon) > 100
    else:
        assert_forgets(daemon)


def test_a_worker_that_was_displaced(apache, tmp_path, start):
    topic = Topic(apache, 1)
    produce_by_user(topic, BACKLOG, batch_bytes=10_000)
    config = sharded_config(tmp_path, topic, [QUERY], **SETTINGS)
    client = SETTINGS["kafka"]["client"]
    workers = [start(config, command=slow())]
    workers[0].wait_records(1)
    # Shards are dealt in the order of the members' names.
    earlier = {"kafka": {"client": client | {"client_id": "a"}}}
    workers.append(start(sharded_config(tmp_path, topic, [QUERY], **SETTINGS | earlier)))
    workers[1].wait(lambda: held(workers[1]), "the shard to move")
    time.sleep(1)

    assert_forgets(workers[0])
