"""Funnels: each step's users as a share of the first step's, and of the step before.

Under `steps`, each step is counted on its own. Under `funnel`, the keeper reads the tables of all
the steps together, so that a step counts only those who did the earlier ones too.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from panstream.config.groups import STEP
from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError
from panstream.core.keeper.readings import Pattern
from panstream.core.plan import Measurement, Plan
from panstream.numerics.masked.levels import at_best_level
from panstream.numerics.masked.patterns import funnel_users
from panstream.numerics.readings import Gaussian, Interval
from panstream.numerics.total import rough_total
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Answers, Asked, Comparison, Observation, Question, Wanted
from panstream.questions.shared.counts import Count, key_of
from panstream.release import Conversion, Step

# Said wherever `steps` is shown.
ON_ITS_OWN = (
    "Each step is counted on its own, whether or not its users did the earlier ones. "
    "To count only those who did, use “funnel”, which needs a keeper."
)
_MEANING = "A step's users as a share of the {} step's"
_CELLS_PER_USER = 8
# The reading that undoes collisions needs only this much of the rho of the steps' own.
_PART_FOR_COLLISIONS = 0.08


class FunnelQuestion(Question):
    figures = tuple(
        Figure(f"conversion.from_{step}", Form.SHARE, _MEANING.format(step), Place.OWN_CARD)
        for step in ("first", "previous")
    )

    def check(self, query: QueryConfig) -> None:
        for key in ("statistics", "interim_statistics") if query.is_funnel else ():
            if {*getattr(query, key)} != {"distinct_users"}:
                raise KeyedError((key,), "a `funnel` gives distinct_users alone")

    def check_together(self, config: Asked) -> None:
        for index, query in enumerate(config.queries):
            if query.is_funnel and not query.masked:
                reason = (
                    "it needs a `keeper`, and a query with no `epsilon` of its own. Without one, "
                    "`steps` counts each step on its own"
                )
                raise KeyedError(("queries", index, "group_by", "funnel"), reason)

    def gives(self, query: QueryConfig, path: str) -> bool:
        return bool(query.group_by and query.group_by.step_names)

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        steps = query.group_by.step_names if query.group_by else ()
        return {"steps": steps, "nested": query.is_funnel}

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterator[Wanted]:
        funnels: dict[str, list[int]] = {}
        for place, group in enumerate(query.groups if query.is_funnel else ()):
            if group.labels:
                funnels.setdefault(key_of(group.labels | {STEP: ""}), []).append(place)
        for places in funnels.values():
            tables = tuple((place, 0) for place in places)
            # A step is the sum of its own bin and all the later ones.
            variance = sum((len(places) - at) / users[own] ** 2 for at, own in enumerate(places))
            yield Wanted(partial(Pattern, leading=True), tables, variance, _CELLS_PER_USER)
            yield Wanted(Pattern, tables, _PART_FOR_COLLISIONS**2 * variance, _CELLS_PER_USER)

    def answer(self, seen: Observation) -> Answers:
        plan = seen.measurement.plan
        steps, labels = plan.questions.steps, plan.groups[0].labels
        if not (steps and labels):
            return {}
        number = steps.index(labels[STEP]) + 1
        return {"step": Step(number=number, count=len(steps), nested=plan.questions.nested)}

    def compare(self, group: Comparison) -> Answers:
        if not (
            (earlier := earlier_steps(group, group.release.group)) and group.rests_on(*earlier)
        ):
            return {}
        from_first, from_previous = map(group.share_of, earlier)
        return {"conversion": Conversion(from_first=from_first, from_previous=from_previous)}


def step_of(plan: Plan, labels: dict[str, str]) -> int | None:
    """The place of this group among the steps, if it is a step of a `funnel`."""
    return plan.questions.steps.index(labels[STEP]) if plan.questions.nested and labels else None


def step_users(measurement: Measurement) -> Gaussian | None:
    """The users of a funnel's step, at one level. None if it is no step, or is saturated."""
    place = step_of(measurement.plan, measurement.plan.groups[0].labels)
    if place is None or not (users := funnel_users(measurement)):
        return None
    return users.through(np.eye(1, users.mean.size, place))


def own_users(measurement: Measurement, errors: float) -> Interval:
    """A quick interval of one group's users, which for a funnel's step are not all in its cells."""
    if not (
        measurement.plan.questions.nested and (users := step_users(at_best_level(measurement)))
    ):
        return rough_total(measurement).interval(errors)
    value, margin = float(users.mean[0]), errors * float(users.errors[0])
    return value - margin, max(value, 0) + margin


def earlier_steps(group: Comparison, labels: dict[str, str]) -> tuple[Count, Count] | None:
    """The first step of the funnel that these labels are in, and the step before theirs."""
    steps = group.plan.questions.steps
    if not (steps and labels) or not (place := steps.index(labels[STEP])):
        return None
    first, previous = (
        group.beside.get(key_of(labels | {STEP: steps[at]})) for at in (0, place - 1)
    )
    if not (first and previous) or first.saturated or previous.saturated:
        return None
    return first, previous
