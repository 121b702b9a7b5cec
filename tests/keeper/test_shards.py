"""Sharded mode with a keeper, which each shard consults for itself."""

import shutil

import pytest

from panstream.core.keeper.registration import Registration
from panstream.sharding.state.plan_book import ShardFolders
from tests.support.core import DAY, HOUR, MARCH
from tests.support.exactly import events, incidence, users
from tests.support.forking import Forked
from tests.support.keeper import VAST, KeeperProcess, charges, masked, registrations
from tests.support.servers.topics import Topic
from tests.support.shards import held, home, produce_by_user, sharded_config
from tests.support.simulation import NOON

FIRST = NOON - 12 * HOUR - 30 * DAY
NEARLY = {"abs": 3}
SHARDED = {"scale": "sharded"}


def at_home(shards, count=3, among=range(90)):
    return [user for user in among if home(user, count) in shards]


def test_shards_that_lose_their_state_share_one_more_charge(simulated, simulation):
    simulated.configure([masked()], 3, kafka=SHARDED, state={"on_missing": "start_fresh"})
    config, paid = simulation.context.config, []
    for lost in [[], [0], [1], [0, 1]]:
        simulation.kill()
        for shard in lost:
            shutil.rmtree(ShardFolders(config.state).store(shard).folder)
        simulated.produce(events(range(90), FIRST))
        simulated.restart()
        simulation.wait_records(90)
        simulation.stop()
        paid.append((charges(config), registrations(simulated.keeper.path)))
    simulated.restart(finalize=True)
    (release,) = simulation.wait_releases(1)

    # A user is in one shard, so a window is paid for as often as any one shard has registered it.
    assert paid == [(1, 3), (2, 4), (2, 5), (3, 7)]
    assert (users([release]), release["flags"]) == (pytest.approx([90], **NEARLY), ["data_loss"])


def lose_a_shard(simulated, simulation, query):
    """Counts 90 users in three shards, and removes the first one's folder. Returns the config."""
    simulated.configure([query], 3, kafka=SHARDED, state={"on_missing": "start_fresh"})
    simulated.produce(events(range(90), FIRST))
    simulation.start()
    simulation.wait_records(90)
    simulation.stop()
    config = simulation.context.config
    shutil.rmtree(ShardFolders(config.state).store(0).folder)
    return config


def test_starts_that_fail_before_their_checkpoint_pay_once_for_one_loss(
    simulated, simulation, monkeypatch
):
    config = lose_a_shard(simulated, simulation, masked())

    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("panstream.sharding.daemon.restoring.reconcile", fail)
        for _ in range(3):
            simulated.restart()
            with pytest.raises(MemoryError):
                simulation.sleep(1)
    simulated.restart(finalize=True)
    simulation.wait_releases(1)

    assert charges(config) == 2


def test_a_shard_that_cannot_pay_again_gives_its_window_up(simulated, simulation):
    whole_budget = masked(window={"start": "2026-01-01", "end": "2026-03-02"})
    config = lose_a_shard(simulated, simulation, whole_budget)

    simulated.produce(events(range(90), FIRST))
    simulated.restart(finalize=True)
    (release,) = simulation.wait_releases(1)

    assert (charges(config), registrations(simulated.keeper.path)) == (1, 3)
    assert users([release]) == pytest.approx([len(at_home([1, 2]))], **NEARLY)
    assert "data_loss" in release["flags"]


def test_a_shard_that_the_keeper_refuses_flags_the_release_of_the_others(simulated, simulation):
    simulated.configure([masked(statistics=["distinct_users", "growth"])], 3, kafka=SHARDED)
    simulated.produce(events(range(90), FIRST))
    simulation.start()
    simulation.wait_records(90)
    simulation.stop()
    for window in ShardFolders(simulation.context.config.state).store(0).load().manifest.windows:
        simulated.keeper.folder.erase_key(Registration.from_terms(window.masking.terms).name)

    for day in (1, 2, 3):
        simulated.produce(events(range(90), FIRST + day * DAY))
    simulated.restart()
    refused, next_day, whole = simulation.wait_releases(3)

    assert refused["flags"] == ["data_loss"]
    assert users([refused]) == pytest.approx([len(at_home([1, 2]))], **NEARLY)
    # Its growth would rest on a table that lacks the shard.
    assert "growth" not in next_day or "data_loss" in next_day["flags"]
    assert (users([whole]), whole["flags"]) == (pytest.approx([90], **NEARLY), [])
    assert whole["growth"]["retained"]["value"] == pytest.approx(90, **NEARLY)


