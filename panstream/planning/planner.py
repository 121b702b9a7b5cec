"""Writes a window's plan, from its query and the users that each group should expect."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from panstream.config.calendar import slide_at
from panstream.config.events import ID_EDITION
from panstream.config.filters import Where
from panstream.config.groups import AGE, Declared
from panstream.config.query import GRACES_PER_STEP, LOST, QueryConfig
from panstream.config.sketches import FEWEST_CELLS, MOST_WINDOW_CELLS
from panstream.config.values import Span
from panstream.core.budget.circle import POINTS, Arcs, length
from panstream.core.epsilon import to_nanos
from panstream.core.plan import Budget, Condition, Filter, Group, Plan, Questions
from panstream.core.samplers import Entropy, uniform_below
from panstream.core.table import Layout
from panstream.planning.counting import counting_choice
from panstream.planning.layouts import HASHED_SLOTS, Capacity, Requirements, make_layout
from panstream.planning.search import best_choice, splits

# No group's share of the users is more than this many times another's.
_MOST_UNEVEN = 30


class Grant(NamedTuple):
    """What the budget gives one window of a query that draws on it."""

    budget: Budget
    arcs_by_group: Sequence[Arcs]
    guards: bool


def make_plan(
    query: QueryConfig,
    span: Span,
    entropy: Entropy,
    budget: Budget | Grant | None = None,
    users_by_group: Sequence[int] | None = None,
    shards: int = 1,
) -> Plan:
    """A `Budget` overrides the split, for a window that has already spent some of its own.

    The layouts are those of each of the `shards`, since each adds the release noise in full.
    """
    users, salt = users_by_group or query.users_by_group, uniform_below(2**64, entropy)
    if query.counts_events:
        budget, layout = counting_choice(query, span)
        layouts = [layout] * len(query.groups)
    elif isinstance(budget, Grant):
        layouts = _on_arcs(query, users, shards, budget, salt)
        budget = budget.budget
    else:
        interims = 0 if budget else query.interims(span.longest_ms)
        budget, layouts = _choose(query, _capacities(query, users, shards), interims, budget, salt)
    questions = _questions(query, provisional=bool(budget.interims))
    on_grid = budget.interims - (questions.provisional_ms is not None)
    return Plan(
        id_edition=ID_EDITION,
        query=query.name,
        start_ms=span.start_ms,
        end_ms=span.end_ms,
        next_ms=span.end_ms,
        grace_ms=query.grace_ms,
        publish_every_ms=query.publish_every_ms if on_grid else None,
        where=_filter(query, [query.where]),
        statistics=() if query.counts_events else query.statistics,
        interim_statistics=() if query.counts_events else query.interim_statistics,
        max_count=query.max_count,
        crop=query.crop,
        universe_size=query.universe.size if query.universe else None,
        epsilon=table_epsilon(query),
        budget=budget,
        groups=tuple(
            _group(query, span, declared, layout)
            for declared, layout in zip(query.groups, layouts, strict=True)
        ),
        user_in_group=not query.splits_users,
        min_users=query.min_users,
        sizing_key=sizing_key(query),
        questions=questions,
    )


def table_epsilon(query: QueryConfig) -> float:
    """Of one window's own tables. It is 0 where they draw on the budget."""
    epsilon = query.epsilon or 0.0
    return epsilon if query.epsilon_share == 1 else round(epsilon * query.epsilon_share, 9)


def sizing_key(query: QueryConfig) -> str:
    counted: tuple[object, ...] = (query.window, query.where, query.group_by, query.expected_users)
    if query.group_by and (query.group_by.steps or query.cohort):
        counted += (query.group_by.steps, query.cohort)
    return hashlib.sha256(repr(counted).encode()).hexdigest()[:16]


