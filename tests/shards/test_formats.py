"""What version 1 of a sharded deployment stored and sent must open. Never regenerate it.

Two shards counted users 0 to 99 on March 1, which was merged but not yet estimated, and again on
March 2, whose noon both have measured and sent. The merger had not yet read that.
"""

import json
import shutil

import pytest

from panstream.daemon.kafka.source import Committed
from panstream.errors import PanstreamError
from panstream.estimate.record import make_release
from panstream.state import merger_state
from panstream.windows.shards.gathering import Gathering
from panstream.windows.shards.messages import from_record
from panstream.windows.stream import Partition
from tests.support.core import DAY, HOUR, MARCH
from tests.support.shards import Cluster, counting, events_in
from tests.support.system import ROOT

FIXTURE = ROOT / "tests/fixtures/sharded-v1"
QUERY = counting(
    expected_users=100, publish_every="12h", sketches={"guards": False, "cells_per_user": 16}
)


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(shutil.copytree(FIXTURE / "state", tmp_path / "state"), 2)
    plans_id = json.loads((cluster.folder / "shards/plans/index.json").read_text())["id"]
    records = (FIXTURE / "topic.jsonl").read_bytes().splitlines()
    cluster.topic = [(record, plans_id) for record in records]
    for shard, line in enumerate((FIXTURE / "metadata.txt").read_text().split()):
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
