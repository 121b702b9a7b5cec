"""The plan of a window that counts events: half of epsilon for the state, half for the releases."""

import math

from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.counters import Counters, cells_for
from panstream.core.epsilon import to_nanos
from panstream.core.plan import Budget
from panstream.core.table import Layout


def counting_choice(query: QueryConfig, span: Span) -> tuple[Budget, Layout]:
    """Each event is in one step, so the steps need not share the releases' part."""
    nanos = to_nanos(query.epsilon or 0)
    steps = math.ceil(span.longest_ms / (query.publish_every_ms or span.longest_ms))
    counters = Counters(
        size=cells_for(steps),
        steps=steps,
        nanos=nanos // 2,
        memberships=query.group_by.most_memberships if query.group_by else 1,
    )
    budget = Budget(counters.nanos, nanos - counters.nanos, interims=steps - 1)
    return budget, Layout(salt=0, slots=1, dense=False, sketches=(counters,))
