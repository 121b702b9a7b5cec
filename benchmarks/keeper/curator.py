"""The peer: OpenDP's Gaussian noise on exact counts, which need every id.

It has the same budget and the same questions, and splits rho as the planner does: for the least
mean relative variance, with a floor for each query.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import opendp.prelude as dp

from panstream.config.budget import most_epsilons
from panstream.config.model import Config
from panstream.config.query import QueryConfig

# The mean user spends this much of the cap, and this share of a window's users is lost.
_SPENT, _LOST = 1 / 3, 0.3
_LEAST_OF_EVEN = 0.25


class _Sum(NamedTuple):
    figure: str
    # Its true value, in units of what one id can add.
    value: float
    squared_sensitivity: int = 1


def most_rho(epsilon: float, delta: float) -> float:
    """By OpenDP's own conversion."""
    dp.enable_features("contrib")

    def fits(rho: float) -> bool:
        space = dp.atom_domain(T=int), dp.absolute_distance(T=int)
        one = dp.m.make_gaussian(*space, (2 * rho) ** -0.5)
        return bool(dp.c.make_zCDP_to_approxDP(one).map(1).epsilon(delta) <= epsilon)

    return float(dp.binary_search(fits, bounds=(1e-6, 100.0)))


class Curator:
    def __init__(self, config: Config) -> None:
        assert config.budget
        budget = config.budget
        total = most_rho(budget.epsilon, budget.delta)
        sums = [(query, item) for query in config.queries for item in _sums(query)]
        windows = np.array([most_epsilons(query, budget.period_ms) for query, _ in sums])
        needs = np.array([s.squared_sensitivity / s.value**2 / len(q.groups) for q, s in sums])
        shares = np.sqrt(needs * windows) / np.sqrt(needs * windows).sum()
        for name in {query.name for query, _ in sums}:
            own = np.array([query.name == name for query, _ in sums])
            shares[own] *= max(_LEAST_OF_EVEN / len(config.queries) / shares[own].sum(), 1)
        rhos = total * shares / shares.sum() / windows
        self._scales = [
            (query.name, item, math.sqrt(item.squared_sensitivity / (2 * rho)))
            for (query, item), rho in zip(sums, rhos, strict=True)
        ]

    def noise(self, query: str, figure: str, draws: int) -> list[tuple[float, np.ndarray]]:
        """For each group, its true value and so many draws of its noise."""
        space = dp.vector_domain(dp.atom_domain(T=int)), dp.l2_distance(T=float)
        return [
            (item.value, np.array(dp.m.make_gaussian(*space, scale)([0] * draws)))
            for name, item, scale in self._scales
            if (name, item.figure) == (query, figure)
        ]

    def error(self, query: str, figure: str, draws: int) -> float | None:
        errors = [noise / value for value, noise in self.noise(query, figure, draws)]
        return float(np.sqrt(np.mean(np.square(errors)))) if errors else None


def _sums(query: QueryConfig) -> Iterator[_Sum]:
    for users in query.users_by_group:
        yield _Sum("users", users)
        if "growth" in query.statistics:
            yield _Sum("lost", _LOST * users)
        if "amount" in query.statistics:
            yield _Sum("total", _SPENT * users)
        if "incidence" in query.statistics:
            # The errors of its bars add up, so it counts as a smaller figure.
            yield _Sum("incidence", users / 2, 2)
