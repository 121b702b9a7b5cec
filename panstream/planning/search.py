"""Looks for the split of epsilon and the proportions with the least error."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from panstream.core.epsilon import MOST_STATE_NANOS
from panstream.core.plan import Allowance
from panstream.core.prices import Price
from panstream.planning.layouts import Capacity, Proportions, make_layout
from panstream.questions.catalogue import sizings, statistics, variances
from panstream.questions.question import Requirements
from panstream.questions.users import HASHED_SLOTS, guard_noises

_RELEASED_SHARES = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6)
_INTERIM_SHARES = (0.1, 0.25, 0.5, 0.75)
_CELLS_PER_USER = (1.5, 2, 2.5, 3, 4, 6, 8, 12, 16)
# How much these variances count beside the final release's, in logarithms.
_INTERIM_WEIGHT, _GUARD_WEIGHT = 0.25, 0.1


class Choice(NamedTuple):
    allowance: Allowance
    proportions: Proportions


def splits(
    epsilon_nanos: int, interims: int, released_share: float | None
) -> tuple[Allowance, ...]:
    allowances = []
    for share in (released_share,) if released_share else _RELEASED_SHARES:
        state = min(int(epsilon_nanos * (1 - share)), MOST_STATE_NANOS)
        released = epsilon_nanos - state
        if not interims:
            allowances.append(Allowance(state, released))
            continue
        # So large an epsilon leaves next to no noise, and the error model cannot rank the splits.
        for interim_share in (0.5,) if state == MOST_STATE_NANOS else _INTERIM_SHARES:
            each = int(released * interim_share) // interims
            allowances += [Allowance(state, released - each * interims, each, interims)] * bool(
                each
            )
    return tuple(allowances)


def best_choice(
    required: Requirements, capacity: Capacity, allowances: tuple[Allowance, ...]
) -> Choice:
    """The best allowance and proportions. Groups of about one size share a search, to save time."""
    return _search(
        required,
        Capacity(*map(_rounded, capacity)) if not required.dense_size else capacity,
        allowances,
    )


def _rounded(number: int) -> int:
    return min(round(2 ** (round(2 * math.log2(number)) / 2)), HASHED_SLOTS)


@lru_cache(maxsize=1024)
def _search(
    required: Requirements, capacity: Capacity, allowances: tuple[Allowance, ...]
) -> Choice:
    """Descends along one axis at a time, until no step helps."""
    settings = required.settings
    axes: list[Sequence[float]] = [
        range(len(allowances)),
        (settings.cells_per_user,) if settings.cells_per_user else _CELLS_PER_USER,
        *(sizing.shares(settings) for sizing in sizings(required.final + required.interim)),
    ]

    def choice(point: tuple[float, ...]) -> Choice:
        return Choice(allowances[int(point[0])], Proportions(point[1], point[2:]))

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
    """The weighted mean of the logarithms of the variances that this choice would give."""
    allowance, layout, known = (
        choice.allowance,
        make_layout(required, capacity, *choice),
        statistics(),
    )

    def log_variance(names: tuple[str, ...], price: Price) -> float:
        found = variances(layout, capacity.users, names, required.crop, price)
        logs = [np.log(variance).mean() for variance in found.values()]
        return fmean(logs, [known[name].weight for name in found])

    beneath = tuple(other for name in required.final for other in known[name].rests_on)
    cost = log_variance(required.final + beneath, allowance.final)
    if required.interim:
        cost += _INTERIM_WEIGHT * log_variance(required.interim, allowance.interim)
    noises = guard_noises(layout, allowance.final)
    for noise in noises:
        cost += _GUARD_WEIGHT / len(noises) * math.log(noise)
    return cost
