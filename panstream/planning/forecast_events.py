"""What a query that counts events will cost, and how wrong it will be."""

import math

import msgspec

from panstream.config.budget import windows_open
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.cells.counters import Counters
from panstream.core.epsilon import NANOS
from panstream.planning.forecast import certainty
from panstream.questions.events import event_cells, total_weights


class EventForecast(msgspec.Struct, frozen=True, kw_only=True):
    query: str
    epsilon: float
    unit: str
    state: float
    steps: int
    window_bytes: int
    open_windows: int
    # RMS errors in events: of a step's count, and the largest of a running total.
    count_error: float
    total_error: float
    summary: str
    warnings: list[str]


def forecast_events(query: QueryConfig) -> EventForecast:
    assert query.window != "all"
    assert query.epsilon
    allowance, layout = event_cells(query, Span(0, query.window.longest_ms))
    (counters,) = layout.sketches
    assert isinstance(counters, Counters)
    steps = range(1, counters.steps + 1)
    variances = [total_weights(counters, allowance.final_nanos, step)[1] for step in steps]
    return EventForecast(
        query=query.name,
        epsilon=query.epsilon,
        unit=query.unit,
        state=allowance.state_nanos / NANOS,
        steps=counters.steps,
        window_bytes=layout.size_bytes * len(query.groups),
        open_windows=windows_open(query),
        count_error=round(math.sqrt(variances[0]), 1),
        total_error=round(math.sqrt(max(variances)), 1),
        summary=(
            "This query protects one event, not a user. Someone who holds all its releases and a "
            "copy of the daemon's memory and disk, and who thought it an even chance that a given "
            f"record counted, can become at most {math.ceil(100 * certainty(query.epsilon))}% sure "
            f"(epsilon {query.epsilon:g}). A person with n events loses n times that epsilon, "
            "without limit."
        ),
        warnings=[*filter(None, [query.warning()])],
    )
