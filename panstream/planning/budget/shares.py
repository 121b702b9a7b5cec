"""How much of the circle each group gets, for the least weighted sum of relative variances.

A group of n users on a share f of the circle has a relative variance of about

    a / (n * f) + b * v / (n * f)^2 - 1 / n,

where a comes from sampling and the cells' own noise, and v is the variance of the release noise.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from panstream.config.budget import arc_sets, windows_in_period
from panstream.config.query import QueryConfig
from panstream.config.values import Period
from panstream.core.epsilon import NANOS
from panstream.numerics.readings import Floats
from panstream.planning.lists.entries import judged_sizes
from panstream.planning.lists.restraint import Restraint
from panstream.questions.catalogue import sizings

UsersByQuery = Mapping[str, Sequence[int]]

# Of a window's rho, for all its interim releases together.
INTERIM_SHARE = 0.3
_LOADS = 1 / np.array([1.5, 2, 3, 4, 6, 8, 12, 16])


class Split(NamedTuple):
    state_nanos: int
    rho_nanos: int
    laps: int


def windows_per_set(query: QueryConfig, period_ms: int) -> int:
    """The most windows on one set of the query's arcs that a period can touch."""
    return math.ceil(windows_in_period(query, period_ms) / arc_sets(query))


def users_of(query: QueryConfig, in_one_window: Sequence[int]) -> Sequence[int]:
    """The users that these tables expect, given those of one of their query's windows."""
    return [round(query.users_factor * count) for count in in_one_window]


def is_resized(query: QueryConfig) -> bool:
    """Whether its later windows are sized by its releases."""
    return query.sketches.resize and isinstance(query.window, Period) and not query.dense_size


def has_interims(query: QueryConfig) -> bool:
    return query.window != "all" and query.interims(query.window.longest_ms) > 0


class Demand:
    """The groups of all the queries that draw on the budget, end to end."""

    def __init__(
        self, queries: Sequence[QueryConfig], users: UsersByQuery, period_ms: int, shards: int
    ) -> None:
        self._names = [query.name for query in queries]
        self._counts = [len(query.groups) for query in queries]
        rows = np.array([_needs(query, period_ms, shards) for query in queries])
        weights, self._sets, a, b = np.repeat(rows, self._counts, axis=0).T
        sizes = np.concatenate([judged_sizes(query, users[query.name]) for query in queries]) * 1.0
        self._restraint = Restraint(queries)
        self._a, self._b, self._exact = weights * a / sizes, weights * b / sizes**2, weights / sizes

    def errors(self, splits: Sequence[Split]) -> Floats:
        """The objective under each split.

        A list that is held back counts only with the weight that would have given it its share.
        """
        a, b, shares, factors = self._solve(splits)
        weights = np.median(factors, axis=0) ** 3
        errors: Floats = ((a / shares + b / shares**2 - self._exact) * weights).sum(axis=1)
        return errors

    def shares(self, split: Split) -> dict[str, Floats]:
        parts = np.split(self._solve([split])[2][0], np.cumsum(self._counts)[:-1])
        return dict(zip(self._names, parts, strict=True))

    def _solve(self, splits: Sequence[Split]) -> tuple[Floats, Floats, Floats, Floats]:
        """Find the shares at which more of the circle would lower every variance equally fast."""
        state, rho, laps = np.array(splits, float).T[:, :, None]
        lie = 1 / (1 + np.exp(state / laps / NANOS))
        growth = np.exp(2 * _LOADS) / (1 - 2 * lie) ** 2
        per_user = (lie * (1 - lie) * growth + np.expm1(_LOADS)) / _LOADS
        best = per_user.argmin(axis=1)[:, None]
        a = self._a * np.take_along_axis(per_user, best, axis=1)
        b = self._b * np.take_along_axis(growth, best, axis=1) * laps * NANOS / (2 * rho)
        shares = np.broadcast_to(np.minimum(laps / self._sets.sum(), 1), a.shape)
        firsts = np.cumsum([0, *self._counts[:-1]])
        for _ in range(12):
            wanted = np.cbrt((a * shares + 2 * b) / self._sets)
            by_query = np.add.reduceat(wanted * self._sets, firsts, axis=1)
            factors = np.repeat(self._restraint.factors(by_query), self._counts, axis=1)
            shares = filled(wanted * factors, self._sets, laps)
        return a, b, shares, factors


def filled(wanted: Floats, sets: Floats, laps: Floats) -> Floats:
    """Shares in proportion to `wanted`, so that all sets fill the laps and none exceeds one."""
    whole = np.zeros(wanted.shape, bool)
    while True:
        left = laps - (sets * whole).sum(axis=1, keepdims=True)
        others = np.maximum((sets * wanted * ~whole).sum(axis=1, keepdims=True), 1e-300)
        shares: Floats = np.where(whole, 1, wanted * ~whole / others * left)
        if not (shares > 1).any():
            return shares
        whole |= shares > 1


def _needs(query: QueryConfig, period_ms: int, shards: int) -> tuple[float, int, float, float]:
    """Each group's weight, its sets of arcs, and its factors on a and on b."""
    a, b = 1.0, float(shards * windows_per_set(query, period_ms))
    for sizing in sizings(query.statistics):
        a, b = a * sizing.factors[0], b * sizing.factors[1]
    if has_interims(query):
        b /= 1 - INTERIM_SHARE
    weight = query.weight * query.weight_factor
    return weight / len(query.groups), arc_sets(query), a, b
