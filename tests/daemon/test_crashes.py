"""SIGKILL, at random moments and at each step of a commit."""

import signal

import pytest

from tests.support.core import DAY, MARCH, exact
from tests.support.crashes.crashing import STEPS, crashing
from tests.support.crashes.kills import USERS, VISITS, faults, run_kills
from tests.support.daemon import write_config
from tests.support.exactly import events, incidence
from tests.support.servers.topics import Topic


def test_kills_at_random_moments(apache, tmp_path):
    outcome = run_kills(apache, tmp_path, kills=4, seed=0)

    assert outcome.faults == []
    assert outcome.days > 10


def test_that_check_sees_a_lost_event_a_second_content_and_a_second_release():
    def release(id_, users=USERS):
        bins = [{"k": VISITS, "value": users}]
        common = {"window": {"start": "day"}, "sequence": 2, "final": True, "flags": []}
        return common | {"id": id_, "incidence": bins}

    assert faults([release("a"), release("a")], days=1) == []
    assert len(faults([release("a"), release("a", USERS - 1)], days=1)) == 2
    assert len(faults([release("a"), release("b")], days=2)) == 2


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_each_step_of_a_commit(apache, tmp_path, start, step):
    topic = Topic(apache, partitions=1)
    config = write_config(tmp_path, topic, [exact(statistics=["incidence"])])
    topic.produce(events(range(100)) + events(range(30)) + events(range(7), MARCH + DAY))

    doomed = start(config, command=crashing(step))
    assert doomed.exit_status() == -signal.SIGKILL
    after = start(config, "--finalize", command=crashing())
    assert after.exit_status() == 0

    assert list(map(incidence, after.releases)) == [{1: 70, 2: 30}, {1: 7}]
    assert doomed.releases == (after.releases[:1] if step == "after the sink" else [])
    # Once the key is written, the checkpoint stands and nothing is read again.
    committed = STEPS.index(step) >= STEPS.index("after the key")
    assert f"read {0 if committed else 137} records" in after.log
