"""Looks for any size, epsilon and wrong guess at which intervals cover too seldom."""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy import shapes
from benchmarks.accuracy.simulation import Generator, drawing_plan_for, plan_for, simulate
from benchmarks.accuracy.trials import USERS, Score, score, without_pbd
from panstream.config.query import STATISTICS
from panstream.core.plan import Plan

SIZES = (0, 3, 30, 300, 10_000)
EPSILONS = (0.1, 1, 15, 60, 100)
GUESSES = (0.001, 0.03, 1, 70, 1000)
LEAST_COVERAGE = 0.92
_FIRST_RUNS = 40


def sweep(runs: int, generator: Generator) -> Iterator[list[str]]:
    """A case gets all the runs only while it might be below the least coverage."""
    yield ["Pricing", "Statistics", "Cases", "Below 92%", "Least coverage", "Largest bias / error"]
    for budgeted, statistics in itertools.product((False, True), (["distinct_users"], STATISTICS)):
        found = {}
        for users, epsilon, guess in itertools.product(SIZES, EPSILONS, GUESSES):
            settings = {
                "expected_users": max(round(max(users, 1) * guess), 1),
                "statistics": statistics,
            }
            plan = (
                drawing_plan_for(epsilon, **settings)
                if budgeted
                else plan_for(epsilon=epsilon, **settings)
            )
            for name, item in _scores(plan, users, runs, generator).items():
                found[f"{name}: {users:,} users, epsilon {epsilon:g}, guess x {guess:g}"] = item
        worst = min(found, key=lambda case: found[case].coverage)
        # Where the error is as large as the users, the floor at zero is a bias by itself.
        clear = [case for case, s in found.items() if case.startswith(USERS) and 0.01 < s.rms < 0.3]
        biased = max(clear, key=lambda case: abs(found[case].bias) / found[case].rms)
        yield [
            "a budget" if budgeted else "own epsilon",
            "all" if len(statistics) > 1 else "distinct users",
            f"{len(found):,}",
            str(sum(item.coverage < LEAST_COVERAGE for item in found.values())),
            f"{found[worst].coverage:.1%} ({worst})",
            f"{found[biased].bias / found[biased].rms:+.2f} ({biased.partition(': ')[2]})",
        ]


def _scores(plan: Plan, users: int, runs: int, generator: Generator) -> dict[str, Score]:
    results, step = [], _FIRST_RUNS
    while True:
        results += [without_pbd(simulate(plan, users, shapes.ZIPF, generator)) for _ in range(step)]
        scores, step = score(results), len(results)
        least = min(item.coverage for item in scores.values())
        doubt = 1.5 * np.sqrt(LEAST_COVERAGE * (1 - LEAST_COVERAGE) / len(results))
        if least - doubt >= LEAST_COVERAGE - 0.01 or 2 * len(results) > runs:
            return scores
