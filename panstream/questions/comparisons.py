"""Comparisons: a group against the baseline's group, and a window against the one before."""

import math
from functools import partial
from typing import Any

from panstream.config.query import QueryConfig
from panstream.numerics.intervals import ERRORS, Normal, change
from panstream.questions.counts import Count, key_of
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.funnels import earlier_steps
from panstream.questions.question import Answers, Comparison, Question
from panstream.release import Change


class ComparisonQuestion(Question):
    figures = tuple(
        Figure(path, form, meaning, Place.OWN_CARD)
        for path, form, meaning in [
            ("versus_baseline.difference", Form.QUANTITY, "The group's figure less the baseline's"),
            (
                "versus_baseline.relative",
                Form.SHARE,
                "That difference as a share of the baseline's figure",
            ),
            ("change.difference", Form.COUNT, "Distinct users less those of the window before"),
            ("change.relative", Form.SHARE, "That change as a share of the window before's users"),
        ]
    )

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        return (
            {"baseline": next(iter(query.group_by.baseline.items()), None)}
            if query.group_by
            else {}
        )

    def compare(self, group: Comparison) -> Answers:
        return {"versus_baseline": _versus_baseline(group), "change": _change(group)}


def _change(group: Comparison) -> Change | None:
    """The change in users, where that means something and needs no flag that this count lacks."""
    now, before, growth = group.count, group.before, group.release.growth
    if not (
        before and group.release.distinct_users and {*before.flags} <= {*now.flags} <= {"uncounted"}
    ):
        return None
    together = now.covariance(before, growth.retained.value if growth else None)
    return change(now.users, before.users, together)


def _versus_baseline(group: Comparison) -> Change | None:
    """The difference in users, or for a funnel in the conversion from its first step."""
    labels, questions, count = group.release.group, group.plan.questions, group.count
    if not (questions.baseline and labels):
        return None
    base_labels = labels | dict([questions.baseline])
    if base_labels == labels or not (base := group.beside.get(key_of(base_labels))):
        return None
    if not questions.steps:
        return (
            change(count.users, base.users, count.covariance(base))
            if group.rests_on(base)
            else None
        )
    own, theirs = earlier_steps(group, labels), earlier_steps(group, base_labels)
    if not (own and theirs and group.rests_on(base, own[0], theirs[0])):
        return None
    rate = partial(_rate, nested=questions.nested)
    return change(rate(count, own[0]), rate(base, theirs[0]), digits=4)


def _rate(part: Count, whole: Count, *, nested: bool) -> Normal:
    """A share with its error from before it was held below 1, which would shrink that."""
    free = part.share_of(whole, most=math.inf, nested=nested)
    return Normal(min(free.value, 1), min(Normal.of(free).variance, 1 / ERRORS**2))
