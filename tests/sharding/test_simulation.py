"""Seeded schedules of edits, growth, silence and loss: a merged number is right or flagged."""

import itertools
import os
import random
import shutil
from collections import defaultdict

import pytest

from panstream.core import prices as mechanism
from panstream.sharding.windows.engine import ShardOpener
from panstream.sharding.windows.gathering import Gathering
from tests.support.core import HOUR, MARCH, seed_count
from tests.support.shards import Cluster, counting, events_in

SCHEDULES = seed_count(40, 140)
WINDOWS = [
    {"window": "1d"},
    {"window": "1d", "publish_every": "8h"},
    {"window": "12h"},
    {"window": "1d", "slide": "12h"},
    {"window": "36h", "slide": "12h"},
    {"window": {"start": "2026-03-02", "end": "2026-03-04"}},
    {"window": "1d", "name": "other"},
]
SKETCHES = {"guards": False, "cells_per_user": 8, "primes": [47], "resize": False}


@pytest.fixture(autouse=True)
def _quick_and_exact(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(mechanism, "two_sided_geometric", lambda *_: 0)


def run(seed, folder):
    """The merged measurements, the events' times, and whether anything went wrong on the way."""
    rng, cluster, merged, times = random.Random(seed), Cluster(folder, 3), [], []
    trouble = rng.choice([0, 0.1, 0.2])
    first = rng.choice(WINDOWS)
    definitions = defaultdict(lambda: first)

    def worker(shard):
        query = counting(expected_users=100, sketches=SKETCHES, **definitions[shard])
        return cluster.worker([query], [shard], state={"on_missing": "start_fresh"})

    time_ms = MARCH
    for _ in range(9):
        time_ms += rng.randrange(1, 14) * HOUR
        users = rng.sample(range(100), rng.randint(1, 4))
        times += [time_ms] * len(users)
        cluster.partitions += rng.random() < trouble / 2
        for shard in rng.sample(range(cluster.partitions), cluster.partitions):
            if rng.random() < trouble:
                definitions[shard] = rng.choice(WINDOWS)
            if rng.random() < trouble / 4:
                shutil.rmtree(folder / "shards" / str(shard), ignore_errors=True)
            one = worker(shard).send(users, time_ms)
            if rng.random() < 0.5:
                one.pass_time(time_ms)
            one.report()
        merged += cluster.merge(silent={0} if rng.random() < trouble / 2 else ())
        marks = cluster.gathering.marks
        one.book.retire({name: item.through_ms for name, item in marks.items()}, {})
    for shard in range(cluster.partitions):
        worker(shard).finalize()
    return merged + cluster.merge(), times, bool(trouble)


def check(merged, times, troubled):
    keys = [(item.plan.query, item.plan.start_ms, item.sequence) for item in merged]
    assert len(set(keys)) == len(keys), "a release was made twice"
    stretches = sorted({(m.plan.query, m.plan.start_ms, m.plan.next_ms) for m in merged})
    for one, other in itertools.pairwise(stretches):
        assert one[0] != other[0] or one[2] <= other[1], "stretches overlap"
    for item in merged:
        found = events_in(item.sums[0].values)
        truth = sum(item.plan.start_ms <= time_ms < item.as_of_ms for time_ms in times)
        # A worker without `publish_every` may count a batch before it knows of the interims.
        until_ms = item.plan.end_ms if troubled else item.as_of_ms
        most = sum(item.plan.start_ms <= time_ms < until_ms for time_ms in times)
        assert (0 if item.flags else truth) <= found <= most, "a silent wrong number"
        began_late = 10 * (min(times) - item.plan.start_ms) > item.plan.end_ms - item.plan.start_ms
        assert troubled or began_late or not item.flags, "a needless flag"


def simulate(seeds, folder):
    for seed in seeds:
        try:
            check(*run(seed, folder / str(seed)))
        except Exception as error:
            error.add_note(f"in schedule {seed}")
            raise


@pytest.mark.slow
def test_the_invariants_hold_in_every_schedule(tmp_path):
    simulate(range(SCHEDULES), tmp_path)


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [
        (ShardOpener, "_note_partial", lambda *_: None),
        (Gathering, "_why_missing", lambda *_: set()),
        (Gathering, "_is_ready", lambda *_: True),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)

    with pytest.raises(AssertionError, match=r"silent wrong number|needless flag"):
        simulate(range(SCHEDULES), tmp_path)
