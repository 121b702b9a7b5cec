"""Sets aside a part of a period's rho for surveys, and gives each list's surveys their noise."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from panstream.config.budget import most_windows
from panstream.config.query import QueryConfig
from panstream.config.values import Period
from panstream.core.budget.terms import Limit, Terms
from panstream.core.epsilon import NANOS

# Surveys get this part of the rho that their list would have, were it shared evenly by weight.
_SURVEYS_PART = 0.3
# A survey reads no more records than this, so it has no more voters.
MOST_VOTERS = 200_000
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


def surveys_in_period(query: QueryConfig, period_ms: int) -> int:
    """The most of a list's surveys that a period can touch. Each reaches back by a window."""
    step = query.slide or query.window
    if not isinstance(step, Period):
        return 1
    return most_windows(step, query.timezone, period_ms + query.length_ms) + query.overlap - 1


class Surveys:
    """The surveys of a config's lists. `drawing` has all the queries that draw on the budget."""

    def __init__(self, drawing: Sequence[QueryConfig], limit: Limit) -> None:
        self.lists = [query for query in drawing if query.top]
        # What the order and the pace go by.
        self.limit = limit.beside_surveys if self.lists else limit
        self._all_weights = sum(query.weight * query.weight_factor for query in drawing)

    def set_aside(self, terms: Terms) -> Terms:
        """Terms in which the surveys have their part of the rho, and windows the rest."""
        pairs = zip(self.lists, self._prices(terms.rho_nanos), strict=True)
        nanos = sum(surveys_in_period(query, self.limit.period_ms) * each for query, each in pairs)
        return replace(terms, rho_nanos=terms.rho_nanos - nanos, survey_nanos=nanos)

    def prices(self, terms: Terms) -> dict[str, int]:
        """The usual price of each list's surveys under such terms. It is 0 where none fits."""
        prices = self._prices(terms.rho_nanos + terms.survey_nanos)
        return {query.name: nanos for query, nanos in zip(self.lists, prices, strict=True)}

    def _prices(self, rho_nanos: int) -> list[int]:
        prices = []
        for query in self.lists:
            share = _SURVEYS_PART * query.weight / self._all_weights
            nanos = int(share * rho_nanos) // surveys_in_period(query, self.limit.period_ms)
            prices.append(nanos > 0 and price_nanos(max(deviation_for(nanos), _finest(query))))
        return list(map(int, prices))


def _finest(query: QueryConfig) -> int:
    """The noise below which a survey would find nothing more that its list has room for."""
    assert query.top
    assert isinstance(query.expected_users, int)
    last_votes = min(query.expected_users, MOST_VOTERS) / 10 / max(query.top.count, _SHORTEST)
    return max(int(_FINEST_NOISE * last_votes), 1)
