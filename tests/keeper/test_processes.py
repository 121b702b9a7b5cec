"""The real commands together: a daemon, a keeper, and a broker."""

import signal

import pytest

from tests.support.core import DAY, MARCH
from tests.support.daemon import panstream, write_config
from tests.support.exactly import events, users
from tests.support.keeper import VAST, KeeperProcess, masked
from tests.support.servers.topics import Topic

pytestmark = pytest.mark.slow
NEARLY = {"abs": 3}


@pytest.fixture
def keeper(tmp_path):
    with KeeperProcess(tmp_path) as keeper:
        yield keeper


def test_a_daemon_waits_for_its_keeper_and_both_survive_a_restart(
    broker, keeper, tmp_path, start, finalize
):
    topic = Topic(broker)
    config = write_config(tmp_path, topic, [masked()], budget=VAST, keeper=keeper.section)
    checked = panstream("check", config, "--connect")
    assert f"the keeper answers at {keeper.url}" in checked.stdout, checked.stderr
    assert "the keeper is on this machine" in checked.stdout

    topic.produce(events(range(100), MARCH))
    daemon = start(config)
    daemon.wait_records(100)
    assert keeper.metric("panstream_keeper_keys") == 1
    keeper.stop()
    topic.produce(events(range(60), MARCH + DAY))
    daemon.wait(lambda: "cannot reach the keeper" in daemon.get("/-/ready")[1], "the wait")
    assert "pending" in panstream("intrusion", config).stdout
    daemon.stop()
    keeper.start()

    assert users(finalize(config)) == pytest.approx([100, 60], **NEARLY)
    assert keeper.metric("panstream_keeper_keys") == 0
    assert not list((keeper.folder / "keys").iterdir())


def test_a_frozen_keeper_only_delays(broker, keeper, tmp_path, start):
    topic = Topic(broker, partitions=1)
    config = write_config(tmp_path, topic, [masked()], budget=VAST, keeper=keeper.section)
    topic.produce(events(range(100), MARCH))
    daemon = start(config)
    daemon.wait_records(100)
    keeper.process.send_signal(signal.SIGSTOP)
    topic.produce(events(range(60), MARCH + DAY))
    daemon.wait(lambda: daemon.metric("panstream_keeper_wait_seconds") > 1, "the wait")
    assert "pending" in panstream("intrusion", config).stdout
    daemon.stop()

    # The keeper wakes to two requests for one reading, and the first one's sender has gone.
    daemon = start(config)
    daemon.wait(lambda: (daemon.metric("panstream_keeper_wait_seconds") or 0) > 1, "the wait")
    keeper.process.send_signal(signal.SIGCONT)
    (release,) = daemon.wait_releases(1)
    assert (users([release]), release["flags"]) == (pytest.approx([100], **NEARLY), [])
    keeper.stop()
