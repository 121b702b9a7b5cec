"""How much of their usual price masked windows can afford, after what the ledger has been charged.

Sizes are learnt, configs are edited and state is lost, so the past may have cost more than today's
prices would. Every query then slows down alike, by just enough for each period to come out even.
Surveys slow down with them, but in a period that has had no survey yet the windows come first.
"""

from collections.abc import Collection, Mapping

import numpy as np

from panstream.config.query import QueryConfig
from panstream.core.budget.circle import Loads
from panstream.numerics.readings import Floats
from panstream.planning.budget.periods import Periods

# Windows that get less than this part of their price are far off their usual errors in any case, as
# after a keeper is added. So they leave room for surveys too, and keep this much of what they get.
_SLOWED, _KEPT = 0.5, 0.6


def affordable_part(periods: Periods, windows_nanos: Floats, surveys_nanos: Loads) -> float:
    """The part, up to 1, that can be charged of what the windows to come would usually cost."""
    left = periods.most_rho_nanos() - periods.rho_nanos
    to_come = windows_nanos + surveys_nanos * (periods.survey_nanos > 0)
    return float(np.clip((left[to_come > 0] / to_come[to_come > 0]).min(initial=1), 0, 1))


def left_for_surveys(periods: Periods, windows_nanos: Floats, surveys_nanos: Loads) -> Floats:
    """The rho that each period has for the surveys to come."""
    left = periods.most_rho_nanos(with_survey=True) - periods.rho_nanos
    alike = left * (surveys_nanos / (windows_nanos + surveys_nanos))
    part = affordable_part(periods, windows_nanos, surveys_nanos)
    spare = left - windows_nanos * (1 if part >= _SLOWED else _KEPT * part)
    return np.where(periods.survey_nanos > 0, alike, np.minimum(alike, spare))


def windows_to_come(
    periods: Periods,
    queries: Collection[QueryConfig],
    prices: Mapping[str, float],
    opening: str | None = None,
) -> Floats:
    """What the uncharged windows would cost each period. `opening` names one that is sure to."""
    costs = (
        prices[query.name] * np.maximum(periods.uncharged(query, query.name), query.name == opening)
        for query in queries
    )
    return sum(costs, np.zeros(periods.survey_nanos.size))
