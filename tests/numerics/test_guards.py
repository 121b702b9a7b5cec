"""A wrong `expected_users` gives a wider interval or a flag, never a confident wrong number."""

import numpy as np
import pytest

from panstream.numerics import users
from tests.support.core import release_of, seeded

USERS = 40_000
ALONE = ["distinct_users"]


def estimates(guess, runs=30, **settings):
    entropy, counts = seeded(0), np.ones(USERS, int)
    return [
        release_of(counts, entropy, expected_users=int(USERS * guess), **settings)
        for _ in range(runs)
    ]


def covered(releases):
    return sum(item.distinct_users.low <= USERS <= item.distinct_users.high for item in releases)


@pytest.mark.slow
@pytest.mark.parametrize("guess", [0.01, 0.1, 10, 100])
def test_the_count_stays_usable_when_the_guess_is_far_off(guess):
    releases = estimates(guess, statistics=ALONE)

    errors = np.array([item.distinct_users.value / USERS - 1 for item in releases])
    assert covered(releases) >= 25
    assert np.sqrt(np.mean(errors**2) * USERS) < 16


def test_that_check_catches_guards_that_are_not_read(monkeypatch):
    monkeypatch.setattr(users, "levels", lambda *_, **__: [])

    releases = estimates(0.01, runs=5, statistics=ALONE)

    assert max(item.distinct_users.value for item in releases) < USERS / 2


@pytest.mark.parametrize("guess", [0.0002, 0.01])
def test_with_full_tables_nothing_is_claimed_of_the_counts(guess):
    releases = estimates(guess, runs=10, statistics=["distinct_users", "incidence"])

    assert covered(releases) >= 8
    assert all(item.flags == ["saturated"] for item in releases)
    assert all(item.incidence[0].low == 0 for item in releases)


@pytest.mark.parametrize(("count", "epsilon"), [(300, 60), (300, 20), (12, 100)])
def test_a_guard_that_saw_nobody_does_not_make_few_users_look_sure(count, epsilon):
    entropy, settings = seeded(0), {"expected_users": 20_000, "statistics": ALONE}
    found = [
        release_of(np.ones(count, int), entropy, epsilon=epsilon, **settings).distinct_users
        for _ in range(40)
    ]

    assert sum(item.low <= count <= item.high for item in found) >= 36
    assert all(item.high - item.low < count for item in found)
