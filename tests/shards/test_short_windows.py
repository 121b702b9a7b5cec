"""The merger flags what the shards lack together."""

import pytest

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


def test_a_hole_in_every_shard_makes_the_window_partial(tmp_path):
    cluster = Cluster(tmp_path, 2)
    worker = cluster.worker([counting()])

    for quarter in range(4 * 96):
        if not 2 * 96 + 20 <= quarter < 2 * 96 + 56:
            worker.send(range(60), MARCH + quarter * DAY // 96)

    assert flags(cluster, worker) == [(), (), ("partial",), ()]
