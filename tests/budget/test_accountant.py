"""The conversion of rho to epsilon agrees with OpenDP's, and never errs in our favour."""

import math

import opendp.prelude as dp
import pytest

from panstream.core.budget.spending import Cost
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.planning.budget.orders import best_order, released

dp.enable_features("contrib")


def opendps_epsilon(rho, delta):
    space = dp.atom_domain(T=int), dp.absolute_distance(T=int)
    noise = dp.m.make_gaussian(*space, scale=math.sqrt(1 / (2 * rho)))
    return dp.c.make_zCDP_to_approxDP(noise).map(1).epsilon(delta)


@pytest.mark.parametrize("epsilon", [0.5, 4, 60])
@pytest.mark.parametrize("delta", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize(("breaches", "exposure"), [(1, 0), (1, 3), (3, 2)])
def test_the_most_rho_uses_up_the_budget_and_no_more(epsilon, delta, breaches, exposure):
    limit = Limit(epsilon_nanos=int(epsilon * NANOS), period_ms=1, delta=delta, breaches=breaches)
    costs = (limit.epsilon_nanos // 5, limit.epsilon_nanos // 20, exposure * NANOS)

    cost = Cost(costs[0], costs[2], costs[1], 0, ())
    rho_nanos = limit.most_rho_nanos(*costs, best_order(limit, cost))

    left = epsilon * (1 - breaches / 4)
    theirs = opendps_epsilon(rho_nanos / NANOS, delta * math.exp(-breaches * exposure))
    assert 0.9999 * left < theirs <= left
    assert released(limit, cost._replace(rho_nanos=rho_nanos)) == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("order", [12, 20, 100, 5000])
def test_any_other_order_allows_less(order):
    limit = Limit(epsilon_nanos=4 * NANOS, period_ms=1, delta=1e-6, breaches=1)

    rho_nanos = limit.most_rho_nanos(2 * NANOS, 0, 0, order)

    assert 0 < opendps_epsilon(rho_nanos / NANOS, 1e-6) <= 2
