"""Events: the count of each step and the running total, for a query with `unit: event`."""

import math
from functools import lru_cache

import msgspec
import numpy as np

from panstream.config.budget import windows_open
from panstream.config.paths import forks
from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError
from panstream.config.values import Span
from panstream.core.cells.counters import BLOCK_STEPS, Counters
from panstream.core.epsilon import NANOS, to_nanos
from panstream.core.names import Unit
from panstream.core.plan import Allowance, Layout, Measurement
from panstream.core.prices import NoisySums, noise_variance
from panstream.numerics.intervals import ERRORS, certainty
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Answers, Observation, Question
from panstream.release import CONFIDENCE, Estimate, Events, Window

_MOST_COUNTS_PER_WINDOW = 100_000
# The keys that a query may have. All others are about users.
_KEYS = {
    "name",
    "timezone",
    "week_starts",
    "window",
    "epsilon",
    "weight",
    "unit",
    "publish_every_ms",
    "grace_ms",
    "where",
    "group_by",
}
# Up to this many steps, their own counters add up to less noise than a tree with its share would.
_MOST_STEPS_WITHOUT_TREE = 512
# From this many steps on, the noise of a total is as good as normal.
_NORMAL_FROM = 32


class EventQuestion(Question):
    figures = (
        Figure(
            "events.count",
            Form.COUNT,
            "Events in the last step",
            Place.HEADLINE,
            "events from {release.events.step.start}",
            "Events",
            metric="events",
            is_single=False,
            adds_up=True,
        ),
        Figure(
            "events.total",
            Form.COUNT,
            "Events since the window began",
            Place.OWN_CARD,
            "running total",
            metric="events_in_window",
            adds_up=True,
        ),
    )

    def gives(self, query: QueryConfig, path: str) -> bool:
        return query.unit is Unit.EVENT

    def check(self, query: QueryConfig) -> None:
        if query.unit is not Unit.EVENT:
            return
        misplaced: list[tuple[str, ...]] = [
            (key.removesuffix("_ms"),) for key in query.model_fields_set - _KEYS
        ]
        if query.group_by:
            keys = {
                "unit",
                "steps",
                "funnel",
                "cohort",
                "baseline",
            } & query.group_by.model_fields_set
            misplaced += [("group_by", key) for key in keys]
        if misplaced:
            raise KeyedError(min(misplaced), "this key is about users, and the unit is event")
        # The noise allows for one group of each field, and no more.
        for path in filter(forks, query.group_by.fields if query.group_by else ()):
            reason = "an event can have several values here; give each a group under `named`"
            raise KeyedError(("group_by", "fields", path), reason)
        if query.window == "all":
            raise KeyedError(("window",), "events are counted in a window with a start and an end")
        if (releases := query.steps * len(query.groups)) > _MOST_COUNTS_PER_WINDOW:
            reason = f"{releases:,} steps times groups is more than {_MOST_COUNTS_PER_WINDOW:,}"
            raise KeyedError(("publish_every",), reason)

    def answer(self, seen: Observation) -> Answers:
        read = seen.measurement.read(Counters)
        return {"events": _events(seen.measurement, *read[0])} if read else {}


def event_cells(query: QueryConfig, span: Span) -> tuple[Allowance, Layout]:
    """Give half of epsilon to the state, and half to each step, since an event is in only one."""
    nanos = to_nanos(query.epsilon or 0)
    steps = math.ceil(span.longest_ms / (query.publish_every_ms or span.longest_ms))
    counters = Counters(
        size=steps + (steps // BLOCK_STEPS if steps > _MOST_STEPS_WITHOUT_TREE else 0),
        steps=steps,
        nanos=nanos // 2,
        memberships=query.group_by.most_memberships if query.group_by else 1,
    )
    allowance = Allowance(counters.nanos, nanos - counters.nanos, interims=steps - 1)
    return allowance, Layout(salt=0, slots=1, dense=False, sketches=(counters,))


def _events(measurement: Measurement, counters: Counters, sums: NoisySums) -> Events:
    plan, step = measurement.plan, measurement.sequence
    count, total, *pairs = map(float, sums.values)
    weights, variance = total_weights(counters, sums.epsilon_nanos, step)
    for weight, node, steps in zip(weights, pairs[::2], pairs[1::2], strict=True):
        total += weight * node + (1 - weight) * steps

    rates = _rates(counters, sums.epsilon_nanos, counters.step_divisor)
    # A total of few nodes has heavier tails than a normal one, but never than a single counter.
    errors = _margin(rates, 1) / math.sqrt(max(_variance(rates), 1e-300))
    margin = (
        _margin(rates, step)
        if step < _NORMAL_FROM
        else math.sqrt(variance) * (max(errors, ERRORS) if weights else ERRORS)
    )
    start_ms = plan.start_ms + (step - 1) * (plan.publish_every_ms or 0)
    end_ms = min(start_ms + (plan.publish_every_ms or plan.end_ms - start_ms), plan.end_ms)
    return Events(
        step=Window.of(start_ms, end_ms, plan.questions.timezone),
        count=_estimate(count, _margin(rates, 1)),
        total=_estimate(total, margin),
        noisy_count=int(count),
        noise_rates=list(rates),
    )


def total_weights(counters: Counters, released_nanos: int, step: int) -> tuple[list[float], float]:
    """How far to trust each node over the sum of its steps, and the variance of the total."""
    of_step, of_node = (
        max(_variance(_rates(counters, released_nanos, divisor)), 1e-300)
        for divisor in (counters.step_divisor, counters.node_divisor)
    )
    lengths = [len(run) for run in counters.covering(step)]
    weights = [length * of_step / (length * of_step + of_node) for length in lengths]
    return weights, (step - sum(lengths)) * of_step + sum(weights) * of_node


def _rates(counters: Counters, released_nanos: int, divisor: int) -> tuple[float, ...]:
    parts = [counters.nanos] * (1 + counters.intrusions) + [released_nanos]
    return tuple(nanos / NANOS / divisor for nanos in parts)


def _variance(rates: tuple[float, ...]) -> float:
    return sum(map(noise_variance, rates))


@lru_cache(maxsize=1024)
def _margin(rates: tuple[float, ...], counters: int) -> int:
    """The least whole margin that holds the noise of so many counters often enough."""
    deviation = math.sqrt(counters * _variance(rates))
    unit = max(int(deviation / 100), 1)  # wide noise is worked out on a coarser grid
    cosines = np.cos(np.linspace(0, np.pi, 2049) / unit)
    spectrum = np.ones(cosines.size)
    for rate in rates:
        spectrum /= (1 + noise_variance(rate) * (1 - cosines)) ** counters
    masses = np.fft.irfft(spectrum)[: cosines.size]
    within = int(np.searchsorted(2 * np.cumsum(masses) - masses[0], CONFIDENCE))
    return within * unit + unit // 2


def _estimate(value: float, margin: float) -> Estimate:
    low, high = math.floor(value - margin), math.ceil(max(value, 0) + margin)
    return Estimate(value=max(round(value), 0), low=max(low, 0), high=high)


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
