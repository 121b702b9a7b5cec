"""Says how many points each query's sets should have, and changes that seldom and for few queries.

Every move of an arc is one more entry in the ledger, and the users who change tables bring their
past spending along. Near the best shares the errors hardly depend on them, so lengths stay until
one is clearly wrong.
"""

import zlib
from collections.abc import Container, Mapping, Sequence

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from panstream.config.budget import arc_sets
from panstream.config.query import QueryConfig
from panstream.core.budget.circle import POINTS
from panstream.core.budget.spending import Allotment, Spending
from panstream.core.budget.terms import Terms
from panstream.numerics.readings import Floats
from panstream.planning.budget.shares import Demand, UsersByQuery, filled, is_resized, users_of
from panstream.planning.budget.splitting import split_of

Lengths = tuple[int, ...]

# A length moves when it is off by the first of these factors, to within the second.
_CLEARLY_WRONG, _NEARLY_RIGHT = 1.25, 1.05


class Allotter:
    def __init__(self, drawing: Sequence[QueryConfig]) -> None:
        self._queries = {query.name: query for query in drawing}
        self._solved: tuple[object, dict[str, Floats]] = (None, {})
        self._guessed: tuple[object, Lengths] = (None, ())

    def shares(
        self, terms: Terms, users: UsersByQuery, shards: int, start_ms: int
    ) -> dict[str, Floats]:
        """The best share of the circle for each group, in the windows that start at this time.

        A fixed window spends a whole period's rho on its arcs. So they are its own until no period
        can touch both it and a new window.
        """
        period_ms = terms.limit.period_ms
        queries = [
            query
            for query in self._queries.values()
            if not (query.fixed_span and query.fixed_span.end_ms + period_ms <= start_ms)
        ]
        subject = (terms, shards, [(query.name, tuple(users[query.name])) for query in queries])
        if subject != self._solved[0]:
            demand = Demand(queries, users, period_ms, shards) if queries else None
            self._solved = subject, demand.shares(split_of(terms)) if demand else {}
        return self._solved[1]

    def lengths(
        self,
        spending: Spending,
        terms: Terms,
        shares: Mapping[str, Floats],
        sized: Container[str],
        shards: int,
    ) -> dict[str, int]:
        """How many points each query's sets should have now.

        They start as the configured sizes want them, and stay until a release has shown a query's
        size. A change is noted in the ledger, so that a restart moves nothing.
        """
        if not (names := tuple(sorted(shares))):
            return {}
        queries, configured = (
            [self._queries[n] for n in names],
            self._configured(terms, names, shards),
        )
        key, noted = zlib.crc32(repr((names, configured)).encode()), spending.allotment
        best = _points(shares, names)
        # After an edit, sizes that have once differed from the guesses still do.
        before = (noted.lengths if noted.key == key else best) if noted else configured
        lengths = _mended(
            np.array(before),
            np.array(best),
            np.array([(arc_sets(query), len(query.groups)) for query in queries]),
            np.array([query.name in sized or not is_resized(query) for query in queries]),
            terms.laps,
        )
        spending.allotment = UNSET if lengths == configured else Allotment(key, lengths)
        return dict(zip(names, lengths, strict=True))

    def _configured(self, terms: Terms, names: tuple[str, ...], shards: int) -> Lengths:
        subject = (terms, names, shards)
        if subject != self._guessed[0]:
            queries = [query for name, query in self._queries.items() if name in names]
            guesses = {query.name: users_of(query, query.users_by_group) for query in queries}
            demand = Demand(queries, guesses, terms.limit.period_ms, shards)
            self._guessed = subject, _points(demand.shares(split_of(terms)), names)
        return self._guessed[1]


def _points(shares: Mapping[str, Floats], names: Sequence[str]) -> Lengths:
    return tuple(int((shares[name] * POINTS).astype(np.int64).sum()) for name in names)


def points_by_group(shares: Floats, points: int) -> list[int]:
    """Divide points in proportion, with at least one and at most a circle for each if it can be."""
    laps = np.array([[(points - shares.size) / POINTS]])
    if laps < shares.size:
        shares = filled(shares[None], np.ones(shares.size), laps)[0]
    parts = 1 + (shares / shares.sum() * (points - shares.size)).astype(np.int64)
    parts[-1] += points - parts.sum()
    return [int(part) for part in parts]


def _mended(
    lengths: NDArray[np.int64],
    best: NDArray[np.int64],
    shapes: NDArray[np.int64],
    known: NDArray[np.bool_],
    laps: int,
) -> Lengths:
    """Correct the lengths that are clearly wrong, by trading with as few others as can be.

    `shapes` has each query's numbers of sets and of groups.
    """
    sets, groups = shapes.T

    def shared(among: NDArray[np.bool_]) -> Floats:
        """The lengths if these queries divided, in the best proportions, what the others leave."""
        left = np.array([[laps - sets @ (lengths * ~among) / POINTS]])
        parts = filled(np.maximum(best / groups, 1)[None, among], (sets * groups)[among], left)
        found = lengths.astype(np.float64)
        found[among] = np.maximum(parts[0] * groups[among] * POINTS, 1)
        return found

    fair = shared(known)
    excess = np.log(np.maximum(lengths, 1) / np.maximum(fair, 1))
    moving = np.abs(excess) > np.log(_CLEARLY_WRONG)
    if not moving.any():
        return tuple(lengths.tolist())
    while (others := np.flatnonzero(known & ~moving)).size:
        surplus = np.log(sets[moving] @ lengths[moving] / (sets[moving] @ fair[moving]))
        if abs(surplus) <= np.log(_NEARLY_RIGHT):
            break
        moving[others[np.argmin(excess[others] * np.sign(surplus))]] = True
    return tuple(shared(moving).astype(np.int64).tolist())
