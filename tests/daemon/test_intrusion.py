import numpy as np
import pytest

from panstream.config.loading.loader import load_daemon_config
from panstream.state.store import Store
from tests.support.core import DAY, MARCH
from tests.support.daemon import panstream, write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic

QUERY = {"name": "q", "window": "1d", "grace": "0s", "epsilon": 3, "expected_users": 20_000}


def bits_on_disk(config):
    return Store(load_daemon_config(config).state).load().cells[0][0]


def test_an_intrusion_is_announced_to_a_running_and_to_a_stopped_daemon(
    apache, tmp_path, start, finalize
):
    topic = Topic(apache, partitions=1)
    config = write_config(tmp_path, topic, [QUERY], state={"checkpoint_every": "1h"})
    nothing_yet = panstream("intrusion", config)
    assert (nothing_yet.returncode, "holds no state" in nothing_yet.stderr) == (1, True)
    topic.produce(events(range(10_000)))
    daemon = start(config)
    daemon.wait_records(10_000)

    assert panstream("intrusion", config).returncode == 0
    assert "an intrusion was announced" in daemon.log
    seen = bits_on_disk(config)
    daemon.stop()
    assert np.array_equal(bits_on_disk(config), seen)
    assert panstream("intrusion", config).returncode == 0
    flipped = np.mean(bits_on_disk(config) != seen)

    topic.produce(events(range(5000, 20_000)) + events(range(20_000), MARCH + DAY))
    intruded, clean = finalize(config)
    state = clean["privacy"]["state"]
    assert flipped == pytest.approx(1 / (1 + np.exp(state)), abs=0.015)
    assert (intruded["flags"], clean["flags"]) == (["rerandomised"], [])
    assert (intruded["privacy"]["intrusions"], clean["privacy"]["intrusions"]) == (2, 0)
    assert intruded["privacy"]["state"] == pytest.approx(3 * state)
    assert {"cropped_mean", "pbd"} & intruded.keys() == set()
    assert intruded["distinct_users"]["value"] == pytest.approx(20_000, rel=0.15)
