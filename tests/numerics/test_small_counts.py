"""Intervals cover where few users, few cells or little noise make errors far from normal."""

from collections import defaultdict

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.accuracy.sweep import cases
from benchmarks.accuracy.sweep.cases import Case
from panstream.numerics.readings import take_readings
from panstream.questions.growth import estimate_growth
from panstream.questions.shared.counts import Count, GrowthCells
from tests.support.core import measure, seeded


def least_coverage(case, runs):
    generator, held = np.random.default_rng(0), defaultdict(list)
    for _ in range(runs):
        for name, estimate, truth in case.figures(generator):
            held[name].append(estimate.low <= truth <= estimate.high)
    return min(map(np.mean, held.values()))


@pytest.mark.parametrize(
    ("case", "runs"),
    [
        (Case("nobody leaves", "own", 3000, 30, 300), 60),
        (Case("nobody leaves", "budget", 1000, 60, 1000), 60),
        (Case("a third leave", "keeper", 3, 100, 3), 400),
    ],
    ids=str,
)
def test_every_figure_covers(case, runs):
    assert least_coverage(case, runs) >= 0.93


@pytest.mark.parametrize(
    ("turnover", "pricing", "users", "epsilon"),
    [((0.9, 0), "keeper", 300, 8), ((0.004, 0), "budget", 3000, 1000)],
)
def test_growth_covers_where_a_part_is_next_to_nothing(
    monkeypatch, turnover, pricing, users, epsilon
):
    name = f"turnover of {turnover}"
    monkeypatch.setitem(
        cases.CROWDS, name, cases.CROWDS["nobody leaves"]._replace(turnover=turnover)
    )

    assert least_coverage(Case(name, pricing, users, epsilon, users), 100) >= 0.93


def test_a_dozen_users_in_several_sketches_never_look_exactly_counted():
    case, generator = Case("five statistics", "own", 13, 47, 1), np.random.default_rng(0)

    _, found, _ = zip(*(next(case.figures(generator)) for _ in range(20)), strict=True)

    errors = np.array([item.value - 13 for item in found])
    assert min(item.high - item.low for item in found) > 3 * errors.std() > 3


def test_a_heavy_tail_takes_no_variance_from_the_empty_cells():
    settings = {"epsilon": 100, "expected_users": 300, "statistics": ["incidence"]}
    measurement = measure(np.full(3000, 15), seeded(0), **settings)
    expected = np.array([0.5, *[0] * 10, 0.5])

    readings = take_readings(measurement, expected)

    assert readings.observed.covariance[0, 0] == pytest.approx(0.25 / readings.cells, rel=0.01)


def test_a_full_growth_table_that_happens_to_look_usable_claims_nothing():
    """Of 2,048 cells, 10,000 users leave 16 uncleared. Only 4 are set, where 13 usually are."""
    users = Count(0, 0, 0, 10_000, 300**2, (), (), None)
    set_cells = Count(0, 0, 0, 4 / 2048, 4 / 2048**2, (), (), None)

    table = GrowthCells(set_cells, 2048, dense=False, clears=True)

    assert estimate_growth(users, replace(users, value=9800), table).lost.high > 10_000
