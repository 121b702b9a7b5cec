"""Keeps lists from starving other queries, however small their entries are.

A list may always have a part of an even share by weight. All that lists take beyond that comes out
of one pool, which is a part of the whole budget. The rest is left to the other queries.
"""

from collections.abc import Sequence

import numpy as np

from panstream.config.query import QueryConfig
from panstream.numerics.readings import Floats
from panstream.planning.lists.entries import is_list

# The part of an even share, and the pool. With a keeper, plain counts need little to be good.
_NOISY, _MASKED = (0.5, 0.25), (0.7, 0.3)


class Restraint:
    def __init__(self, queries: Sequence[QueryConfig]) -> None:
        weights = np.array([query.weight * query.weight_factor for query in queries])
        lists = [is_list(query) for query in queries]
        part, self._pool = _MASKED if queries[0].masked else _NOISY
        self._assured = np.where(lists, part * weights / weights.sum(), np.inf)

    def factors(self, wanted: Floats) -> Floats:
        """What to multiply each query's share by, up to 1. A row has the shares of all queries."""
        return np.array([self._factors(row / row.sum()) for row in wanted])

    def _factors(self, wanted: Floats) -> Floats:
        assured, pool = self._assured, self._pool
        if np.maximum(wanted - assured, 0).sum() <= pool:
            return np.ones(wanted.size)
        held = np.zeros(wanted.size, bool)
        while True:
            # The others divide what the held lists leave beside the pool.
            raised = wanted * (1 - pool - assured[held].sum()) / wanted[~held].sum()
            more = held | (raised > assured)
            if (more == held).all() or more.all():
                break
            held = more
        beyond = np.maximum(np.maximum(raised, wanted) - assured, 0)
        shares = np.minimum(raised, assured) + pool * beyond / beyond.sum()
        factors: Floats = shares / wanted / (shares / wanted).max()
        return factors
