"""Errors and coverage of a query that has an epsilon of its own."""

import os
from collections.abc import Callable

import numpy as np

from benchmarks.accuracy import baselines, shapes
from benchmarks.accuracy.simulation import Generator, Run, plan_for, simulate
from benchmarks.accuracy.trials import (
    HEAVY,
    MEAN,
    ONE_BIN,
    SIZES,
    USERS,
    Rows,
    Score,
    score,
    trials,
    without_pbd,
)
from tests.support.core import measure

_ALONE = ["distinct_users"]


def own_epsilon(runs: int, generator: Generator) -> Rows:
    """The error in distinct users of one window at epsilon 1, beside other private counters."""
    yield ["Method", *(f"{users:,} users" for users in SIZES)]
    for label, guess, settings in [
        ("panstream, distinct users alone", 1.0, {"statistics": _ALONE}),
        ("the same, expecting 100 times too few", 0.01, {"statistics": _ALONE}),
        ("the same, expecting 100 times too many", 100, {"statistics": _ALONE}),
        ("panstream, the five default statistics", 1, {}),
    ]:
        row = [label]
        for users in SIZES:
            plan = plan_for(epsilon=1, expected_users=int(users * guess), **settings)
            found = trials(plan, users, shapes.ZIPF, runs, generator)[USERS]
            row.append(f"{found.rms:.2%} ({found.coverage:.0%})")
        yield row
    peers: dict[str, Callable[[int], float]] = {
        "Dwork and others, 2010": lambda n: baselines.talk(n, shapes.ZIPF, 1, generator)[USERS],
        "Sketch-Flip-Merge": lambda n: baselines.sketch_flip_merge(n, 1, generator),
    }
    for label, error in peers.items():
        yield [label, *(f"{baselines.rms([error(n) for _ in range(runs)]):.2%}" for n in SIZES)]
    yield ["Cramér-Rao bound", *(f"{baselines.cramer_rao(users, 1):.2%}" for users in SIZES)]


def coverage(runs: int, generator: Generator) -> Rows:
    names = [USERS, ONE_BIN, HEAVY, MEAN]
    yield ["Counts", "Users", *names]

    def row(label: str, users: int, scores: dict[str, Score]) -> list[str]:
        return [label, f"{users:,}", *(_in_full(scores[name]) for name in names)]

    for label, shape in shapes.all_shapes().items():
        for users in (10**3, 10**4, 10**5, 10**6):
            plan = plan_for(epsilon=1, expected_users=users)
            yield row(label, users, trials(plan, users, shape, runs, generator))
    for label, counts in shapes.real_logs().items():
        truth = np.bincount(counts)
        real = (Run(measure(counts, os.urandom, epsilon=1), truth) for _ in range(runs))
        yield row(f"{label}, real sketches", counts.size, score(map(without_pbd, real)))


def _in_full(item: Score) -> str:
    text = f"{item.rms:.2%}, {item.coverage:.1%}, {item.bias / item.rms:+.2f}"
    return text + " †" * item.near_edge


def large_counts(runs: int, generator: Generator) -> Rows:
    yield ["Users", "Epsilon", "Primes", "Error in the users with 500 events", "Coverage"]
    shape = 0.8 * shapes.ZIPF
    shape[500] += 0.2
    for users, epsilon in [(10**5, 1), (10**6, 1), (20_000, 8)]:
        plan, results = plan_for(epsilon=epsilon, expected_users=users, max_count=500), []
        for _ in range(max(runs // 10, 1)):
            release, truth = without_pbd(simulate(plan, users, shape, generator))
            assert release.incidence is not None
            found = release.incidence[499]
            results.append((found.value / truth[500] - 1, found.low <= truth[500] <= found.high))
        wrong, covered = np.array(results).T
        primes = [str(p) for item in plan.layout.sketches if (p := getattr(item, "modulus", None))]
        row = [", ".join(primes), f"{np.sqrt(np.mean(wrong**2)):.1%}", f"{covered.mean():.0%}"]
        yield [f"{users:,}", f"{epsilon:g}", *row]
