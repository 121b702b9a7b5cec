"""One member follows another."""

import signal

from tests.support.core import exact
from tests.support.daemon import write_config
from tests.support.exactly import events, users
from tests.support.servers.topics import Topic

QUICK = {"client": {"session_timeout_ms": 2500}}


def test_a_standby_with_another_state_folder_is_not_ready(apache, tmp_path, start):
    topic = Topic(apache, 1)
    start(write_config(tmp_path, topic, [exact()])).wait_ready()
    (elsewhere := tmp_path / "elsewhere").mkdir()

    standby = start(write_config(elsewhere, topic, [exact()]))

    standby.wait_log("is not the state folder that this consumer group uses")
    assert standby.get("/-/ready")[0] == 503
    (elsewhere / "state").rmdir()
    (elsewhere / "state").symlink_to(tmp_path / "state")
    standby.wait_ready()


def test_an_owner_whose_lock_was_revoked_leaves_its_successor_alone(
    apache, tmp_path, start, finalize
):
    topic = Topic(apache, 1)
    config = write_config(tmp_path, topic, [exact()], kafka=QUICK)
    topic.produce(events(range(10)))
    first = start(config)
    first.wait_records(10)
    first.process.send_signal(signal.SIGSTOP)
    (tmp_path / "state" / "lock").unlink()
    topic.produce(events(range(10, 30)))
    second = start(config)
    second.wait_records(20)
    second.stop()
    topic.produce(events(range(30, 35)))

    first.process.send_signal(signal.SIGCONT)

    first.wait_log("another process has taken")
    first.wait_ready()
    first.stop()
    (release,) = finalize(config)
    assert (users([release]), release["flags"]) == ([35], [])
