"""Shards, their shared plans and the merger's rules, on the real core without a broker."""

import random
import shutil

import pytest

from panstream.core import prices as mechanism
from panstream.errors import PanstreamError
from panstream.planning import planner
from panstream.sharding.windows import reports
from panstream.sharding.windows.engine import UndecodedFieldsError
from panstream.sharding.windows.gathering import Gathering
from panstream.windows import needs
from panstream.windows.batch import Reason
from panstream.windows.window import OpenUserWindow
from tests.support.core import DAY, HOUR, MARCH
from tests.support.shards import Cluster, counting, events_in, home

USERS = range(200)
FRESH = {"on_missing": "start_fresh"}


def summary(measurements):
    """Each one's hours since March began, its events, and its flags."""
    return [
        ((item.as_of_ms - MARCH) // HOUR, events_in(item.sums[0].values), *item.flags)
        for item in measurements
    ]


def at_home(shard, shards):
    return [user for user in USERS if home(user, shards) == shard]


@pytest.fixture(autouse=True)
def _no_release_noise(monkeypatch):
    """So that interim sums, which get little of the budget, are exact too."""
    monkeypatch.setattr(mechanism, "two_sided_geometric", lambda *_: 0)


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path, 4)


def test_first_watermarks_are_news_once_no_shard_has_yet_to_read_its_own(cluster):
    worker = cluster.worker([counting()], [0, 1])
    at_ms = reports.news_at_ms(worker.shards)
    worker.send(at_home(0, 4), MARCH)

    assert not reports.have_news(worker.shards, at_ms, unread={0, 1})
    assert reports.have_news(worker.shards, at_ms, unread={0})


def test_a_passed_deadline_is_news_whatever_other_shards_have_yet_to_read(cluster):
    worker = cluster.worker([counting()], [0, 1]).pass_time(MARCH, [0])
    at_ms = reports.news_at_ms(worker.shards)

    assert not reports.have_news(worker.shards, at_ms, unread=())
    assert reports.have_news(worker.pass_time(MARCH + DAY, [0]).shards, at_ms, unread={1})


def test_a_window_waits_for_every_shard_and_is_released_once(cluster):
    first, second = cluster.worker([counting()], [0, 1]), cluster.worker([counting()], [2, 3])
    for worker in (first, second):
        worker.send(USERS, MARCH).send(range(50), MARCH + HOUR).report()
    first.pass_time(MARCH + DAY).report()
    assert cluster.merge() == []

    second.pass_time(MARCH + DAY).report()
    (merged,) = cluster.merge()
    assert summary([merged]) == [(24, 250)]
    assert merged.sums[0].draws == 4

    cluster.topic *= 2
    assert cluster.merge() == []


def test_a_shard_without_records_holds_nothing_up_and_adds_no_flag(cluster):
    users = at_home(2, 4)
    worker = cluster.worker([counting()]).send(users, MARCH)

    worker.pass_time(MARCH + DAY, [0, 1, 2]).report()
    assert cluster.merge() == []
    worker.pass_time(MARCH + DAY).report()
    assert summary(cluster.merge()) == [(24, len(users))]


def test_a_silent_shard_is_left_out_once_and_for_all(cluster):
    first, second = cluster.worker([counting()], [0, 1, 2]), cluster.worker([counting()], [3])
    second.send(USERS, MARCH).report()
    first.send(USERS, MARCH).pass_time(MARCH + DAY).report()

    assert summary(cluster.merge(silent={3})) == [(24, 200 - len(at_home(3, 4)), "partial")]
    second.pass_time(MARCH + DAY).report()
    assert cluster.merge() == []


