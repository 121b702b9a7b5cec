"""Stops, kills, standbys and lost state: each event once, each window once."""

import os
import shutil
import signal
import time

import pytest

from tests.support.core import DAY, HOUR, MARCH, exact
from tests.support.daemon import PANSTREAM, write_config
from tests.support.exactly import events, incidence, users
from tests.support.servers.topics import Topic

COUNTING = exact(statistics=["incidence"])


def test_sigterm_leaves_the_window_open_and_finalize_closes_it_for_good(
    apache, tmp_path, start, finalize
):
    topic = Topic(apache)
    config = write_config(tmp_path, topic, [COUNTING])
    topic.produce(events(range(100)))
    daemon = start(config)
    daemon.wait_records(100)
    daemon.stop()
    assert daemon.releases == []

    topic.produce(events(range(60, 150)))
    (release,) = finalize(config)
    assert incidence(release) == {1: 110, 2: 40}

    topic.produce(events(range(5)))
    assert finalize(config) == []


def test_a_reset_of_the_groups_offsets_counts_and_releases_nothing_again(
    apache, tmp_path, start, finalize
):
    topic = Topic(apache, partitions=1)
    config = write_config(tmp_path, topic, [COUNTING])
    topic.produce(events(range(10)) + events(range(20), MARCH + DAY))
    daemon = start(config)
    daemon.wait_releases(1)
    daemon.wait_records(30)
    daemon.stop()
    assert topic.committed(f"group-{topic.name}") == 30

    topic.reset_group(f"group-{topic.name}", 0)

    assert list(map(incidence, finalize(config))) == [{1: 20}]


def test_a_standby_takes_over(apache, tmp_path, start, finalize):
    topic = Topic(apache)
    config = write_config(tmp_path, topic, [COUNTING])
    owner = start(config)
    topic.produce(events(range(100)))
    owner.wait_records(100)
    standby = start(config, command=PANSTREAM)  # not forked, so it has a hash seed of its own
    standby.wait_log("standing by")
    assert standby.get("/-/ready")[0] == 200
    refused = start(config, "--finalize")
    assert refused.exit_status() == 1
    assert "another member of the group is reading" in refused.log

    topic.produce(events(range(50)))
    owner.wait_records(150)
    assert standby.metric("panstream_records_total") == 0
    owner.stop()
    topic.produce(events(range(10)))
    standby.wait_records(10)
    standby.stop()

    assert incidence(finalize(config)[0]) == {1: 50, 2: 40, 3: 10}


def test_a_frozen_owner_keeps_its_lock_until_it_wakes(apache, tmp_path, start, finalize):
    topic = Topic(apache)
    config = write_config(tmp_path, topic, [COUNTING])
    frozen = start(config)
    topic.produce(events(range(100)))
    frozen.wait_records(100)
    frozen.process.send_signal(signal.SIGSTOP)
    other = start(config)
    other.wait_log("another process holds")
    assert other.get("/-/ready")[0] == 503
    topic.produce(events(range(50)))

    frozen.process.send_signal(signal.SIGCONT)
    total = "panstream_records_total"
    other.wait(lambda: frozen.metric(total) + other.metric(total) == 150, "the other 50 records")
    other.stop()
    frozen.stop()

    assert incidence(finalize(config)[0]) == {1: 50, 2: 50}


@pytest.mark.parametrize("mishap", ["deleted", "restored", "cut"])
def test_lost_state_is_refused_then_flagged_and_never_overspent(
    apache, tmp_path, start, finalize, mishap
):
    topic, state = Topic(apache, partitions=1), tmp_path / "state"
    query = exact(publish_every="6h")
    config = write_config(tmp_path, topic, [query])
    topic.produce(events(range(10)))
    daemon = start(config)
    daemon.wait_records(10)
    daemon.stop()
    shutil.copytree(state, tmp_path / "backup")
    topic.produce(events(range(20), MARCH + DAY) + events([1], MARCH + DAY + 7 * HOUR))
    daemon = start(config)
    assert users(daemon.wait_releases(2)) == [10, 20]
    daemon.stop()
    if mishap == "cut":
        os.truncate(next(state.glob("checkpoint.[01]")), 100)
    else:
        shutil.rmtree(state)
    if mishap == "restored":
        shutil.copytree(tmp_path / "backup", state)

    refused = start(config)
    assert refused.exit_status() == 1
    assert "state.on_missing: start_fresh" in refused.log

    topic.produce(events(range(500, 503), MARCH + DAY + 8 * HOUR) + events(range(5), MARCH))
    (release,) = finalize(
        write_config(tmp_path, topic, [query], state={"on_missing": "start_fresh"})
    )
    assert release["window"]["start"] == "2026-03-02T00:00:00Z"
    assert (users([release]), release["flags"]) == ([3], ["data_loss", "uncounted"])
    assert release["privacy"]["state"] + release["privacy"]["released"] <= 100


def test_finalizing_a_window_that_has_not_ended_flags_it_partial(broker, tmp_path, finalize):
    topic = Topic(broker)
    topic.produce(events(range(10), time.time()))

    (release,) = finalize(write_config(tmp_path, topic, [exact(window="1000mo")]))

    assert (users([release]), release["flags"]) == ([10], ["partial"])
    assert release["as_of"] < release["window"]["end"]


def test_start_from_latest_skips_the_backlog_once(apache, tmp_path, start, finalize):
    topic = Topic(apache)
    topic.produce(events(range(100)))
    config = write_config(tmp_path, topic, [exact()], kafka={"start_from": "latest"})
    daemon = start(config)
    daemon.wait_ready()
    daemon.stop()
    topic.produce(events(range(200, 207)))

    (release,) = finalize(config)

    assert (users([release]), release["flags"]) == ([7], ["partial"])