def _questions(query: QueryConfig, *, provisional: bool) -> Questions:
    group_by = query.group_by
    return Questions(
        amount_path=query.amount.field if query.amount else None,
        cap=query.amount.cap if query.amount else None,
        clears=query.name.endswith(LOST) and _seldom_late(query),
        steps=tuple(group_by.steps) if group_by else (),
        cohorts=query.cohort is not None,
        baseline=next(iter(group_by.baseline.items()), None) if group_by else None,
        provisional_ms=query.provisional_after_ms if provisional else None,
        ids_below=query.ids_below if query.draws else None,
        share=1 if query.draws else query.epsilon_share,
    )


def _seldom_late(query: QueryConfig) -> bool:
    """An event that comes after one of the next window makes its user look lost. Where many may,
    the table counts the users of both windows instead, which is noisier but needs no order.
    """
    return query.slide is not None and GRACES_PER_STEP * query.grace_ms <= query.slide.longest_ms


def _most_cells(query: QueryConfig, shards: int) -> int:
    """The shards share the cap on cells, so that one worker has room for them all."""
    most_cells = min(query.sketches.max_cells, MOST_WINDOW_CELLS // len(query.groups))
    return max(most_cells // shards, min(most_cells, FEWEST_CELLS))


def _on_arcs(
    query: QueryConfig, users_by_group: Sequence[int], shards: int, grant: Grant, salt: int
) -> list[Layout]:
    """Each group has all the slots, and is sized for the users on its arcs."""
    required, layouts = _requirements(query, grant.budget.interims), []
    if not grant.guards:
        required = required._replace(
            settings=required.settings.model_copy(update={"guards": False})
        )
    for users, arcs in zip(users_by_group, grant.arcs_by_group, strict=True):
        sampled = math.ceil(users * min(length(arcs) / POINTS, 1) / shards)
        capacity = Capacity(sampled, HASHED_SLOTS, _most_cells(query, shards))
        layout = make_layout(required, capacity, *best_choice(required, capacity, (grant.budget,)))
        layouts.append(replace(layout, salt=salt, arcs=arcs))
    return layouts


def _capacities(query: QueryConfig, users_by_group: Sequence[int], shards: int) -> list[Capacity]:
    """Where groups split the users, shares in inverse proportion to the root of their sizes give
    the least sum of relative variances.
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
    )


def _choose(
    query: QueryConfig, capacities: list[Capacity], interims: int, budget: Budget | None, salt: int
) -> tuple[Budget, list[Layout]]:
    required = _requirements(query, interims)
    budgets = (
        (budget,)
        if budget
        else splits(to_nanos(table_epsilon(query)), interims, query.sketches.released_share)
    )
    # The groups share one account in the ledger, so the split is the one that suits the middle one.
    middle = sorted(capacities, key=lambda capacity: capacity.users * capacity.slots)[
        len(capacities) // 2
    ]
    budget = best_choice(required, middle, budgets).budget
    if len(capacities) > 1:
        budgets = (budget,)
    # With one salt and slots that do not overlap, a user has a cell in one group at most.
    layouts, first_slot = [], 0
    for capacity in capacities:
        layout = make_layout(required, capacity, *best_choice(required, capacity, budgets))
        layouts.append(replace(layout, salt=salt, first_slot=first_slot))
        first_slot += capacity.slots * query.splits_users
    return budget, layouts


def _group(query: QueryConfig, span: Span, declared: Declared, layout: Layout) -> Group:
    where = _filter(query, declared.where)
    if query.cohort and declared.labels:
        joined = slide_at(query, span.start_ms, -int(declared.labels[AGE]))
        where += (
            Condition(
                query.cohort.field, gte=joined.start_ms, lt=joined.end_ms, zone=query.timezone
            ),
        )
    unless = tuple(_filter(query, [other]) for other in declared.unless)
    return Group(labels=declared.labels, where=where, unless=unless, layout=layout)


def _filter(query: QueryConfig, wheres: Iterable[Where]) -> Filter:
    return tuple(
        Condition(
            path,
            item.one_of,
            item.none_of,
            item.exists,
            zone=query.timezone if item.compares_times else None,
            **item.numeric_bounds(query.timezone),
        )
        for where in wheres
        for path, item in where.items()
    )
