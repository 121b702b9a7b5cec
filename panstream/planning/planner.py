"""Writes a window's plan, from its query and the users that each group should expect."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from panstream.config.budget import promise_of
from panstream.config.events import ID_EDITION
from panstream.config.filters import filter_of
from panstream.config.groups import Declared
from panstream.config.query import QueryConfig
from panstream.config.sketches import FEWEST_CELLS, MOST_WINDOW_CELLS
from panstream.config.values import Span
from panstream.core.budget.circle import POINTS, Arcs, length
from panstream.core.epsilon import to_nanos
from panstream.core.names import Unit
from panstream.core.plan import (
    IMPLIED_READS,
    KINDS,
    Allowance,
    Group,
    Layout,
    Plan,
    Questions,
)
from panstream.core.samplers import Entropy, uniform_below
from panstream.planning.search import Capacity, best_choice, make_layout, splits
from panstream.questions.catalogue import QUESTIONS, statistics
from panstream.questions.events import event_cells
from panstream.questions.question import Requirements
from panstream.questions.users import HASHED_SLOTS

# No group's share of the users is more than this many times another's.
_MOST_UNEVEN = 30


class Grant(NamedTuple):
    """What the budget gives one window of a query that draws on it."""

    allowance: Allowance
    arcs_by_group: Sequence[Arcs]
    guards: bool


class MaskedGrant(NamedTuple):
    """The same for a masked window, whose price and cells are chosen together."""

    allowance: Allowance
    layouts: Sequence[Layout]


def make_plan(
    query: QueryConfig,
    span: Span,
    entropy: Entropy,
    allowance: Allowance | Grant | MaskedGrant | None = None,
    users_by_group: Sequence[int] | None = None,
    shards: int = 1,
) -> Plan:
    """Plan a window. An `Allowance` overrides the split, for one that has already spent some.

    The layouts are those of each of the `shards`, since each adds the release noise in full.
    """
    users, salt = users_by_group or query.users_by_group, uniform_below(2**64, entropy)
    if query.unit is Unit.EVENT:
        allowance, layout = event_cells(query, span)
        layouts = [layout] * len(query.groups)
    elif isinstance(allowance, MaskedGrant):
        layouts = [replace(layout, salt=salt) for layout in allowance.layouts]
        allowance = allowance.allowance
    elif isinstance(allowance, Grant):
        layouts = _on_arcs(query, users, shards, allowance, salt)
        allowance = allowance.allowance
    else:
        interims = 0 if allowance else query.interims(span.longest_ms)
        allowance, layouts = _choose(
            query, _capacities(query, users, shards), interims, allowance, salt
        )
    questions = _questions(query, provisional=bool(allowance.interims))
    on_grid = allowance.interims - (questions.provisional_ms is not None)
    return Plan(
        id_edition=ID_EDITION,
        query=query.name,
        start_ms=span.start_ms,
        end_ms=span.end_ms,
        next_ms=span.end_ms,
        grace_ms=query.grace_ms,
        publish_every_ms=query.publish_every_ms if on_grid else None,
        where=filter_of([query.where], query.timezone),
        statistics=() if query.unit is Unit.EVENT else query.statistics,
        interim_statistics=() if query.unit is Unit.EVENT else query.interim_statistics,
        max_count=query.max_count,
        crop=query.crop,
        universe_size=query.universe.size if query.universe else None,
        epsilon=promise_of(query).table_epsilon,
        allowance=allowance,
        groups=tuple(
            _group(query, span, declared, layout)
            for declared, layout in zip(query.groups, layouts, strict=True)
        ),
        user_in_group=not query.splits_users,
        min_users=query.min_users,
        sizing_key=sizing_key(query),
        questions=questions,
    )


def sizing_key(query: QueryConfig) -> str:
    counted: tuple[object, ...] = (query.window, query.where, query.group_by, query.expected_users)
    if query.group_by and (query.group_by.steps or query.cohort):
        counted += (query.group_by.step_filters, query.cohort)
    if query.group_by and query.group_by.funnel:
        counted += (query.group_by.funnel,)
    if query.top:
        counted += (query.top,)
    return hashlib.sha256(repr(counted).encode()).hexdigest()[:16]


def _questions(query: QueryConfig, *, provisional: bool) -> Questions:
    known, reads = statistics(), {}
    for name in (*query.statistics, *query.interim_statistics):
        reads[name] = tuple(KINDS[sizing.kind] for sizing in known[name].cells)
    return Questions(
        **{key: item for question in QUESTIONS for key, item in question.settings(query).items()},
        provisional_ms=query.provisional_after_ms if provisional else None,
        ids_below=query.ids_below if query.draws else None,
        reads=tuple(item for item in reads.items() if item not in IMPLIED_READS.items()),
        timezone=query.timezone,
    )


def _most_cells(query: QueryConfig, shards: int) -> int:
    """The cap on one table's cells. Shards share it, so that one worker has room for them all."""
    most_cells = min(query.sketches.max_cells, MOST_WINDOW_CELLS // len(query.groups))
    return max(most_cells // shards, min(most_cells, FEWEST_CELLS))


def _on_arcs(
    query: QueryConfig, users_by_group: Sequence[int], shards: int, grant: Grant, salt: int
) -> list[Layout]:
    """Lay out groups that draw on the budget. Each has all slots, and the users on its arcs."""
    required, layouts = _requirements(query, grant.allowance.interims), []
    if not grant.guards:
        required = required._replace(
            settings=required.settings.model_copy(update={"guards": False})
        )
    for users, arcs in zip(users_by_group, grant.arcs_by_group, strict=True):
        sampled = math.ceil(users * min(length(arcs) / POINTS, 1) / shards)
        capacity = Capacity(sampled, HASHED_SLOTS, _most_cells(query, shards))
        layout = make_layout(
            required, capacity, *best_choice(required, capacity, (grant.allowance,))
        )
        layouts.append(replace(layout, salt=salt, arcs=arcs))
    return layouts


def _capacities(query: QueryConfig, users_by_group: Sequence[int], shards: int) -> list[Capacity]:
    """What each group may use, under an epsilon of the query's own.

    Where groups split the users, shares in inverse proportion to the root of their sizes give the
    least sum of relative variances.
    """
    slots, most_cells = query.dense_size or HASHED_SLOTS, _most_cells(query, shards)
    users_by_group = [math.ceil(users / shards) for users in users_by_group]
    if not query.splits_users:
        return [Capacity(users, slots, most_cells) for users in users_by_group]
    uneven, fewest = 1 if query.dense_size else _MOST_UNEVEN, min(query.users_by_group)
    weights = [round(1000 * max(math.sqrt(fewest / n), 1 / uneven)) for n in query.users_by_group]
    return [
        Capacity(users, slots * weight // sum(weights), most_cells)
        for users, weight in zip(users_by_group, weights, strict=True)
    ]


def _requirements(query: QueryConfig, interims: int) -> Requirements:
    return Requirements(
        final=query.statistics,
        interim=query.interim_statistics if interims else (),
        max_count=query.max_count,
        crop=query.crop,
        dense_size=query.dense_size,
        settings=query.sketches,
        event_cap=query.event_cap,
    )


def _choose(
    query: QueryConfig,
    capacities: list[Capacity],
    interims: int,
    allowance: Allowance | None,
    salt: int,
) -> tuple[Allowance, list[Layout]]:
    required = _requirements(query, interims)
    allowances = (
        (allowance,)
        if allowance
        else splits(
            to_nanos(promise_of(query).table_epsilon), interims, query.sketches.released_share
        )
    )
    # The groups share one account in the ledger, so the split is the one that suits the middle one.
    middle = sorted(capacities, key=lambda capacity: capacity.users * capacity.slots)[
        len(capacities) // 2
    ]
    allowance = best_choice(required, middle, allowances).allowance
    if len(capacities) > 1:
        allowances = (allowance,)
    # With one salt and slots that do not overlap, a user has a cell in one group at most.
    layouts, first_slot = [], 0
    for capacity in capacities:
        layout = make_layout(required, capacity, *best_choice(required, capacity, allowances))
        layouts.append(replace(layout, salt=salt, first_slot=first_slot))
        first_slot += capacity.slots * query.splits_users
    return allowance, layouts


def _group(query: QueryConfig, span: Span, declared: Declared, layout: Layout) -> Group:
    where = filter_of(declared.where, query.timezone)
    for question in QUESTIONS:
        where += question.conditions(query, declared.labels, span.start_ms)
    unless = tuple(filter_of([other], query.timezone) for other in declared.unless)
    return Group(labels=declared.labels, where=where, unless=unless, layout=layout)
