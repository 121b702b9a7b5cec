"""How many users a new window should expect, going by the query's last final release.

It reads noisy sums alone, so it is post-processing and costs no privacy.
"""

import math
from collections.abc import Mapping, Sequence

import msgspec

from panstream.config.query import LOST, QueryConfig, shown
from panstream.config.values import Period
from panstream.core.plan import Measurement
from panstream.estimate.total import rough_total
from panstream.planning.budget.shares import users_of
from panstream.planning.planner import sizing_key

_FLOOR = 100
# Too small a table loses far more than too large a one, so one quiet window may shrink it little.
_MOST_SHRINKING = 4
# A size stays while it is right to within these factors.
_TOO_FEW, _TOO_MANY = 0.5, 1.4
# Sizes are rounded to this many steps per doubling, so that groups can share their planning.
_STEPS = 2


class Sizes(msgspec.Struct, frozen=True):
    sizing_key: str
    users_by_group: tuple[int, ...]


def expected_users(query: QueryConfig, sizes: Sizes | None) -> Sequence[int]:
    """What was learnt is dropped when an edit changes who is counted, or the guess itself."""
    if sizes and query.sketches.resize and sizes.sizing_key == sizing_key(query):
        return sizes.users_by_group
    return query.users_by_group


def users_by_query(
    queries: Mapping[str, QueryConfig], sizes: Mapping[str, Sizes]
) -> tuple[dict[str, Sequence[int]], set[str]]:
    """And the queries for which that was learnt."""
    users, sized = {}, set()
    for name in queries:
        query = queries[shown(name)]
        own = expected_users(query, sizes.get(query.name))
        users[name] = users_of(queries[name], own)
        if own is not query.users_by_group:
            sized.add(name)
    return users, sized


def resized(query: QueryConfig, sizes: Sizes | None, finals: Sequence[Measurement]) -> Sizes | None:
    """None where these releases are no guide, as those of a flagged window or one shard are not."""
    if query.counts_events or finals[0].plan.counts_events or query.name.endswith(LOST):
        return None
    adapts = query.sketches.resize and isinstance(query.window, Period) and not query.dense_size
    key = finals[0].plan.sizing_key
    if not adapts or finals[0].flags or finals[0].plan.sharding or key != sizing_key(query):
        return None
    return Sizes(key, tuple(map(_next_size, expected_users(query, sizes), finals)))


def _next_size(size: int, final: Measurement) -> int:
    low, high = rough_total(final).interval(errors=2)
    if low <= _TOO_MANY * size and high >= _TOO_FEW * size:
        return size
    wanted = max(min(high, 4 * low) if low > size else high, size / _MOST_SHRINKING)
    rounded = 2 ** (round(_STEPS * math.log2(wanted)) / _STEPS)
    return int(min(max(rounded, min(size, _FLOOR)), 10**12))
