"""An intruder who times the copy by an earlier release, enumerated over every outcome.

A table of one counter is read while open. After that, in one stream, the user's events step the
counter through all its values; in the other they are blanks. The intruder sees which bin of the
release came out lowest, and copies the table after that many events.
"""

import bisect
import itertools
import math

import numpy as np
import pytest

from panstream.core.budget.circle import WHOLE
from panstream.core.budget.spending import Cost, Spending
from panstream.core.budget.terms import Limit, Terms
from panstream.core.cells.incidence import Incidence
from panstream.core.epsilon import NANOS
from panstream.core.prices import Rho
from panstream.planning.budget.orders import best_order
from tests.support.inputs import distributions

LIMIT = Limit(epsilon_nanos=12 * NANOS, period_ms=1, delta=1e-4, breaches=1)
VALUES = np.arange(-25, 26)


def counter(modulus):
    return Incidence(size=1, weights=(3000, *[1] * (modulus - 1)))


def variance_allowed(sketch, exposure_nanos):
    """Of the dearest reading that the ledger admits."""
    order = best_order(LIMIT, Cost(sketch.state_nanos, exposure_nanos, 0, 0, ()))
    costs = {"state_nanos": sketch.state_nanos, "exposure_nanos": exposure_nanos}
    terms, spending = (
        Terms(limit=LIMIT, salt=0, rho_nanos=0, laps=1, order=order, **costs),
        Spending(),
    )

    def refused(nanos):
        return not spending.allows(spending.charge_for("q", terms, WHOLE, nanos, 0, 1))

    nanos = bisect.bisect(range(1, LIMIT.epsilon_nanos), False, key=refused)
    return Rho(nanos).variance(sketch)


def true_delta(sketch, variance, *, timed=True):
    """The sum, over all releases and copies, of how far one stream's chance passes its bound."""
    start, modulus = distributions.start_distribution(sketch), sketch.modulus
    empty, full = (np.exp(-((VALUES - count) ** 2) / (2 * variance)) for count in (0, 1))
    empty, full, delta = empty / empty.sum(), full / empty.sum(), 0
    for events in range(1, modulus) if timed else [1]:
        # For each bin and each value of the chosen bin: the values that lead to this choice.
        fits = np.ones((modulus, VALUES.size, VALUES.size))
        if timed:
            fits[1:events], fits[events:] = VALUES[:, None] < VALUES, VALUES[:, None] <= VALUES
        fits[events] = np.eye(VALUES.size)
        chances = fits @ empty
        for first, copied in zip(range(modulus), itertools.count(events)):
            copied %= modulus
            ours = float(start[first]) * np.outer(full, empty)
            theirs = float(start[copied]) * np.outer(empty, full)
            excess = np.maximum(ours - math.exp(LIMIT.epsilon_nanos / NANOS) * theirs, 0)
            others = np.delete(chances, [first, copied], axis=0).prod(axis=0)
            delta += ((fits[first] @ excess) * fits[copied]).sum(axis=1) @ others
    return delta


@pytest.mark.parametrize("modulus", [5, 31])
def test_a_table_that_is_read_while_open_keeps_its_delta(modulus):
    sketch = counter(modulus)

    assert 0 < true_delta(sketch, variance_allowed(sketch, sketch.exposure_nanos)) <= LIMIT.delta


def test_it_would_not_without_the_charge_for_exposure():
    sketch = counter(31)
    variance = variance_allowed(sketch, 0)

    assert true_delta(sketch, variance) > LIMIT.delta > true_delta(sketch, variance, timed=False)


def test_timing_multiplies_delta_even_on_a_small_counter():
    sketch = counter(5)
    variance = variance_allowed(sketch, 0)

    assert 3.5 < true_delta(sketch, variance) / true_delta(sketch, variance, timed=False) <= 4
