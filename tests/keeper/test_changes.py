"""A daemon whose state, config or keeper changes while masked windows are open."""

import shutil

import pytest

from panstream.core.keeper.registration import Refusal
from panstream.daemon.context import PendingReload
from panstream.daemon.reloading.reloader import ConfigFile
from panstream.errors import PanstreamError
from tests.support.core import DAY, HOUR
from tests.support.daemon import write_config
from tests.support.exactly import events, users
from tests.support.keeper import UNUSED, VAST, LocalKeeper, charges, masked, registrations
from tests.support.simulation import NOON

FIRST = NOON - 12 * HOUR - 30 * DAY
NEARLY = {"abs": 3}
FRESH = {"on_missing": "start_fresh"}
SCALES = pytest.mark.parametrize("scale", ["single", "sharded"])


def flags(releases):
    return [item["flags"] for item in releases]


def read_and_stop(simulation, records):
    simulation.start()
    simulation.wait_records(records)
    simulation.stop()


@pytest.mark.parametrize("hours", [1, 13], ids=["before", "after"])
def test_lost_state_is_charged_anew_before_or_after_an_interim_release(
    simulated, simulation, hours
):
    simulated.configure([masked(publish_every="12h")], state=FRESH)
    simulated.produce(events(range(100), FIRST) + events(range(50), FIRST + hours * HOUR))
    read_and_stop(simulation, 150)
    config = simulation.context.config
    assert (charges(config), registrations(simulated.keeper.path)) == (1, 1)

    simulation.kill()
    shutil.rmtree(config.state.dir)
    simulated.produce(events(range(30), FIRST + 14 * HOUR) + events(range(60), FIRST + DAY))
    simulated.restart()
    simulation.wait(lambda: any(item["final"] for item in simulation.releases))
    simulation.wait_records(90)
    simulation.stop()

    final = simulation.releases[-1]
    assert (users([final]), final["flags"]) == (pytest.approx([30], **NEARLY), ["data_loss"])
    assert (charges(config), registrations(simulated.keeper.path)) == (3, 3)


@SCALES
def test_a_start_without_the_keeper_is_refused_until_its_windows_are_closed(
    simulated, simulation, scale
):
    simulated.configure([masked()], kafka={"scale": scale})
    simulated.produce(events(range(100), FIRST))
    read_and_stop(simulation, 100)

    simulated.restart(keeper=None)
    with pytest.raises(PanstreamError, match="query 'q' has an open window that only the keeper"):
        simulation.sleep(5)
    simulated.restart(keeper=UNUSED, finalize=True)
    assert users(simulation.wait_releases(1)) == pytest.approx([100], **NEARLY)
    simulation.sleep(5)

    simulated.produce(events(range(100), FIRST + DAY))
    simulated.restart(keeper=None)
    assert "keeper" not in simulation.wait_releases(2)[1]["privacy"]


@SCALES
@pytest.mark.parametrize("statistics", [["distinct_users"], ["distinct_users", "growth"]])
def test_noisy_windows_finish_as_they_began_when_a_keeper_is_added(
    simulated, simulation, scale, statistics
):
    simulated.configure([masked(statistics=statistics)], keeper=None, kafka={"scale": scale})
    simulated.produce(events(range(100), FIRST))
    read_and_stop(simulation, 100)

    simulated.produce(events(range(50, 150), FIRST + HOUR))
    for day in (1, 2, 3):
        simulated.produce(events(range(100 + 20 * day), FIRST + day * DAY))
    simulated.restart(keeper=UNUSED)
    releases = simulation.wait_releases(3)

    assert [item["privacy"].get("keeper") for item in releases] == [None, True, True]
    assert releases[0]["distinct_users"]["low"] <= 150 + 40
    assert releases[0]["distinct_users"]["high"] >= 150 - 40
    assert users(releases[1:]) == pytest.approx([120, 140], **NEARLY)
    assert flags(releases) == [[], [], []]
    if "growth" in statistics:
        assert releases[2]["growth"]["gained"]["value"] == pytest.approx(20, **NEARLY)


def hang_at_the_first_reading(simulated, simulation, **sections):
    simulated.configure([masked()], **sections)
    simulated.produce(events(range(100), FIRST) + events(range(60), FIRST + DAY))
    simulated.produce(events(range(10), FIRST + 2 * DAY))
    simulated.keeper.frozen = True
    simulation.start()
    simulation.wait(lambda: simulated.keeper.asked)


