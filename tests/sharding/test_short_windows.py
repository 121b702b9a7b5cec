"""The merger flags what the shards lack together."""

import pytest

from panstream.windows.batch import Reason
from panstream.windows.completeness.coverage import Shortfall
from tests.support.core import DAY, HOUR, MARCH
from tests.support.shards import Cluster, counting, home

USERS = range(200)


def flags(cluster, worker):
    worker.finalize()
    return [item.flags for item in cluster.merge()]


@pytest.mark.parametrize(("late", "expected"), [(10, ()), (200, ("uncounted",))])
def test_one_shards_late_records_are_set_beside_the_records_of_all(tmp_path, late, expected):
    cluster = Cluster(tmp_path, 4)
    worker = cluster.worker([counting()])
    for hour in range(48):
        worker.send(USERS, MARCH + hour * HOUR)
    own = [user for user in range(2000) if home(user, 4) == 0][:late]

    worker.send(own, MARCH)

    assert flags(cluster, worker) == [(), expected]


@pytest.mark.parametrize("broken_from", [0, 1])
def test_a_shard_with_only_rejected_records_flags_the_window(tmp_path, broken_from):
    cluster = Cluster(tmp_path, 2)
    worker = cluster.worker([counting()])
    ours, theirs = ([user for user in USERS if home(user, 2) == shard] for shard in (0, 1))

    for hour in range(72):
        time_ms, reason = MARCH + hour * HOUR, Reason.BAD_TIME * (hour >= 24 * broken_from)
        worker.send(ours, time_ms).send(theirs, time_ms, reason=reason)
    worker.pass_time(MARCH + 4 * DAY)

    assert flags(cluster, worker) == [()] * broken_from + [("uncounted",)] * (3 - broken_from)


def test_a_shards_share_of_rejected_records_does_not_give_away_a_small_count(tmp_path):
    def shortfalls(records):
        worker = Cluster(tmp_path / str(records), 1).worker([counting()])
        worker.send(range(records), MARCH).send([0], MARCH, reason=Reason.MALFORMED)
        return [part.shortfall for part in worker.pass_time(MARCH + 2 * DAY).parts]

    assert shortfalls(36) == shortfalls(37) == shortfalls(38) == [Shortfall(0, 0.025)]


def test_a_hole_in_every_shard_makes_the_window_partial(tmp_path):
    cluster = Cluster(tmp_path, 2)
    worker = cluster.worker([counting()])

    for quarter in range(4 * 96):
        if not 2 * 96 + 20 <= quarter < 2 * 96 + 56:
            worker.send(range(60), MARCH + quarter * DAY // 96)

    assert flags(cluster, worker) == [(), (), ("partial",), ()]
