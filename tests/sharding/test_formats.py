"""What each version of a sharded deployment stored and sent must open. Never regenerate it.

In version 1, two shards counted users 0 to 99 on March 1, which was merged but not yet
estimated, and again on March 2, whose noon both have measured and sent. The merger had not yet read
that. Version 2 holds the same two days under a budget, and its merger had read nothing.
"""

import json
import shutil

import pytest

from panstream.daemon.source import Committed
from panstream.errors import PanstreamError
from panstream.questions.releasing.record import make_release
from panstream.sharding.state import merger_state
from panstream.sharding.windows.gathering import Gathering
from panstream.sharding.windows.reports import from_record
from panstream.windows.partitions import Partition
from tests.support.core import DAY, HOUR, MARCH, users_in
from tests.support.shards import Cluster, counting, events_in
from tests.support.system import ROOT

BUDGET = {"epsilon": 200, "period": "7d"}
DRAWING = {
    "name": "q",
    "window": "1d",
    "grace": "1h",
    "publish_every": "12h",
    "expected_users": 100,
    "statistics": ["distinct_users"],
}
QUERY = counting(
    expected_users=100, publish_every="12h", sketches={"guards": False, "cells_per_user": 16}
)


@pytest.fixture
def cluster(tmp_path):
    return restored(ROOT / "tests/fixtures/sharded-v1", tmp_path)


def restored(fixture, folder):
    cluster = Cluster(shutil.copytree(fixture / "state", folder / "state"), 2)
    plans_id = json.loads((cluster.folder / "shards/plans/index.json").read_text())["id"]
    records = (fixture / "topic.jsonl").read_bytes().splitlines()
    cluster.topic = [(record, plans_id) for record in records]
    for shard, line in enumerate((fixture / "metadata.txt").read_text().split()):
        cluster.committed[Partition("events", shard)] = Committed(0, line)
    return cluster


def test_a_version_1_deployment_goes_on_where_it_stopped(cluster):
    saved = merger_state.load(cluster.folder / "shards/merger")
    cluster.gathering = Gathering(saved.marks)
    *_, first = saved.outbox.measurements
    assert (events_in(first.sums[0].values), first.sums[0].draws) == (100, 2)
    assert make_release(first).incidence[0].value == pytest.approx(100, abs=15)

    worker = cluster.worker([QUERY | {"epsilon": 1}])
    assert [len(outbox.unsent) for outbox in worker.outboxes.values()] == [1, 1]
    worker.send(range(100), MARCH + DAY + 14 * HOUR).finalize()

    noon, final = cluster.merge()
    assert (noon.as_of_ms, noon.flags, final.flags) == (MARCH + DAY + 12 * HOUR, (), ())
    assert (events_in(final.sums[0].values), final.plan.epsilon) == (200, 100)
    # With another hash or partitioner, the users who came again would be in other cells.
    assert final.sums[0].values[1] == 0


def test_a_version_1_plan_is_joined_by_a_shard_that_lost_its_state(cluster):
    shutil.rmtree(cluster.folder / "shards/1")

    worker = cluster.worker([QUERY], state={"on_missing": "start_fresh"})

    kept, joined = (stream.engine.windows for stream in worker.shards.values())
    assert [(item.plan, item.sequence) for item in joined] == [(kept[0].plan, 1)]


def test_a_version_2_deployment_goes_on_under_its_budget(tmp_path):
    cluster = restored(ROOT / "tests/fixtures/sharded-v2", tmp_path)
    worker = cluster.worker([DRAWING], budget=BUDGET)
    index = worker.book.index()
    assert (index.ledger.spending.windows, index.holds[-1].shards) == (2, 2)

    worker.send(range(100), MARCH + DAY + 14 * HOUR).finalize()

    finals = [item for item in cluster.merge() if item.final]
    assert [users_in(item) for item in finals] == [pytest.approx(100, abs=20)] * 2
    assert {(item.sums[0].draws, item.sums[0].rho_nanos > 0) for item in finals} == {(2, True)}
    assert worker.book.spending() == index.ledger.spending


def test_version_2_receipts_give_lost_plans_their_spending_and_holds(tmp_path):
    cluster = restored(ROOT / "tests/fixtures/sharded-v2", tmp_path)
    spending = cluster.worker([DRAWING], budget=BUDGET).book.spending()
    shutil.rmtree(cluster.folder)

    book = cluster.worker([DRAWING], budget=BUDGET, state={"on_missing": "start_fresh"}).book

    assert book.spending() == spending
    assert [hold.closes_ms for hold in book.index().holds] == [MARCH + 2 * DAY + HOUR]


def test_later_versions_are_refused_by_name(cluster):
    record, plans_id = cluster.topic[0]
    with pytest.raises(PanstreamError, match="version 99"):
        from_record(record.replace(b'"version":1', b'"version":99'), plans_id)

    for name, read in [
        ("merger/state.json", lambda: merger_state.load(cluster.folder / "shards/merger")),
        ("plans/index.json", lambda: cluster.worker([QUERY])),
    ]:
        (cluster.folder / "shards" / name).write_text('{"version": 99}')
        with pytest.raises(PanstreamError, match="version 99"):
            read()