def test_the_merger_waits_for_the_empty_window_of_a_shard_that_awaits_the_keeper(
    simulated, simulation
):
    """Or else the release would lack that shard's noise, and so show that it had no record."""
    queries = [masked(window="1m"), masked(name="long", window="2m")]
    simulated.configure(queries, 2, kafka=SHARDED | {"idle_after": "20s"})
    simulation.start()
    busy = at_home([1], 2, range(400))
    # The straggler keeps shard 0 from following the clock until shard 1 has passed two minutes.
    for at_seconds, sent in [
        (1, events(range(400), NOON)),
        (61, events(busy, NOON + 61_000)),
        (115, events(at_home([0], 2)[:1], NOON)),
    ]:
        simulation.sleep(at_seconds - simulation.clock.elapsed)
        simulated.produce(sent)
    # Both shards have read the first minute, and the busy one the second and the long window.
    simulation.wait(lambda: len(simulated.keeper.asked) == 4)
    simulated.keeper.frozen = True
    simulation.sleep(40)
    assert (len(simulated.keeper.asked), len(simulation.releases)) == (5, 1)

    simulated.keeper.frozen = False
    assert users(simulation.wait_releases(3)) == pytest.approx([400, len(busy), 400], abs=5)


def test_a_topic_that_grows_during_a_reading_loses_nothing(simulated, simulation):
    simulated.configure([masked()], 2, kafka=SHARDED)
    simulated.produce(events(range(90), FIRST) + events(range(60), FIRST + DAY))
    simulated.keeper.frozen = True
    simulation.start()
    simulation.wait(lambda: simulated.keeper.asked)

    simulation.stop()  # as a rebalance makes it
    simulation.kill()
    simulated.keeper.frozen, logs = False, simulation.topic.logs
    logs[next(iter(logs))._replace(partition=2)] = []
    simulated.produce(events(range(70), FIRST + 2 * DAY) + events(range(30), FIRST + 3 * DAY))
    simulated.restart()
    first, _, third = simulation.wait_releases(3)

    assert users([first, third]) == pytest.approx([90, 70], **NEARLY)
    assert "data_loss" not in first["flags"]
    assert third["flags"] == []


def test_two_workers_share_the_shards_and_one_takes_over(apache, tmp_path, start, finalize):
    topic = Topic(apache, partitions=4)
    with KeeperProcess(tmp_path) as keeper:
        query = masked(statistics=["distinct_users", "growth"], publish_every="12h")
        config = sharded_config(tmp_path, topic, [query], budget=VAST, keeper=keeper.section)
        workers = [start(config), start(config)]
        for worker in workers:
            worker.wait(lambda worker=worker: len(held(worker)) == 2, "its two shards")
        produce_by_user(topic, events(range(100), MARCH) + events(range(150), MARCH + 13 * HOUR))
        workers[0].wait(lambda: any(worker.releases for worker in workers), "the interim release")
        workers[0].stop()
        produce_by_user(topic, events(range(50, 250), MARCH + DAY))
        workers[1].wait(lambda: any(item["final"] for item in workers[1].releases), "the first day")
        workers[1].stop()
        printed = [*workers[0].releases, *workers[1].releases, *finalize(config)]
        assert keeper.metric("panstream_keeper_keys") == 0

    releases = list({item["id"]: item for item in printed}.values())
    assert users(releases) == pytest.approx([100, 150, 200], abs=5)
    assert not any(item["flags"] for item in releases)
    assert releases[2]["growth"]["retained"]["value"] == pytest.approx(100, abs=5)
    assert registrations(keeper.folder) == 4 * 5


def test_a_worker_reads_again_when_a_plan_appears_just_before_it_counts(apache, tmp_path, start):
    """Its first look for windows finds none, as if another worker wrote the plan just after it."""
    planted = """
from panstream.windows.engine import Engine
real = Engine.open_for
Engine.open_for = lambda _engine, _batch, rows, _ms: rows.size and setattr(Engine, "open_for", real)
"""
    topic = Topic(apache, partitions=1)
    produce_by_user(topic, events(range(100)))
    with KeeperProcess(tmp_path) as keeper:
        query = masked(statistics=["incidence"])
        config = sharded_config(tmp_path, topic, [query], budget=VAST, keeper=keeper.section)
        worker = start(config, "--finalize", command=Forked(planted))
        assert worker.exit_status() == 0, worker.log

    assert "reading again" in worker.log
    assert sum(k * count for k, count in incidence(*worker.releases).items()) == 100
