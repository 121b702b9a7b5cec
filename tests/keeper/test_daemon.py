"""The daemon with a keeper, on the test's own clock and topic."""

import pytest

from panstream.clock import to_text
from panstream.state.store import Store
from tests.support.core import DAY, HOUR
from tests.support.exactly import events, users
from tests.support.keeper import UNUSED, VAST, LocalKeeper, masked
from tests.support.simulation import NOON

MIDNIGHT = NOON - 12 * HOUR
FIRST = MIDNIGHT - 3 * DAY
# A few of some hundred users may share a cell, which is undone only on average.
NEARLY = {"abs": 3}


@pytest.fixture
def keeper(tmp_path):
    return LocalKeeper(tmp_path / "keeper")


def begin(simulation, keeper, queries, /, partitions=1, **sections):
    sections = {"budget": VAST, "keeper": UNUSED} | sections
    topic = simulation.configure(queries, partitions, **sections)
    keeper.serve(simulation.context)
    return topic


def days(*counts):
    return [e for day, count in enumerate(counts) for e in events(range(count), FIRST + day * DAY)]


def saved_windows(simulation):
    return Store(simulation.context.config.state).load().manifest.windows


def test_a_backlog_is_released_day_by_day_and_each_key_is_erased(simulation, keeper):
    topic = begin(simulation, keeper, [masked(statistics=["distinct_users", "growth"])])
    topic.produce(days(100, 200, 150, 50))
    simulation.start()
    releases = simulation.wait_releases(3)

    assert users(releases) == pytest.approx([100, 200, 150], **NEARLY)
    assert [item["flags"] for item in releases] == [[], [], []]
    assert releases[2]["growth"]["lost"]["value"] == pytest.approx(50, **NEARLY)
    assert (releases[0]["privacy"]["keeper"], releases[0]["privacy"]["state"]) == (True, 0)
    simulation.stop()
    assert keeper.keeper.keys == len(saved_windows(simulation)) == 3


def test_a_keeper_that_is_away_for_a_day_only_delays(simulation, keeper):
    sections = {"state": {"checkpoint_every": "1h"}}
    topic = begin(simulation, keeper, [masked()], **sections)
    topic.produce(events(range(100), NOON))
    simulation.start()
    simulation.wait_records(100)
    keeper.away = True
    simulation.clock.elapsed += 13 * 3600
    topic.produce(events(range(40), NOON + 13 * HOUR))
    simulation.sleep(30)
    simulation.clock.elapsed += 24 * 3600
    topic.produce(events(range(70), NOON + 37 * HOUR))
    simulation.sleep(30)

    assert not simulation.releases
    assert simulation.context.status.problem == "cannot reach the keeper"
    assert simulation.metric("panstream_keeper_reachable") == 0
    assert simulation.metric("panstream_keeper_wait_seconds") > 24 * 3600
    keeper.away = False
    releases = simulation.wait_releases(2)
    assert users(releases) == pytest.approx([100, 40], **NEARLY)
    assert not any("data_loss" in item["flags"] for item in releases)
    assert simulation.context.status.problem is None


def test_a_keeper_that_lost_its_folder_gives_data_loss_and_reading_goes_on(
    simulation, keeper, tmp_path
):
    topic = begin(simulation, keeper, [masked()])
    topic.produce(days(100))
    simulation.start()
    simulation.wait_records(100)
    LocalKeeper(tmp_path / "empty").serve(simulation.context)
    simulation.wait(lambda: simulation.metric("panstream_keeper_unknown_windows") == 1)
    topic.produce(days(0, 60, 30))
    lost, whole = simulation.wait_releases(2)

    assert (lost["flags"], lost["window"]["start"]) == (["data_loss"], to_text(FIRST))
    assert "distinct_users" not in lost
    assert (users([whole]), whole["flags"]) == (pytest.approx([60], **NEARLY), [])
    assert simulation.metric("panstream_keeper_refusals_total") == 1


def test_a_silent_window_is_padded_on_time_and_at_an_intrusion(simulation, keeper):
    topic = begin(simulation, keeper, [masked()], keeper=UNUSED | {"pad_every": "1m"})
    topic.produce(events(range(10), NOON))
    simulation.start()
    simulation.sleep(5 * 60 + 10)
    (window,) = saved_windows(simulation)
    assert len(window.masking.sealed_seeds) == 1 + 5

    simulation.context.store.announce()
    simulation.wait(lambda: not simulation.context.store.announcements(), 5)
    (window,) = saved_windows(simulation)
    assert len(window.masking.sealed_seeds) == 1 + 5 + 1
    assert simulation.context.store.load_receipt().ledger.intrusions == []


@pytest.mark.parametrize("scale", ["single", "sharded"])
def test_interim_and_rolling_releases(simulation, keeper, scale):
    queries = [masked(publish_every="12h"), masked(name="rolling", window="2d", slide="1d")]
    topic = begin(simulation, keeper, queries, kafka={"scale": scale})
    for half in range(5):
        topic.produce(events(range(40 * half, 40 * half + 40), FIRST + 12 * half * HOUR))
    simulation.start()
    releases = simulation.wait_releases(6)

    daily = [item for item in releases if item["query"] == "q"]
    assert [item["final"] for item in daily] == [False, True, False, True]
    assert users(daily) == pytest.approx([40, 80, 40, 80], **NEARLY)
    rolling = [item for item in releases if item["query"] == "rolling"]
    assert users(rolling) == pytest.approx([80, 160], **NEARLY)


def test_finalizing_closes_the_open_windows_through_the_keeper(simulation, keeper):
    queries = [masked(), masked(name="own", epsilon=50, sketches={})]
    topic = begin(simulation, keeper, queries, finalize=True)
    topic.produce(days(0, 0, 80, 30))
    simulation.start()
    releases = [item for item in simulation.wait_releases(4) if item["query"] == "q"]

    assert users(releases) == pytest.approx([80, 30], **NEARLY)
    assert releases[1]["flags"] == ["partial"]
    assert keeper.keeper.keys == 0
