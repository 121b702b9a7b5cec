"""Writes a window's plan, from its query and the users that each group should expect."""

import hashlib
import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from panstream.config.events import ID_EDITION
from panstream.config.filters import Where
from panstream.config.groups import Declared
from panstream.config.query import QueryConfig
from panstream.config.sketches import FEWEST_CELLS, MOST_WINDOW_CELLS
from panstream.config.values import Span
from panstream.core.epsilon import to_nanos
from panstream.core.plan import Budget, Condition, Filter, Group, Plan
from panstream.core.samplers import Entropy, uniform_below
from panstream.core.table import Layout
from panstream.planning.counting import counting_choice
from panstream.planning.layouts import HASHED_SLOTS, Room, Wants
from panstream.planning.search import best_choice, splits

# No group's share of the users is more than this many times another's.
_MOST_UNEVEN = 30


def make_plan(
    query: QueryConfig,
    span: Span,
    entropy: Entropy,
    budget: Budget | None = None,
    users_by_group: Sequence[int] | None = None,
    shards: int = 1,
) -> Plan:
    """`budget` overrides the split, for a window that has already spent some of its own.

    The layouts are those of each of the `shards`, since each adds the release noise in full.
    """
    every_ms = None if budget else query.publish_every_ms
    interims = math.ceil(span.longest_ms / every_ms) - 1 if every_ms else 0
    if query.counts_events:
        budget, layout = counting_choice(query, span)
        layouts = [layout] * len(query.groups)
    else:
        rooms = _rooms(query, users_by_group or query.users_by_group, shards)
        budget, layouts = _choose(query, rooms, interims, budget, uniform_below(2**64, entropy))
    return Plan(
        id_edition=ID_EDITION,
        query=query.name,
        start_ms=span.start_ms,
        end_ms=span.end_ms,
        next_ms=span.end_ms,
        grace_ms=query.grace_ms,
        publish_every_ms=every_ms if interims else None,
        where=_filter([query.where]),
        statistics=() if query.counts_events else query.statistics,
        interim_statistics=() if query.counts_events else query.interim_statistics,
        max_count=query.max_count,
        crop=query.crop,
        universe_size=query.universe.size if query.universe else None,
        epsilon=query.epsilon,
        budget=budget,
        groups=tuple(map(_group, query.groups, layouts)),
        user_in_group=not query.splits_users,
        min_users=query.min_users,
        sizing_key=sizing_key(query),
    )


def sizing_key(query: QueryConfig) -> str:
    counted = (query.window, query.where, query.group_by, query.expected_users)
    return hashlib.sha256(repr(counted).encode()).hexdigest()[:16]


def _rooms(query: QueryConfig, users_by_group: Sequence[int], shards: int) -> list[Room]:
    """Where groups split the users, shares in inverse proportion to the root of their sizes give
    the least sum of relative variances.
    """
    slots, count = query.dense_size or HASHED_SLOTS, len(users_by_group)
    most_cells = min(query.sketches.max_cells, MOST_WINDOW_CELLS // count)
    # The shards share the cap on cells, so that one worker has room for them all.
    most_cells = max(most_cells // shards, min(most_cells, FEWEST_CELLS))
    users_by_group = [math.ceil(users / shards) for users in users_by_group]
    if not query.splits_users:
        return [Room(users, slots, most_cells) for users in users_by_group]
    uneven, fewest = 1 if query.dense_size else _MOST_UNEVEN, min(query.users_by_group)
    weights = [round(1000 * max(math.sqrt(fewest / n), 1 / uneven)) for n in query.users_by_group]
    return [
        Room(users, slots * weight // sum(weights), most_cells)
        for users, weight in zip(users_by_group, weights, strict=True)
    ]


def _choose(
    query: QueryConfig, rooms: list[Room], interims: int, budget: Budget | None, salt: int
) -> tuple[Budget, list[Layout]]:
    wants = Wants(
        final=query.statistics,
        interim=query.interim_statistics if interims else (),
        max_count=query.max_count,
        crop=query.crop,
        dense_size=query.dense_size,
        settings=query.sketches,
    )
    budgets = (
        (budget,)
        if budget
        else splits(to_nanos(query.epsilon), interims, query.sketches.released_share)
    )
    # The groups share one account in the ledger, so the split is the one that suits the middle one.
    middle = sorted(rooms, key=lambda room: room.users * room.slots)[len(rooms) // 2]
    budget = best_choice(wants, middle, budgets).budget
    if len(rooms) > 1:
        budgets = (budget,)
    # With one salt and slots that do not overlap, a user has a cell in one group at most.
    layouts, first_slot = [], 0
    for room in rooms:
        layout = best_choice(wants, room, budgets).layout
        layouts.append(replace(layout, salt=salt, first_slot=first_slot))
        first_slot += room.slots * query.splits_users
    return budget, layouts


def _group(declared: Declared, layout: Layout) -> Group:
    unless = tuple(_filter([where]) for where in declared.unless)
    return Group(
        labels=declared.labels, where=_filter(declared.where), unless=unless, layout=layout
    )


def _filter(wheres: Iterable[Where]) -> Filter:
    return tuple(
        Condition(path, **condition.model_dump())
        for where in wheres
        for path, condition in where.items()
    )
