"""Chooses a budget's terms: its split between state and releases, and the number of laps.

A period pays for the largest state of any window in it, and for all its readings. So a split
can move only as far as what has been spent allows.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from msgspec.structs import replace

from panstream.config.query import QueryConfig
from panstream.core.budget.circle import MOST_LAPS
from panstream.core.budget.spending import Cost, Spending
from panstream.core.budget.terms import Limit, Terms
from panstream.core.epsilon import MOST_STATE_NANOS, NANOS
from panstream.planning.budget.orders import best_order
from panstream.planning.budget.shares import Demand, Split, has_interims
from panstream.planning.lists.surveys import Surveys
from panstream.questions.catalogue import sizings

_STATE_SHARES = (0.2, 0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
# The state of one table, at which going round the circle again begins to pay.
_TABLE_STATES = (1.5, 2, 2.5, 3, 4, 6, 10, 20)
# Other terms must lower the variance this much to replace those in force.
_WORTH_A_CHANGE = 0.8


def recent_cost(spending: Spending, period_ms: int) -> Cost:
    """The cost of the period that ends with the start of the latest window, under any budget."""
    charges = [item for item in spending.charges if item.terms is not None]
    if not charges:
        return Cost(0, 0, 0, 0, ())
    first_ms = max(item.last_ms for item in charges) - period_ms + 1
    return next(spending.costs(charges, np.array([first_ms]), period_ms))


class Splitter:
    """Chooses terms. `pure_nanos` is what the queries with their own epsilon cost in a period."""

    def __init__(
        self,
        limit: Limit,
        pure_nanos: int,
        drawing: Sequence[QueryConfig],
        salt: int,
        surveys: Surveys,
    ) -> None:
        self._limit, self._pure_nanos, self._surveys = limit, pure_nanos, surveys
        self._values = max(map(_most_values, filter(has_interims, drawing)), default=0)
        self.unsplit = Terms(
            limit=limit, salt=salt, state_nanos=0, exposure_nanos=0, rho_nanos=0, laps=1
        )

    def choose(self, demand: Demand, spent: Cost, last: Terms | None) -> Terms:
        """The best terms. Where the past leaves no room for interim releases, they allow none."""
        last = last if last and last.state_nanos else None
        pairs = self._pairs(last)
        wanted = [self._terms(state, laps, spent) for state, laps in pairs]
        modest = [self._terms(state, laps, spent, spent.exposure_nanos) for state, laps in pairs]
        afresh = [self._terms(state, laps, Cost(0, 0, 0, 0, ())) for state, laps in pairs]
        for options in (wanted, modest):
            fitting = [
                item for item in options if self._room(item, spent) >= max(spent.rho_nanos, 1)
            ]
            if any(item.rho_nanos > 0 for item in fitting):
                return _best(demand, fitting, last)
        kept = [
            item for item in modest if item.state_nanos == spent.state_nanos and item.rho_nanos > 0
        ]
        return _best(demand, kept or afresh, last)

    def _pairs(self, last: Terms | None) -> list[tuple[int, int]]:
        """The states and laps to try. Laps stay while the budget does, or open windows block."""
        room_nanos = self._limit.epsilon_nanos // self._limit.breaches - self._pure_nanos
        pairs = {(last.state_nanos, last.laps)} if last else set()
        for state_nanos in (int(room_nanos * share) for share in _STATE_SHARES):
            counts = {min(max(round(state_nanos / NANOS / s), 1), MOST_LAPS) for s in _TABLE_STATES}
            if last and last.limit.epsilon_nanos == self._limit.epsilon_nanos:
                counts = {last.laps}
            pairs |= {(min(state_nanos, laps * MOST_STATE_NANOS), laps) for laps in counts}
        return sorted(pairs)

    def _terms(
        self, state_nanos: int, laps: int, spent: Cost, most_exposure: float = math.inf
    ) -> Terms:
        exposure_nanos = 0
        if self._values:
            each = math.log1p(math.exp(state_nanos / laps / NANOS) * (self._values - 1)) + 0.01
            exposure_nanos = int(min(laps * math.ceil(each * NANOS), most_exposure))
        terms = replace(
            self.unsplit, state_nanos=state_nanos, exposure_nanos=exposure_nanos, laps=laps
        )
        surveyed, options = Fraction(bool(self._surveys.lists)), []
        alone = Cost(state_nanos, exposure_nanos, self._pure_nanos, 0, (), surveyed)
        for cost in (alone, self._mixed(terms, spent)):
            terms = replace(terms, order=best_order(self._surveys.converted_by(self._limit), cost))
            rho_nanos = min(alone.most_rho_nanos(terms), self._room(terms, spent))
            options.append(replace(terms, rho_nanos=rho_nanos))
        return self._surveys.set_aside(max(options, key=lambda item: item.rho_nanos))

    def _mixed(self, terms: Terms, spent: Cost) -> Cost:
        return spent._replace(
            state_nanos=max(terms.state_nanos, spent.state_nanos),
            exposure_nanos=max(terms.exposure_nanos, spent.exposure_nanos),
            pure_nanos=max(self._pure_nanos, spent.pure_nanos),
        )

    def _room(self, terms: Terms, spent: Cost) -> int:
        """The rho of a period that has windows under these terms and under the recent ones."""
        mixed, period_ms = self._mixed(terms, spent), self._limit.period_ms
        lenders = [item for item in (terms, *spent.terms) if item.limit.period_ms == period_ms]
        return max(map(mixed.most_rho_nanos, lenders))


def split_of(terms: Terms) -> Split:
    return Split(terms.state_nanos, max(terms.rho_nanos, 1), terms.laps)


def _best(demand: Demand, options: Sequence[Terms], last: Terms | None) -> Terms:
    errors = demand.errors([split_of(item) for item in options])
    for place, item in enumerate(options):
        if last and (item.state_nanos, item.laps) == (last.state_nanos, last.laps):
            errors[place] *= _WORTH_A_CHANGE
    return options[int(errors.argmin())]


def _most_values(query: QueryConfig) -> int:
    """The most values that a cell can have, among those that an interim release reads."""
    return max(sizing.values(query) for sizing in sizings(query.interim_statistics))
