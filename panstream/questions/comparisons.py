"""Comparisons: a group against the baseline's group, and a window against the one before."""

from dataclasses import dataclass
from typing import Any

from panstream.config.groups import first_step
from panstream.config.query import QueryConfig
from panstream.numerics.chance import (
    Skewed,
    contrast,
    drawn_count,
    drawn_share,
    is_off_ratio,
    most_squares,
)
from panstream.numerics.intervals import Normal, by_longer_side, change, ratio
from panstream.numerics.masked.capped import amount_digits
from panstream.questions.amounts import AMOUNT_CAP
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Answers, Comparison, Question
from panstream.questions.shared.arms import declared_ratio, intended_ratio, is_experiment
from panstream.questions.shared.counts import Count, key_of
from panstream.release import Amount, Change, Contrast

# Rare conversions differ only in their later digits.
_SHARE_DIGITS = 6
# Amounts are taken to vary by at least this part of the most that the cap allows.
_LEAST_SPREAD = 0.01


@dataclass(frozen=True)
class _Arm:
    """One of the two groups of a comparison."""

    count: Count
    # The arm's first step. Without steps, it is the count itself.
    size: Count
    amount: Amount | None


class ComparisonQuestion(Question):
    figures = tuple(
        Figure(path, form, meaning, Place.OWN_CARD, caps=AMOUNT_CAP if ".amount." in path else ())
        for path, form, meaning in [
            ("versus_baseline.difference", Form.QUANTITY, "The group's figure less the baseline's"),
            (
                "versus_baseline.relative",
                Form.SHARE,
                "That difference as a share of the baseline's figure",
            ),
            (
                "versus_baseline.amount.difference",
                Form.QUANTITY,
                "The group's capped amount for each user less the baseline's",
            ),
            (
                "versus_baseline.amount.relative",
                Form.SHARE,
                "That difference as a share of the baseline's amount for each user",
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


def _versus_baseline(group: Comparison) -> Contrast | None:
    """The difference in users, or with steps in the conversion from the first, and in amounts."""
    labels, questions = group.release.group, group.plan.questions
    if not (questions.baseline and labels) or labels == labels | dict([questions.baseline]):
        return None
    own, base = _arm(group, labels), _arm(group, labels | dict([questions.baseline]))
    if not (own and base):
        return None
    query = _query_of(group)
    intended = query and intended_ratio(query, labels)
    if intended and is_off_ratio(own.size.users, base.size.users, intended):
        group.flags.add("split_mismatch")
    if questions.steps and (
        own.count is own.size or any(arm.count.exceeds(arm.size) for arm in (own, base))
    ):
        return None
    group.rests_on(base.count, own.size, base.size)
    scale = None
    if questions.steps:
        rates = [_rate(arm, nested=questions.nested) for arm in (own, base)]
        found = contrast(rates[0], rates[1], digits=_SHARE_DIGITS)
    else:
        scale = query and declared_ratio(query, labels)
        # No user is in two arms of an experiment.
        together = own.count.covariance(base.count, 0 if query and is_experiment(query) else None)
        expected = drawn_count(base.count.users).times(scale or 1)
        found = contrast(drawn_count(own.count.users), expected, together * (scale or 1))
    return Contrast(
        difference=found.difference,
        relative=found.relative,
        scale=float(f"{scale:.6g}") if scale and scale != 1 else None,
        amount=_amounts(own, base),
    )


def _arm(group: Comparison, labels: dict[str, str]) -> _Arm | None:
    """None if one of its counts is withheld or saturated."""
    first = labels | first_step(group.plan.questions.steps)
    count, size = (group.beside.get(key_of(item)) for item in (labels, first))
    if not (count and size) or count.saturated or size.saturated:
        return None
    return _Arm(count, size, group.releases[key_of(labels)].amount)


def _query_of(group: Comparison) -> QueryConfig | None:
    """The query, unless an edit has given it other steps or another baseline than this window's."""
    questions, groups = group.plan.questions, group.query and group.query.group_by
    if not groups or [*groups.baseline.items()] != [questions.baseline]:
        return None
    return group.query if groups.step_names[:1] == questions.steps[:1] else None


def _rate(arm: _Arm, *, nested: bool) -> Skewed:
    together = arm.count.shared_with(arm.size, nested=nested)
    return drawn_share(_over(arm.count.users, arm.size, together), arm.size.value)


def _over(part: Normal, whole: Count, covariance: float) -> Normal:
    """A share with its noise from before it is held below 1, which would shrink that."""
    return Normal.of(ratio(part, whole.users, covariance, digits=2 * _SHARE_DIGITS))


def _amounts(own: _Arm, base: _Arm) -> Change | None:
    if not (own.amount and (mine := _mean(own)) and (theirs := _mean(base))):
        return None
    return contrast(mine, theirs, digits=amount_digits(own.amount.cap) + 2)


def _mean(arm: _Arm) -> Skewed | None:
    """The arm's total for each of its users.

    Amounts vary the most if each is nothing or the cap, and their mean is then a share of the cap.
    Quantiles can show that they vary less, which is as good as having more users.
    """
    if not (arm.amount and arm.amount.total and arm.amount.mean):
        return None
    cap, buyers, users = arm.amount.cap, max(arm.count.value, 1), max(arm.size.value, 1)
    caps = by_longer_side(arm.amount.total, cap)
    if arm.count is arm.size:
        share = by_longer_side(arm.amount.mean, cap)
        if arm.amount.mean.high >= cap:
            share = Normal(share.value, max(share.variance, caps.variance / users**2))
    else:
        share = _over(caps, arm.size, arm.count.shared_with(arm.size) * caps.value / buyers)
    spread = 1.0
    if arm.amount.quantiles and 0 < share.value < 1:
        squares = most_squares(arm.amount.mean.high, cap, arm.amount.quantiles) / cap**2
        spread = (squares * buyers / users - share.value**2) / (share.value * (1 - share.value))
    return drawn_share(share, users / min(max(spread, _LEAST_SPREAD), 1)).times(cap)