def test_shards_that_skip_different_releases_give_the_interims_of_one_stream(cluster):
    worker, sizes = (
        cluster.worker([counting(publish_every="4h")]),
        [len(at_home(n, 4)) for n in range(4)],
    )
    worker.send(at_home(0, 4) + at_home(1, 4), MARCH)
    worker.send(at_home(0, 4), MARCH + 5 * HOUR).send(at_home(0, 4), MARCH + 9 * HOUR)
    worker.send(at_home(2, 4), MARCH + 10 * HOUR).send(at_home(1, 4), MARCH + 13 * HOUR)
    worker.pass_time(MARCH + DAY).report()

    merged = cluster.merge()
    a, b, c, _ = sizes
    expected = [(4, a + b), (8, 2 * a + b), (12, 3 * a + b + c), (20, 3 * a + 2 * b + c)]
    assert summary(merged) == [*expected, (24, expected[-1][1])]
    assert len({item.id for item in merged}) == 5


def test_rolling_windows_and_groups_are_merged_each_by_itself(cluster):
    groups = {"fields": {"kind": ["a", "b"]}, "unit": "user_in_group"}
    worker = cluster.worker([counting(window="2d", slide="1d", group_by=groups)])
    worker.send(USERS, MARCH, kind="a").send(range(3), MARCH + DAY, kind="b")
    worker.pass_time(MARCH + 5 * DAY).report()

    half_seen = [(24, 200, "partial"), (24, 0, "partial")]
    assert summary(cluster.merge()) == [*half_seen, (48, 200), (48, 3), (72, 0), (72, 3)]


def test_a_misplaced_record_counts_nowhere_whatever_the_filter_says(cluster):
    worker = cluster.worker([counting(where={"kind": "a"})])
    worker.send(USERS, MARCH, kind="a")
    worker.send(USERS, MARCH, to=1, kind="a").send(USERS, MARCH, to=1, kind="b").finalize()

    own = len(at_home(1, 4))
    assert summary(cluster.merge()) == [(24, 200 + own, "partial")]
    assert worker.tally.rejected == {Reason.MISPLACED: 2 * (200 - own)}


@pytest.mark.parametrize("partitions", [5, 8])
def test_added_partitions_never_put_a_user_in_two_shards(cluster, partitions):
    cluster.worker([counting()]).send(USERS, MARCH).report()
    cluster.partitions = partitions
    # The new shards come first, and their worker has another idea of the windows.
    added = cluster.worker([counting(window="6h")], range(4, partitions))
    added.send(USERS, MARCH + HOUR).report()
    cluster.worker([counting()], range(4)).send(USERS, MARCH + HOUR).report()
    cluster.worker([counting()]).send(USERS, MARCH + DAY).finalize()

    stayed = sum(home(user, 4) == home(user, partitions) for user in USERS)
    first, second = cluster.merge()
    assert summary([first, second]) == [(24, 200 + stayed, "partial"), (48, 200)]
    assert (first.sums[0].draws, second.sums[0].draws) == (4, partitions)


def test_the_first_plan_binds_workers_with_another_config(cluster):
    first = cluster.worker([counting()], [0, 1])
    second = cluster.worker([counting(epsilon=90, expected_users=10**5, max_count=30)], [2, 3])
    first.send(USERS, MARCH)
    second.send(USERS, MARCH).send(USERS, MARCH + DAY)
    first.send(USERS, MARCH + DAY).finalize()
    second.finalize()

    merged = cluster.merge()
    assert summary(merged) == [(24, 200), (48, 200)]
    assert [item.plan.epsilon for item in merged] == [100, 90]


def test_a_plan_that_reads_an_undecoded_field_is_joined_after_a_restore(cluster):
    second = cluster.worker([counting()], [2, 3]).report()
    cluster.worker([counting(where={"kind": "a"})], [0, 1]).send(USERS, MARCH, kind="a").finalize()

    with pytest.raises(UndecodedFieldsError):
        second.send(USERS, MARCH, kind="a")
    second = cluster.worker([counting()], [2, 3])
    second.send(USERS, MARCH, kind="a").send(USERS, MARCH, kind="b").finalize()

    assert summary(cluster.merge()) == [(24, 200)]


