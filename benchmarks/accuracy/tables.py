"""The tables of docs/accuracy.md, as rows of text. The first row is the header."""

import os
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy import shapes
from benchmarks.accuracy.simulation import Generator, Run, plan_for, simulate
from benchmarks.accuracy.trials import (
    HEAVY,
    MEAN,
    ONE_BIN,
    USERS,
    Score,
    score,
    trials,
    without_pbd,
)
from panstream.numerics.readings import Floats
from panstream.planning.forecast import errors
from panstream.questions.record import make_release
from panstream.release import Release
from tests.support.core import measure

Rows = Iterator[list[str]]

_ALONE = ["distinct_users"]
_PREDICTED: dict[str, str] = {
    USERS: "distinct_users",
    ONE_BIN: "incidence",
    MEAN: "cropped_mean",
}


def targets(runs: int, generator: Generator) -> Rows:
    yield ["Query", "Users", USERS, ONE_BIN, MEAN]
    for label, guess, settings in [
        ("distinct users alone", 1.0, {"statistics": _ALONE}),
        ("the same, expecting 100 times too few", 0.01, {"statistics": _ALONE}),
        ("the same, expecting 100 times too many", 100, {"statistics": _ALONE}),
        ("all statistics", 1, {}),
    ]:
        for users in (10**5, 10**6):
            plan = plan_for(epsilon=1, expected_users=int(users * guess), **settings)
            scores = trials(plan, users, shapes.ZIPF, runs, generator)
            found = [scores.get(name) for name in _PREDICTED]
            yield [label, f"{users:,}", *(_scaled(item, users) if item else "" for item in found)]


def _scaled(item: Score, users: int) -> str:
    return f"{item.rms * users**0.5:.2f} ({item.coverage:.0%})"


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


def predictions(runs: int, generator: Generator) -> Rows:
    yield ["Epsilon", "Users", *_PREDICTED]
    for epsilon, power in [(0.25, 6), (1, 3), (1, 4), (1, 8), (4, 4), (8, 5)]:
        users = 10**power
        plan = plan_for(epsilon=epsilon, expected_users=users)
        said = errors(plan, plan.groups[0], users, plan.statistics, plan.allowance.final)
        scores = trials(plan, users, shapes.ZIPF, runs, generator)
        ratios = [said[key] / scores[name].rms for name, key in _PREDICTED.items()]
        yield [f"{epsilon:g}", f"{users:,}", *(f"{ratio:.2f}" for ratio in ratios)]


def pbd(runs: int, generator: Generator) -> Rows:
    yield ["Counts", "Users", "Epsilon", "`fits`", "Distance", "Pooled", "Noise", "CPU seconds"]
    cases = [
        ("six coins", shapes.coins(shapes.SIX_COINS), 400_000, 1),
        ("200 coins, mean 60", shapes.coins((0.3,) * 200), 400_000, 1),
        ("200 coins, mean 60", shapes.coins((0.3,) * 200), 400_000, 4),
        ("Zipf(2)", shapes.ZIPF, 1_000_000, 1),
    ]
    if (counts := shapes.real_logs().get("MovieTweetings")) is not None:
        cases.append(("MovieTweetings", shapes.of_counts(counts), counts.size, 4))
    for label, shape, users, epsilon in cases:
        plan, results = plan_for(epsilon=epsilon, expected_users=users), []
        for _ in range(max(runs // 10, 1)):
            measurement = simulate(plan, users, shape, generator).measurement
            began = time.process_time()
            release = make_release(measurement)
            seconds = time.process_time() - began
            assert release.pbd is not None
            results.append((release.pbd.fits, *_distances(release, shape), seconds))
        fits, *columns = np.array(results).T
        spreads = [f"{x.mean():.3f} ({np.quantile(x, 0.9):.3f})" for x in columns]
        yield [label, f"{users:,}", f"{epsilon:g}", f"{fits.mean():.0%}", *spreads]


def _distances(release: Release, shape: Floats) -> list[float]:
    """From the truth: the fit's, the same with the unlisted counts pooled, and the histogram's."""
    pbd, bins, users = release.pbd, release.incidence, release.distinct_users
    assert pbd is not None
    assert bins is not None
    assert users is not None
    pmf = (pbd.mixture or pbd).pmf
    fitted = np.bincount([item.k for item in pmf], [item.p for item in pmf], shape.size)
    truth = np.pad(shape, (0, fitted.size - shape.size))
    listed = slice(1, len(bins) + 1)
    released = np.array([item.value / users.value for item in bins])
    gaps = [fitted - truth, fitted[listed] - truth[listed], released - truth[listed]]
    return [float(np.abs(gap).sum() + abs(gap.sum())) / 2 for gap in gaps]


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
