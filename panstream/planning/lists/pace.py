"""How fine a survey can be, if the windows and the surveys to come are to fit as well.

The first survey in a period halves the delta that all its readings are converted by. So a list that
is added to a spent budget waits. The ledger alone might let it start, and then refuse windows.
"""

from collections.abc import Iterator

import numpy as np

from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.circle import Loads
from panstream.core.budget.terms import Terms
from panstream.core.survey import Survey
from panstream.numerics.readings import Floats
from panstream.planning.budget.periods import Periods
from panstream.planning.lists.surveys import deviation_for

# The parts of its usual price that a survey may have. Equal surveys make one line of the ledger,
# so there are few. The last has eight times the usual noise.
_PARTS_OF_A_PRICE = (1, 0.7, 0.5, 0.25, 1 / 8, 1 / 16, 1 / 32, 1 / 64)
# Floats must not make a period that comes out even look short.
_ROUNDING = 1e-9


def left_beside_arcs(periods: Periods, terms: Terms) -> Floats:
    """The rho that each period has for the surveys to come, without a keeper.

    Arcs keep to the pace of the terms, but for what windows of earlier terms spent beyond it.
    """
    taken_nanos = terms.rho_nanos + periods.ahead_nanos + periods.survey_nanos
    return (periods.most_rho_nanos(with_survey=True) - taken_nanos).astype(np.float64)


def affordable_surveys(
    query: QueryConfig,
    span: Span,
    terms: Terms,
    usual_nanos: int,
    periods: Periods,
    left_nanos: Floats,
    to_come_nanos: Loads,
) -> Iterator[Survey]:
    """The surveys at whose pace all those to come find both rho and delta, the finest first."""
    left_nanos = np.minimum(left_nanos, (1 - periods.surveyed) * terms.survey_nanos)
    most = (left_nanos / to_come_nanos).min() + _ROUNDING
    for part in _PARTS_OF_A_PRICE:
        if part <= most and (nanos := int(part * usual_nanos)):
            yield Survey(
                query=query.name,
                start_ms=span.start_ms,
                end_ms=span.end_ms,
                deviation=deviation_for(nanos),
                terms=terms,
            )
