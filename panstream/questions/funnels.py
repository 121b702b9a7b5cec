"""Funnels: each step's users as a share of the first step's, and of the step before."""

from typing import Any

from panstream.config.groups import STEP
from panstream.config.query import QueryConfig
from panstream.questions.counts import Count, key_of
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Answers, Comparison, Question
from panstream.release import Conversion


class FunnelQuestion(Question):
    figures = tuple(
        Figure(
            f"conversion.from_{step}",
            f"conversion from {step}",
            Form.SHARE,
            f"A step's users as a share of the {step} step's",
            place=Place.OWN_CARD,
        )
        for step in ("first", "previous")
    )

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        return {"steps": tuple(query.group_by.steps)} if query.group_by else {}

    def compare(self, group: Comparison) -> Answers:
        if not (
            (earlier := earlier_steps(group, group.release.group)) and group.rests_on(*earlier)
        ):
            return {}
        from_first, from_previous = map(group.count.share_of, earlier)
        return {"conversion": Conversion(from_first=from_first, from_previous=from_previous)}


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
