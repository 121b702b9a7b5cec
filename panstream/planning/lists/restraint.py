"""Keeps lists from starving other queries, however small their entries are.

A list may always have most of an even share by weight. All that lists take beyond that comes out of
one small part of the budget. So the other queries together keep most of their even shares too.
"""

from collections.abc import Sequence

import numpy as np

from panstream.config.query import QueryConfig
from panstream.numerics.readings import Floats
from panstream.planning.lists.entries import is_list

_ASSURED = 0.8


class Restraint:
    def __init__(self, queries: Sequence[QueryConfig]) -> None:
        weights = np.array([query.weight * query.weight_factor for query in queries])
        lists = [is_list(query) for query in queries]
        self._assured = np.where(lists, _ASSURED * weights / weights.sum(), np.inf)

    def factors(self, wanted: Floats) -> Floats:
        """What to multiply each query's share by, up to 1. A row has the shares of all queries."""
        return np.array([self._factors(row / row.sum()) for row in wanted])

    def _factors(self, wanted: Floats) -> Floats:
        assured = self._assured
        if np.maximum(wanted - assured, 0).sum() <= 1 - _ASSURED:
            return np.ones(wanted.size)
        held = np.zeros(wanted.size, bool)
        while True:
            # The others divide what the held lists leave of the assured part.
            raised = wanted * (_ASSURED - assured[held].sum()) / wanted[~held].sum()
            more = held | (raised > assured)
            if (more == held).all() or more.all():
                break
            held = more
        beyond = np.maximum(raised - assured, 0)
        shares = np.minimum(raised, assured) + (1 - _ASSURED) * beyond / beyond.sum()
        factors: Floats = shares / raised
        return factors