def test_a_worker_that_lacks_the_query_does_not_pass_for_an_empty_shard(cluster):
    cluster.worker([counting(name="other")], [3]).send(USERS, MARCH).finalize()
    cluster.worker([counting()], [0, 1, 2]).send(USERS, MARCH).finalize()

    assert [item.flags for item in cluster.merge()] == [("partial",), ("partial",)]


@pytest.mark.parametrize(
    "change", [{"kafka": {"partitioner": "crc32"}}, {"events": {"placeholder_ids": ["0"]}}]
)
def test_what_places_a_user_cannot_change_under_an_open_window(cluster, change):
    cluster.worker([counting()], [0]).send(USERS, MARCH).report()

    with pytest.raises(PanstreamError, match=r"second (shard|cell)"):
        cluster.worker([counting()], [0], **change)
    with pytest.raises(PanstreamError, match=r"second (shard|cell)"):
        cluster.worker([counting()], [1], **change).send(USERS, MARCH)


def test_a_shard_joins_a_window_under_the_id_rules_that_it_began_with(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        for module in planner, needs:
            patch.setattr(module, "ID_EDITION", 1)
        cluster.worker([counting()], [0]).send(USERS, MARCH).report()
    wrapped = [{"long": user} for user in at_home(1, 4)]

    upgraded = cluster.worker([counting()]).send(at_home(1, 4), MARCH)
    upgraded.send(wrapped, MARCH, to=1).send(wrapped, MARCH + DAY, to=1).finalize()

    counts = [count for _, count, *_ in summary(cluster.merge())]
    assert counts == [len(at_home(0, 4)) + len(wrapped), len(wrapped)]


@pytest.mark.parametrize("later_windows", [0, 2])
def test_a_part_that_the_topic_lost_is_not_taken_for_an_empty_shard(cluster, later_windows):
    worker = cluster.worker([counting()]).send(USERS, MARCH)
    for day in range(later_windows):
        worker.send(USERS, MARCH + (day + 1) * DAY)
    worker.pass_time(MARCH + 9 * DAY)
    worker.report(lose=lambda part: (part.shard, part.measurement.plan.start_ms) == (1, MARCH))

    first, *rest = summary(cluster.merge())
    assert first == (24, 200 - len(at_home(1, 4)), "data_loss")
    assert [row[1:] for row in rest] == [(200,)] * later_windows


def test_a_shard_that_lost_its_state_goes_on_under_the_same_plan_and_budget(cluster):
    query = counting(publish_every="6h")
    cluster.worker([query]).send(USERS, MARCH).pass_time(MARCH + 7 * HOUR).report()
    shutil.rmtree(cluster.folder / "shards/1")

    with pytest.raises(PanstreamError, match="start_fresh"):
        cluster.worker([query])
    cluster.worker([query], state=FRESH).send(USERS, MARCH + 8 * HOUR).finalize()

    interim, final = cluster.merge()
    assert (interim.sequence, interim.flags) == (1, ())
    assert summary([final]) == [(24, 400 - len(at_home(1, 4)), "data_loss")]
    assert (
        final.spent_nanos == final.plan.allowance.interim_nanos + final.plan.allowance.final_nanos
    )


@pytest.mark.parametrize("mishap", ["deleted", "restored", "damaged", "everything"])
def test_lost_plans_are_refused_and_never_written_a_second_time(cluster, tmp_path, mishap):
    plans, backup = cluster.folder / "shards/plans", tmp_path / "backup"
    worker = cluster.worker([counting()])
    shutil.copytree(plans, backup)
    worker.send(USERS, MARCH).report()
    shutil.rmtree(plans.parent if mishap == "everything" else plans)
    if mishap in ("restored", "damaged"):
        shutil.copytree(backup, plans)
    if mishap == "damaged":
        (plans / "index.json").write_text("{")
    cluster.partitions = 8

    with pytest.raises(PanstreamError, match="while in use"):
        worker.report()
    with pytest.raises(PanstreamError, match="start_fresh"):
        cluster.worker([counting()], range(4, 8))
    added = cluster.worker([counting()], range(4, 8), state=FRESH).send(USERS, MARCH + HOUR)
    assert added.loss
    assert added.tally.rejected == {Reason.LATE: added.tally.records}
    added.send(USERS, MARCH + DAY).finalize()
    rest = cluster.worker([counting()], range(4), state=FRESH)
    assert not rest.loss
    rest.send(USERS, MARCH + DAY).finalize()

    kept = [] if mishap == "everything" else [(24, 200, "data_loss", "partial")]
    assert summary(cluster.merge()) == [*kept, (48, 200)]


def test_plans_that_replaced_others_are_refused_if_those_have_gone_on(cluster, tmp_path):
    worker = cluster.worker([counting()]).send(USERS, MARCH).report()
    elsewhere = {"dir": tmp_path / "elsewhere"}
    assert cluster.worker([counting()], [0], state=elsewhere | FRESH).loss
    worker.send(USERS, MARCH + DAY).report()

    with pytest.raises(PanstreamError, match="does not hold the plans"):
        cluster.worker([counting()], [0], state=elsewhere)


def test_a_released_window_is_never_planned_again(cluster):
    worker = cluster.worker([counting()]).send(at_home(0, 4), MARCH).finalize()
    (merged,) = cluster.merge()
    worker.book.retire({"q": merged.plan.next_ms}, {})

    assert [path.name for path in worker.book.folder.glob("plan.*")] == []
    worker = cluster.worker([counting()]).send(USERS, MARCH)
    assert worker.tally.rejected == {Reason.LATE: 200}


def test_a_merger_that_starts_over_from_its_marks_gives_the_same_releases(cluster):
    worker = cluster.worker([counting(publish_every="8h")])
    for hour in range(0, 60, 5):
        worker.send(random.Random(hour).sample(USERS, 3), MARCH + hour * HOUR).report()
    worker.pass_time(MARCH + 3 * DAY).report()
    messages, whole = list(cluster.topic), cluster.merge()

    again, found, first = Cluster(cluster.folder, 4), [], 0
    for end in range(1, len(messages) + 1):
        again.topic, again._read = messages[:end], first
        again.gathering = Gathering(again.gathering.marks)
        found += again.merge()
        # As the daemon does, the shards repeat their statuses.
        first = min(again.gathering.first_offset or 0, max(end - 8, 0))

    assert len(whole) >= 8
    assert found == whole


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_no_user_is_ever_in_two_shards(cluster, seed, monkeypatch):
    """Workers with differing configs restart, lose state and meet new partitions, and one user's
    records go to every partition.
    """
    rng, time_ms, counted = random.Random(seed), MARCH, []
    small = {"expected_users": 100, "sketches": {}}
    windows = [{"window": "1d"}, {"window": "5h"}, {"window": "1d", "slide": "12h"}]

    def add(window, *_, **__):
        counted.append((shard, window.plan.start_ms, window.plan.next_ms))

    monkeypatch.setattr(OpenUserWindow, "add_users", add)
    for _ in range(12):
        cluster.partitions += rng.random() < 0.4
        if rng.random() < 0.25:
            shutil.rmtree(cluster.folder / "shards" / rng.choice(["plans", "0", "2"]), True)
        time_ms += rng.randrange(8 * HOUR)
        for shard in rng.sample(range(cluster.partitions), cluster.partitions):
            worker = cluster.worker(
                [counting(**small, **rng.choice(windows))], [shard], state=FRESH
            )
            worker.send(["someone"], time_ms, to=shard).report()

    assert len({shard for shard, _, _ in counted}) > 1
    for shard, start_ms, next_ms in counted:
        for other, other_start_ms, other_next_ms in counted:
            if start_ms < other_next_ms and other_start_ms < next_ms:
                assert (shard, start_ms, next_ms) == (other, other_start_ms, other_next_ms)
