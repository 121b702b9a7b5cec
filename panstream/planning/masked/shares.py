"""Shares a period's rho between queries, and a window's rho between its readings.

A reading whose figures have the relative variance v / rho should get rho in proportion to the root
of v. That gives the least sum of relative variances.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from panstream.config.budget import windows_in_period
from panstream.config.query import QueryConfig
from panstream.planning.budget.shares import INTERIM_SHARE, has_interims
from panstream.planning.lists.entries import judged_sizes
from panstream.planning.lists.restraint import Restraint
from panstream.questions.catalogue import readings_of
from panstream.questions.question import Wanted

# Every query gets about this part of an even share by weight, at the least. So one that is nearly
# empty, or whose size was guessed far too low, cannot starve the others.
_LEAST_OF_EVEN = 0.25
# For the same reason, no group counts as smaller than this part of its query's mean.
_LEAST_OF_THE_MEAN = 0.1


class Needs(NamedTuple):
    """What the keeper is to read in one window of a query."""

    final: Sequence[Wanted]
    interim: Sequence[Wanted]

    @classmethod
    def of(cls, query: QueryConfig, users: Sequence[int]) -> "Needs":
        least = _LEAST_OF_THE_MEAN * fmean(users)
        sizes = [max(count, least) for count in judged_sizes(query, users)]
        final = readings_of(query, query.statistics, sizes)
        return cls(final, readings_of(query, query.interim_statistics, sizes))

    def variance(self, query: QueryConfig) -> float:
        """The weighted relative variance of a mean group, in a window that costs a rho of 1."""
        variance = sum(math.sqrt(item.variance) for item in self.final) ** 2 / len(query.groups)
        return _weight(query) * variance / (1 - INTERIM_SHARE * has_interims(query))


def window_prices(
    queries: Sequence[QueryConfig], needs: Mapping[str, Needs], rho_nanos: int, period_ms: int
) -> dict[str, float]:
    """What one window of each query may cost, so that a period's windows cost this rho."""
    windows = {query.name: windows_in_period(query, period_ms) for query in queries}
    roots = {q.name: math.sqrt(windows[q.name] * needs[q.name].variance(q)) for q in queries}
    all_roots, all_weights = sum(roots.values()), sum(map(_weight, queries))
    shares = {
        query.name: max(
            roots[query.name] / all_roots, _LEAST_OF_EVEN * _weight(query) / all_weights
        )
        for query in queries
    }
    if shares:
        (factors,) = Restraint(queries).factors(np.array([[*shares.values()]])).tolist()
        shares = {name: shares[name] * factor for name, factor in zip(shares, factors, strict=True)}
    total = sum(shares.values())
    return {name: share / total * rho_nanos / windows[name] for name, share in shares.items()}


def reading_prices(wanted: Sequence[Wanted], rho_nanos: int) -> list[int]:
    """Divide a price of at least one for each reading, and round down."""
    roots = [math.sqrt(item.variance) for item in wanted]
    each = (rho_nanos - len(roots)) / sum(roots) * (1 - 1e-9)
    return [1 + math.floor(root * each) for root in roots]


def _weight(query: QueryConfig) -> float:
    return query.weight * query.weight_factor
