"""The lines of `plan --tables`, from which an outsider can add up the budget."""

from collections.abc import Iterator
from typing import Any

from panstream.clock import MIN_MS, to_text
from panstream.config.budget import arc_sets
from panstream.config.calendar import slide_at, span_from, stretch_from
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.circle import POINTS, folded
from panstream.core.epsilon import NANOS
from panstream.core.names import Role, query_of
from panstream.core.plan import Group, Plan
from panstream.core.survey import Survey
from panstream.numerics.masked.noise import reading_variance
from panstream.planning.lists.entries import public_labels
from panstream.questions.funnels import step_of


def survey_line(survey: Survey) -> dict[str, Any]:
    """A survey keeps no table. Its one reading is of every id, and it has a part of delta."""
    return {
        "query": survey.query,
        "table": Role.SURVEY,
        "group": {},
        "window": {"start": _text(survey.start_ms), "end": _text(survey.end_ms)},
        "exists": {"from": _text(survey.start_ms), "until": _text(survey.end_ms)},
        "arcs": [[0.0, 1.0]],
        "state": 0.0,
        "readings": [{"variance": float(survey.deviation**2), "sensitivity_squared": 2}],
        "threshold": survey.threshold,
        "delta": float(survey.delta),
    }


def stretches(
    query: QueryConfig, from_ms: int, until_ms: int
) -> Iterator[tuple[Span, QueryConfig]]:
    first = span_from(query, from_ms) or query.fixed_span
    assert first
    instant_ms = first.start_ms
    while instant_ms < until_ms and (stretch := stretch_from(query, instant_ms)):
        yield stretch, query
        instant_ms = stretch.end_ms


def table_line(query: QueryConfig, plan: Plan, place: int, now_ms: int) -> dict[str, Any]:
    """The line of the table of the group at this place."""
    group, (labels, rank) = plan.groups[place], public_labels(query, place)
    layout, allowance = group.layout, plan.allowance
    # A table can exist from when the one before it on the same arcs has closed.
    from_ms = plan.start_ms if isinstance(query.window, Period) else min(plan.start_ms, now_ms)
    if query.draws and isinstance(query.window, Period):
        earlier = slide_at(query, plan.start_ms, query.overlap - arc_sets(query))
        from_ms = earlier.start_ms + query.grace_ms
    table: dict[str, Any] = {
        "query": query_of(query.name),
        **({} if query.role is Role.MAIN else {"table": query.role}),
        "group": labels,
        **({"rank": rank} if rank else {}),
        "window": {"start": _text(plan.start_ms), "end": _text(plan.end_ms)},
        "exists": {"from": _text(from_ms), "until": _text(plan.end_ms + plan.grace_ms)},
    }
    state = allowance.state_nanos / NANOS
    if not query.draws:
        place, count = (place, len(plan.groups)) if query.splits_users else (0, 1)
        arcs = [[place / count, (place + 1) / count]]
        return table | {"arcs": arcs, "state": state, "released": allowance.released_nanos / NANOS}
    readings = [
        {"variance": variance, "sensitivity_squared": sensitivity}
        for final in [*[False] * allowance.interims, True]
        for variance, sensitivity in _readings(plan, group, final=final)
    ]
    arcs = [[first / POINTS, end / POINTS] for first, end in folded(layout.arcs)]
    return table | {"arcs": arcs, "state": state, "readings": readings}


def _readings(plan: Plan, group: Group, *, final: bool) -> list[tuple[float, int]]:
    """The variance and the squared sensitivity of each. A funnel's stand with its first step."""
    sketch = group.layout.sketches[0]
    if not plan.masked:
        return [(plan.allowance.price(final=final).variance(sketch), sketch.squared_sensitivity)]
    own = () if step_of(plan, group.labels) else group.layout.readings(final=final)
    return [(reading_variance(item), item.squared_sensitivity) for item in own]


def _text(instant_ms: int) -> str | None:
    return to_text(instant_ms) if abs(instant_ms) < -MIN_MS // 2 else None
