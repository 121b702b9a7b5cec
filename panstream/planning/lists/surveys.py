"""Sets aside a part of a period's rho for surveys, and gives each list's surveys their noise."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from panstream.config.budget import windows_in_period
from panstream.config.groups import MOST_SURVEYED
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.circle import Loads
from panstream.core.budget.terms import Limit, Terms
from panstream.core.epsilon import NANOS
from panstream.core.names import Role, table_name
from panstream.planning.budget.periods import Periods

# Surveys get this part of the rho that their list would have, were it shared evenly by weight.
_SURVEYS_PART = 0.3
# Under Zipf's law, the last of n entries has about a tenth of an n-th of the votes. Noise of this
# part of that finds it even where the topic keeps only a fifth of a window's users.
_FINEST_NOISE = 1 / 60
# A short list may have few large values, so it is surveyed as finely as one of this length.
_SHORTEST = 10


def price_nanos(deviation: int) -> int:
    """The rho of one survey with this noise."""
    return -(-NANOS // deviation**2)


def deviation_for(nanos: int) -> int:
    """The least noise that a price of at least one pays for."""
    return math.isqrt(-(-NANOS // nanos) - 1) + 1


def of_windows(terms: Terms) -> Terms:
    """The same terms as windows have them. Only those of surveys say what is set aside."""
    return replace(terms, survey_nanos=0)


def widest_span(window: Span) -> Span:
    """The time whose events may vote for a window in the daemon: it, and as long again before."""
    return Span(2 * window.start_ms - window.end_ms, window.end_ms)


def surveys_in_period(query: QueryConfig, period_ms: int) -> int:
    """The most of a list's surveys that a period can touch."""
    return windows_in_period(query, period_ms + _reach_ms(query))


class Surveys:
    """The surveys of a config's lists. `drawing` has all the queries that draw on the budget."""

    def __init__(self, drawing: Sequence[QueryConfig]) -> None:
        self.lists = [query for query in drawing if query.top]
        self._all_weights = sum(query.weight * query.weight_factor for query in drawing)

    def converted_by(self, limit: Limit) -> Limit:
        """The limit that the order and the pace go by."""
        return limit.beside_surveys if self.lists else limit

    def set_aside(self, terms: Terms) -> Terms:
        """Terms in which the surveys have their part of the rho, and windows the rest."""
        prices, period_ms = self.prices(terms), terms.limit.period_ms
        nanos = sum(surveys_in_period(q, period_ms) * prices[q.name] for q in self.lists)
        rho_nanos, has_lists = terms.rho_nanos - nanos, bool(self.lists)
        return replace(terms, rho_nanos=rho_nanos, survey_nanos=nanos, has_lists=has_lists)

    def prices(self, terms: Terms) -> dict[str, int]:
        """The usual price of each list's surveys under these terms. It is 0 where none fits."""
        rho_nanos, prices = terms.rho_nanos + terms.survey_nanos, {}
        for query in self.lists:
            share = _SURVEYS_PART * query.weight / self._all_weights
            nanos = int(share * rho_nanos) // surveys_in_period(query, terms.limit.period_ms)
            deviation = max(deviation_for(nanos), _finest(query)) if nanos > 0 else None
            prices[query.name] = price_nanos(deviation) if deviation else 0
        return prices

    def to_come(self, periods: Periods, terms: Terms) -> Loads:
        """What the uncharged surveys would usually cost each period, within what is set aside."""
        prices, nanos = self.prices(terms), np.zeros_like(periods.survey_nanos)
        for query in self.lists:
            name = table_name(query.name, Role.SURVEY)
            nanos += prices[query.name] * periods.uncharged(query, name, _reach_ms(query))
        return np.clip(terms.survey_nanos - periods.survey_nanos, 0, nanos)


def _reach_ms(query: QueryConfig) -> int:
    """How long before its window a survey's span can begin."""
    return query.length_ms if query.window != "all" else 0


def _finest(query: QueryConfig) -> int:
    """The noise below which a survey would find nothing more that its list has room for."""
    assert query.top
    assert isinstance(query.expected_users, int)
    last_votes = min(query.expected_users, MOST_SURVEYED) / 10 / max(query.top.count, _SHORTEST)
    return max(int(_FINEST_NOISE * last_votes), 1)
