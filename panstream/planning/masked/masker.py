"""Gives each masked window its price and its tables."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from panstream.config.budget import windows_open
from panstream.config.query import QueryConfig
from panstream.config.sketches import FEWEST_MASKED_CELLS
from panstream.config.values import Span
from panstream.core.budget.circle import WHOLE, Loads
from panstream.core.budget.spending import Cost, Spending
from panstream.core.budget.terms import Terms
from panstream.core.epsilon import NANOS
from panstream.core.plan import Allowance
from panstream.core.prices import Rho
from panstream.numerics.readings import Floats
from panstream.planning.budget import refusals
from panstream.planning.budget.orders import best_order
from panstream.planning.budget.periods import Periods
from panstream.planning.budget.shares import INTERIM_SHARE
from panstream.planning.inputs import Inputs
from panstream.planning.lists.surveys import Surveys, of_windows
from panstream.planning.masked.cells import AMPLE_CELLS, MOST_CELLS_PER_USER, Tables
from panstream.planning.masked.pace import affordable_part, left_for_surveys, windows_to_come
from panstream.planning.masked.shares import Needs, window_prices
from panstream.planning.planner import MaskedGrant

# Tables grow past the least that they need until all that can be open at once take this much.
_AMPLE_BYTES = 88_000_000
# A run over files has many windows open. Beyond the first, its tables get no spare memory. Beyond
# the second they get the fewest cells that still count users, so amounts have wider intervals.
_CROWDED_BYTES, _PACKED_BYTES = 1 << 29, 1 << 31
# A window that could afford less than this part of its price is skipped.
_LEAST_PART = 1 / 400
# Equal windows make one line of the ledger. So a price stays while it is at least the first part
# of the best one, and a new price starts at the second.
_STAYS, _STARTS = 0.88, 0.96
_PARTS_OF_A_PRICE = (1, 0.7, 0.5, 0.25)


class Masker:
    """Plans the tables of all the masked queries. `pure_nanos` is what the others cost a period."""

    def __init__(self, queries: Sequence[QueryConfig], pure_nanos: int, surveys: Surveys) -> None:
        self._queries, self._pure_nanos, self._surveys = queries, pure_nanos, surveys
        self._needs: dict[str, tuple[object, Needs]] = {}
        self._spare: tuple[object, dict[str, float]] = None, {}
        self._last_sized: dict[str, tuple[object, Tables]] = {}

    def terms(self, unsplit: Terms) -> Terms:
        """The terms, in which nothing goes to the state. They follow from the config alone."""
        surveys = self._surveys
        alone = Cost(0, 0, self._pure_nanos, 0, (), Fraction(bool(surveys.lists)))
        terms = replace(unsplit, order=best_order(surveys.converted_by(unsplit.limit), alone))
        return surveys.set_aside(replace(terms, rho_nanos=max(alone.most_rho_nanos(terms), 0)))

    def prices(self, terms: Terms, inputs: Inputs, start_ms: int) -> dict[str, float]:
        """The usual price of each query's windows. A fixed one keeps its share for a period."""
        period_ms, queries = terms.limit.period_ms, self._current(terms, start_ms)
        needs = {query.name: self._needs_of(query, inputs) for query in queries}
        return window_prices(queries, needs, terms.rho_nanos, period_ms)

    def grant(
        self, query: QueryConfig, window: Span, terms: Terms, inputs: Inputs, left: Allowance | None
    ) -> MaskedGrant:
        """Plan one window, within `left` if it has already spent some. Raises SkippedError."""
        needs, prices = self._needs_of(query, inputs), self.prices(terms, inputs, window.start_ms)
        interims = 0 if left else query.interims(window.longest_ms)
        least = 4 * max(len(needs.final), len(needs.interim) * interims)
        if prices[query.name] < least:
            reason = "the budget is too small for so many releases; use longer windows"
            raise refusals.SkippedError(query.name, window.start_ms, reason)
        nanos = self._price(query, window, terms, inputs.spending, prices, least)
        if left and (nanos := min(nanos, left.final_nanos)) < least:
            raise refusals.SkippedError(query.name, window.start_ms, "its readings are used up")
        each = int(nanos * INTERIM_SHARE) // interims if interims else 0
        allowance = Allowance.of(0, Rho(nanos - each * interims), each, interims)
        is_crowded = inputs.open_bytes > _CROWDED_BYTES
        spare_bytes = 0 if is_crowded else self._spare_bytes(inputs, prices)[query.name]
        per_user = FEWEST_MASKED_CELLS if inputs.open_bytes > _PACKED_BYTES else math.inf
        layouts = self._sized(query, inputs).layouts(allowance, spare_bytes, per_user)
        return MaskedGrant(allowance, layouts)

    def left_for_surveys(
        self, periods: Periods, terms: Terms, inputs: Inputs, start_ms: int, usual_nanos: Loads
    ) -> Floats:
        """The rho that each period has for surveys that would usually cost it so much."""
        queries, prices = self._current(terms, start_ms), self.prices(terms, inputs, start_ms)
        return left_for_surveys(periods, windows_to_come(periods, queries, prices), usual_nanos)

    def _price(
        self,
        query: QueryConfig,
        window: Span,
        terms: Terms,
        spending: Spending,
        prices: Mapping[str, float],
        least: int,
    ) -> int:
        queries, usual = self._current(terms, window.start_ms), prices[query.name]
        periods = Periods(query, window, window.start_ms, spending, terms, self._pure_nanos)
        to_come = windows_to_come(periods, queries, prices, query.name)
        pace = affordable_part(periods, to_come, self._surveys.to_come(periods, terms))
        best, least = pace * usual, max(least, int(_LEAST_PART * usual))
        earlier = (item for item in reversed(spending.charges) if item.query == query.name)
        if (last := next(earlier, None)) and last.arcs == WHOLE:
            best = last.nanos if _STAYS * best <= last.nanos <= best else _STARTS * best
        charge = spending.charge_for(query.name, of_windows(terms), WHOLE, least, *window)
        for nanos in (int(best * part) for part in _PARTS_OF_A_PRICE):
            if nanos >= least and spending.allows(replace(charge, nanos=nanos)):
                return nanos
        raise refusals.spent(spending, charge)

    def _spare_bytes(self, inputs: Inputs, prices: Mapping[str, float]) -> dict[str, float]:
        """What a window of each query may take beyond the least, where that lowers errors most."""
        queries = [query for query in self._queries if query.name in prices]
        subject = (prices, inputs.users, inputs.shards)
        if subject != self._spare[0]:
            rows = [self._claim(query, inputs, prices[query.name]) for query in queries]
            windows, least, most, worth = np.array(rows).T
            scales = np.geomspace(1, 1e12, 600)[:, None]
            sizes = np.clip(scales * worth, least, most)
            best = sizes[max(int(np.sum(sizes @ windows <= _AMPLE_BYTES)) - 1, 0)]
            self._spare = subject, dict(zip(prices, (best - least).tolist(), strict=True))
        return self._spare[1]

    def _claim(self, query: QueryConfig, inputs: Inputs, price: float) -> tuple[float, ...]:
        """Its open windows, the least and the most bytes of use to one, and what more is worth.

        With m cells for n users, collisions add (2 * n * variance + 1 / 2) / m to the variance.
        """
        tables, windows = self._sized(query, inputs), windows_open(query)
        variance = self._needs_of(query, inputs).variance(query) * NANOS / max(price, 1)
        harm = 2 * fmean(inputs.users[query.name]) * variance * inputs.shards + query.weight / 2
        most = max(tables.bytes_at(MOST_CELLS_PER_USER), tables.bytes_per_cell * AMPLE_CELLS)
        return windows, tables.bytes_at(0), most, math.sqrt(harm * tables.bytes_per_cell / windows)

    def _current(self, terms: Terms, start_ms: int) -> list[QueryConfig]:
        since_ms = start_ms - terms.limit.period_ms
        return [q for q in self._queries if not (q.fixed_span and q.fixed_span.end_ms <= since_ms)]

    def _needs_of(self, query: QueryConfig, inputs: Inputs) -> Needs:
        users = _picked(query, inputs.sized.get(query.name, inputs.users[query.name]))
        if query.name not in self._needs or self._needs[query.name][0] != users:
            self._needs[query.name] = users, Needs.of(query, users)
        return self._needs[query.name][1]

    def _sized(self, query: QueryConfig, inputs: Inputs) -> Tables:
        needs, users = self._needs_of(query, inputs), _picked(query, inputs.users[query.name])
        subject = (self._needs[query.name][0], users, inputs.shards)
        if query.name not in self._last_sized or self._last_sized[query.name][0] != subject:
            self._last_sized[query.name] = subject, Tables(query, needs, users, inputs.shards)
        return self._last_sized[query.name][1]


def _picked(query: QueryConfig, users: Sequence[int]) -> list[int]:
    """The sizes of the groups that a window has, out of all that its query has room for."""
    return [users[slot] for slot in query.slots]
