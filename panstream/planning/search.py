"""Looks for the budget split and the proportions with the least error."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from panstream.core.epsilon import MOST_STATE_NANOS
from panstream.core.names import Statistic
from panstream.core.plan import Budget
from panstream.core.sketches import Amounts, Guard
from panstream.core.sums import Price
from panstream.planning.layouts import (
    HASHED_SLOTS,
    Capacity,
    Proportions,
    Requirements,
    make_layout,
)
from panstream.planning.noise import noise_per_cell, variances

_RELEASED_SHARES = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6)
_INTERIM_SHARES = (0.1, 0.25, 0.5, 0.75)
_CELLS_PER_USER = (1.5, 2, 2.5, 3, 4, 6, 8, 12, 16)
# Beside the incidence sketch's 1. Even the least leaves enough to notice aliasing.
_SHARES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 3)
_AMOUNT_SHARES = (0.5, 1, 1.5, 2, 3)
# Most readers look at distinct users first, and three statistics rest on the same counts by k.
_WEIGHTS: dict[Statistic, float] = {
    "distinct_users": 6,
    "incidence": 1,
    "heavy_hitters": 1,
    "cropped_mean": 3,
    "pbd": 1,
    "growth": 6,
    "amount": 12,
    "amount_quantiles": 6,
}
# How much these variances count beside the final release's, in logarithms.
_INTERIM_WEIGHT, _GUARD_WEIGHT = 0.25, 0.1


class Choice(NamedTuple):
    budget: Budget
    proportions: Proportions


def splits(epsilon_nanos: int, interims: int, released_share: float | None) -> tuple[Budget, ...]:
    budgets = []
    for share in (released_share,) if released_share else _RELEASED_SHARES:
        state = min(int(epsilon_nanos * (1 - share)), MOST_STATE_NANOS)
        released = epsilon_nanos - state
        if not interims:
            budgets.append(Budget(state, released))
            continue
        # So large an epsilon leaves next to no noise, and the error model cannot rank the splits.
        for interim_share in (0.5,) if state == MOST_STATE_NANOS else _INTERIM_SHARES:
            each = int(released * interim_share) // interims
            budgets += [Budget(state, released - each * interims, each, interims)] * bool(each)
    return tuple(budgets)


def best_choice(required: Requirements, capacity: Capacity, budgets: tuple[Budget, ...]) -> Choice:
    """Rooms of about one size share a search, which a thousand groups could not each afford."""
    return _search(
        required,
        Capacity(*map(_rounded, capacity)) if not required.dense_size else capacity,
        budgets,
    )


def _rounded(number: int) -> int:
    return min(round(2 ** (round(2 * math.log2(number)) / 2)), HASHED_SLOTS)


@lru_cache(maxsize=1024)
def _search(required: Requirements, capacity: Capacity, budgets: tuple[Budget, ...]) -> Choice:
    """Descends along one axis at a time, until no step helps."""
    settings, shares = required.settings, required.settings.shares
    axes: list[Sequence[float]] = [
        range(len(budgets)),
        (settings.cells_per_user,) if settings.cells_per_user else _CELLS_PER_USER,
        (shares.density,) if shares else _SHARES,
        (shares.incidence if shares else 1,),
        (shares.cropped,) if shares else _SHARES,
        _AMOUNT_SHARES if Amounts in required.kinds else (1,),
    ]

    def choice(point: tuple[float, ...]) -> Choice:
        return Choice(budgets[int(point[0])], Proportions(*point[1:]))

    @cache
    def cost(point: tuple[float, ...]) -> float:
        return _cost(required, capacity, choice(point))

    point, before = tuple(axis[len(axis) // 3] for axis in axes), None
    while point != before:
        before = point
        for place, axis in enumerate(axes):
            others = ((*point[:place], value, *point[place + 1 :]) for value in axis)
            point = min([point, *others], key=cost)
    return choice(point)


def _cost(required: Requirements, capacity: Capacity, choice: Choice) -> float:
    budget, layout = choice.budget, make_layout(required, capacity, *choice)

    def log_variance(statistics: tuple[Statistic, ...], price: Price) -> float:
        found = variances(layout, capacity.users, statistics, required.crop, price)
        return fmean(
            [np.log(variance).mean() for variance in found.values()],
            [_WEIGHTS[name] for name in found],
        )

    # A mean amount and its quantiles rest on the users too.
    users: tuple[Statistic, ...] = ("distinct_users",) if Amounts in required.kinds else ()
    cost = log_variance(required.final + users, budget.final)
    if required.interim:
        cost += _INTERIM_WEIGHT * log_variance(required.interim, budget.interim)
    # A guard too small to rise above the release noise must not bend the split for all the others.
    guards = [item for item in layout.sketches if isinstance(item, Guard) and item.size >= 1000]
    for guard in guards:
        noise = noise_per_cell(guard, budget.final) + 0.1
        cost += _GUARD_WEIGHT / len(guards) * math.log(noise)
    return cost
