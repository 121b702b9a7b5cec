"""Kills of the daemon and the keeper lose no event, and release or charge nothing twice."""

import random

import pytest

from panstream.clock import to_text
from panstream.daemon.threads import JobThread
from tests.support.core import DAY, HOUR, exact, seed_count
from tests.support.crashes import keeper_kills
from tests.support.crashes.keeper_kills import release_faults, run_keeper_kills
from tests.support.crashes.kills import FIRST_DAY
from tests.support.crashes.traps import SEALER_STEP, STEPS
from tests.support.exactly import events, incidence
from tests.support.keeper import charges, masked, registrations
from tests.support.simulation import NOON

FEW_STEPS = {
    "single": ["between the noise and the store", SEALER_STEP, "after the keeper's reply"],
    "sharded": ["within a key's erasure", "after it has registered"],
}


@pytest.mark.slow
@pytest.mark.parametrize("scale", FEW_STEPS)
def test_real_processes_are_killed_at_some_steps(apache, tmp_path, scale):
    """`python -m benchmarks.kills --keeper` takes every step."""
    assert {*FEW_STEPS[scale]} < {*STEPS}
    outcome = run_keeper_kills(apache, tmp_path, FEW_STEPS[scale], seed=0, scale=scale)

    assert outcome.faults == []
    assert outcome.days >= 2


def test_that_check_sees_each_kind_of_fault():
    def release(final=True, bins=None, **changes):
        bins = bins or {2 + final: keeper_kills.USERS}
        common = {"id": "a", "window": {"start": to_text(FIRST_DAY)}, "final": final, "flags": []}
        return common | {"incidence": [{"k": k, "value": n} for k, n in bins.items()]} | changes

    def faults(*finals):
        return release_faults([release(final=False), *finals], days=1)

    assert faults(release(), release()) == []
    assert faults(release(bins={3: 38, 6: 1})) == []  # two users share a cell
    assert faults(release(bins={3: 39, 2: 1})), "a lost event"
    assert faults(release(bins={3: 39, 4: 1})), "an event that counted twice"
    assert faults(release(bins={3: 39, 6: 1})), "a user whose events all counted twice"
    assert faults(release(flags=["data_loss"]))
    assert faults(release(), release(id="b")) == ["day 0 has 2 final releases"]
    assert faults() == ["day 0 has 0 final releases"]


class CrashError(Exception):
    pass


def crash_at_random(monkeypatch, seed):
    """Fails the daemon just before or after one in some twenty of the jobs on its threads."""
    chance, real = random.Random(seed), JobThread.run

    async def run(thread, job, *arguments):
        is_doomed = chance.random() < 1 / 20
        if is_doomed and chance.random() < 0.5:
            raise CrashError
        result = await real(thread, job, *arguments)
        if is_doomed:
            raise CrashError
        return result

    monkeypatch.setattr(JobThread, "run", run)


@pytest.mark.parametrize("seed", range(seed_count(1, 12)))
@pytest.mark.parametrize("scale", ["single", "sharded"])
def test_simulated_crashes_through_silence_and_finalizing(
    simulated, simulation, monkeypatch, scale, seed
):
    counting = {"statistics": ["incidence"], "interim_statistics": ["incidence"], "max_count": 9}
    queries = [
        masked(publish_every="12h", **counting),
        masked(name="rolling", window="2d", slide="1d", **counting),
        masked(name="own", epsilon=100, **counting) if scale == "sharded" else exact(name="own"),
    ]
    first, busy_days = NOON - 12 * HOUR - 5 * DAY, [0, 1, 4]
    simulated.configure(queries, partitions=2, finalize=True, kafka={"scale": scale})
    for day in busy_days:
        simulated.produce(events(range(30), first + day * DAY))
        simulated.produce(events(range(20), first + day * DAY + 13 * HOUR))
    crash_at_random(monkeypatch, seed)

    def finals(name):
        own = (item for item in simulation.releases if item["query"] == name and item["final"])
        return {item["window"]["start"]: item for item in own}

    crashes = 0
    while True:
        try:
            simulated.restart()
            simulation.wait(lambda: all(len(finals(item["name"])) >= 5 for item in queries), 200)
            break
        except CrashError:
            crashes += 1
            if crashes % 2:
                simulated.keeper.restart()

    def counted(release):
        return sum(k * users for k, users in incidence(release).items())

    slots = {}
    for item in simulation.releases:
        slot = item["query"], item["window"]["start"], item["sequence"]
        assert slots.setdefault(slot, item) == item
        assert "data_loss" not in item["flags"]
    assert list(map(counted, finals("q").values())) == [50, 50, 0, 0, 50]
    assert list(map(counted, finals("rolling").values()))[:5] == [50, 100, 50, 0, 50]
    interims = [item for item in slots.values() if item["query"] == "q" and not item["final"]]
    assert list(map(counted, interims)) == [30, 30, 30]
    assert crashes >= 2
    # Each query has five days, and the rolling one also has the window that began before them.
    assert charges(simulation.context.config) == 3 * 5 + 1
    # A window with no record is read in the daemon.
    assert registrations(simulated.keeper.path) == (3 + 5) * (2 if scale == "sharded" else 1)