def reload(simulation, queries, **sections):
    sinks = [{"type": "file", "path": str(simulation.sink)}]
    sections = {"budget": VAST, "keeper": UNUSED, "sinks": sinks} | sections
    path = write_config(simulation.folder, simulation.topic, queries, **sections)
    pending = PendingReload(*ConfigFile(path).load())
    with simulation.context.owning():
        simulation.wait(simulation.spawn(simulation.context.propose(pending)).done, 5)
    assert pending.refusal is None


@SCALES
@pytest.mark.parametrize("names", [["q", "new"], ["new"]], ids=["added", "replaced"])
def test_a_reload_during_a_request_loses_no_reading(simulated, simulation, scale, names):
    hang_at_the_first_reading(simulated, simulation, kafka={"scale": scale})
    reload(simulation, [masked(name=name) for name in names], kafka={"scale": scale})
    simulated.keeper.frozen = False
    simulated.produce(events(range(30), FIRST + 3 * DAY) + events(range(10), FIRST + 4 * DAY))
    simulation.sleep(20)

    old, new = ([r for r in simulation.releases if r["query"] == name] for name in ("q", "new"))
    assert (users(old[:1]), flags(old[:1])) == (pytest.approx([100], **NEARLY), [[]])
    assert (users(new[-1:]), flags(new[-1:])) == (pytest.approx([30], **NEARLY), [[]])
    assert len(old) == 4 or "q" not in names


def test_a_new_address_takes_over_from_a_request_that_hangs(simulated, simulation):
    hang_at_the_first_reading(simulated, simulation)
    simulated.keeper.folder.close()
    moved = LocalKeeper(simulated.keeper.path)
    moved.serve(simulation.context)
    reload(simulation, [masked()], keeper=UNUSED | {"url": "http://localhost:9"})

    assert users(simulation.wait_releases(2)) == pytest.approx([100, 60], **NEARLY)


def test_a_daemon_checkpoints_and_stops_at_once_while_a_request_hangs(simulated, simulation):
    hang_at_the_first_reading(simulated, simulation, state={"checkpoint_every": "10s"})
    commits = len(simulation.topic.commit_times)
    simulation.context.store.announce()
    simulation.sleep(5)
    assert len(simulation.topic.commit_times) > commits
    assert simulation.stop() < 3

    simulated.keeper.frozen = False
    simulated.restart()
    releases = simulation.wait_releases(2)
    assert (users(releases), flags(releases)) == (pytest.approx([100, 60], **NEARLY), [[], []])


@SCALES
def test_a_long_silence_is_released_without_the_keeper(simulated, simulation, scale):
    queries = [masked(), masked(name="long", window="20d")]
    simulated.configure(queries, kafka={"scale": scale})
    simulated.produce(events(range(100), FIRST) + events(range(60), FIRST + 28 * DAY))
    simulated.produce(events(range(10), FIRST + 29 * DAY))
    simulation.start()
    simulation.wait(lambda: sum(item["query"] == "q" for item in simulation.releases) == 29)

    daily = [item for item in simulation.releases if item["query"] == "q"]
    assert users(daily) == pytest.approx([100, *[0] * 27, 60], **NEARLY)
    assert flags(daily) == [[], *[["below_noise"]] * 27, []]
    assert len(simulated.keeper.asked) == 2 + len(simulation.releases) - 29


@SCALES
def test_a_window_that_is_refused_its_key_is_flagged_and_never_registered_again(
    simulated, simulation, scale
):
    async def refuse(_terms):
        return Refusal.TAKEN

    simulated.configure([masked(publish_every="12h")], kafka={"scale": scale})
    simulated.keeper.register = refuse
    simulated.produce(events(range(100), FIRST))
    read_and_stop(simulation, 100)
    del simulated.keeper.register

    for hours in (13, 24, 48):
        simulated.produce(events(range(60), FIRST + hours * HOUR))
    simulated.restart()
    simulation.wait(lambda: sum(item["final"] for item in simulation.releases) == 2)
    interim, final, *_, whole = simulation.releases
    simulation.stop()

    assert flags([interim, final, whole]) == [["data_loss"], ["data_loss"], []]
    assert not any("distinct_users" in item for item in (interim, final))
    assert (charges(simulation.context.config), registrations(simulated.keeper.path)) == (3, 2)
