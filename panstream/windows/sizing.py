"""How many users a new window should expect, going by the query's last final release.

It reads noisy sums alone, so it is post-processing and costs no privacy.
"""

import math
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from panstream.config.query import QueryConfig
from panstream.core.names import Role, Unit, query_of
from panstream.core.plan import Measurement
from panstream.numerics.total import rough_total
from panstream.planning.budget.shares import is_resized, users_of
from panstream.planning.planner import sizing_key
from panstream.questions.funnels import own_users
from panstream.questions.lists import entry_of
from panstream.windows.lists.choosing import Released

_FLOOR = 100
# Too small a table loses far more than too large a one, so one quiet window may shrink it little.
_MOST_SHRINKING = 4
# A size stays while it is right to within these factors.
_TOO_FEW, _TOO_MANY = 0.5, 1.4
# Sizes are rounded to this many steps per doubling, so that groups can share their planning.
_STEPS = 2
# Typical sizes are a mean over about this part of the budget's period, and at least two windows.
_MEMORY = 1 / 12
# A window with no other flag than these is still a guide.
_HARMLESS_FLAGS = {"uncounted"}


Interval = tuple[float, float]


class Sizes(msgspec.Struct, frozen=True, omit_defaults=True):
    sizing_key: str
    # They size the next window's cells, so they follow every swing.
    users_by_group: tuple[int, ...]
    # A budget's circle is shared by these, which follow only a lasting change.
    typical_by_group: tuple[float, ...] = ()
    # How many releases they rest on.
    releases: int = 0
    # Of a list, whose sizes above go by rank.
    entries: Released | None = None


def expected_users(query: QueryConfig, sizes: Sizes | None) -> Sequence[int]:
    """The size of each group. An edit of who is counted, or of the guess, drops what was learnt."""
    if sizes and query.sketches.resize and sizes.sizing_key == sizing_key(query):
        return sizes.users_by_group
    return query.users_by_group


def users_by_query(
    queries: Mapping[str, QueryConfig], sizes: Mapping[str, Sizes]
) -> tuple[dict[str, Sequence[int]], dict[str, Sequence[int]]]:
    """The expected users of every query, and the typical sizes of those that have learnt them."""
    users, typical = {}, {}
    for name in queries:
        query = queries[query_of(name)]
        own = expected_users(query, sizes.get(query.name))
        users[name] = users_of(queries[name], own)
        if own is not query.users_by_group:
            rounded = [math.ceil(size) for size in sizes[query.name].typical_by_group]
            typical[name] = users_of(queries[name], rounded or own)
    return users, typical


def learnt(query: QueryConfig, sizes: Sizes | None, finals: Sequence[Measurement]) -> Sizes | None:
    """What is known of a query after these releases: its sizes, and the entries of its list."""
    entries, plan = sizes.entries if sizes else None, finals[0].plan
    sizes = resized(query, sizes, finals) or sizes
    is_own = not plan.sharding and plan.sizing_key == sizing_key(query)
    if query.top and is_own and all(any(final.sums) for final in finals):
        entries = Released.of(query, finals)
    return replace(sizes or Sizes("", ()), entries=entries) if query.top and entries else sizes


def resized(query: QueryConfig, sizes: Sizes | None, finals: Sequence[Measurement]) -> Sizes | None:
    """The sizes that these releases show. One shard's window shows none, and a flagged one few."""
    plan = finals[0].plan
    if Unit.EVENT in (query.unit, plan.unit) or query.role is not Role.MAIN:
        return None
    is_flagged, key = not _HARMLESS_FLAGS.issuperset(finals[0].flags), sizing_key(query)
    if not is_resized(query) or plan.sharding or plan.sizing_key != key:
        return None
    if is_flagged and not (plan.masked and all(any(final.sums) for final in finals)):
        return None
    before = expected_users(query, sizes)
    intervals = [rough_total(final).interval(errors=2) for final in finals]
    if query.top:
        intervals = _by_rank(query, finals, intervals)
    # A funnel's cells must also hold the users of its other steps.
    counts = (
        [own_users(final, errors=2) for final in finals] if plan.questions.nested else intervals
    )
    if is_flagged:
        # A part of a window can show that a masked table is too small, but not too large.
        intervals = [(low, max(2 * low, n)) for (low, _), n in zip(intervals, before, strict=True)]
        counts = [(low, math.inf) for low, _ in counts]
    users = tuple(map(_next_size, before, intervals))
    if not (query.draws and plan.terms):
        return Sizes(key, users)
    known = sizes if sizes and sizes.sizing_key == key else Sizes(key, users)
    part = (plan.next_ms - plan.start_ms) / plan.terms.limit.period_ms
    weight = max(1 / (known.releases + 1), min(part / _MEMORY, 1 / 2))
    # A masked table's share of rho must not wait for its cells, which shrink only slowly.
    floors = [min(size, _FLOOR) for size in users] if plan.masked else users
    groups = zip(known.typical_by_group or before, counts, floors, strict=False)
    typical = tuple(_next_typical(*group, weight) for group in groups)
    return Sizes(key, users, typical, known.releases + (not is_flagged))


def _by_rank(
    query: QueryConfig, finals: Sequence[Measurement], intervals: Sequence[Interval]
) -> list[Interval]:
    """An interval for each of a list's places. One that was empty has shown nothing."""
    assert query.top
    pairs = [(entry_of(final.plan), item) for final, item in zip(finals, intervals, strict=True)]
    ranked = sorted((item for value, item in pairs if value), key=sum, reverse=True)
    others = [item for value, item in pairs if not value]
    unknown = [(0.0, math.inf)] * len(query.groups)
    return [*ranked, *unknown][: query.top.count] + [*others, *unknown][
        : len(unknown) - query.top.count
    ]


def _next_size(size: int, interval: Interval) -> int:
    low, high = interval
    if low <= _TOO_MANY * size and high >= _TOO_FEW * size:
        return size
    wanted = max(min(high, 4 * low) if low > size else high, size / _MOST_SHRINKING)
    rounded = 2 ** (round(_STEPS * math.log2(wanted)) / _STEPS)
    return int(min(max(rounded, min(size, _FLOOR)), 10**12))


def _next_typical(typical: float, interval: Interval, size: int, weight: float) -> float:
    """Moves a geometric mean towards the nearest size in the interval, so as to ignore noise."""
    low, high = interval
    seen = max(min(typical, high), low, size / _MOST_SHRINKING, min(size, _FLOOR))
    return typical * math.pow(seen / typical, weight)
