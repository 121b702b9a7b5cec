"""Learns a conjunction from statistical queries alone.

Each feature gives two conditions: that it is true, and that it is false. One that belongs to the
rule is never broken by someone with the label. So ask how often each is, and keep those that
seldom are. The result has all of the true rule's conditions, and so accepts nobody wrongly; each
further one turns away only the few who break it.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import msgspec

from panstream.errors import ConfigError, PanstreamError
from panstream.release import Estimate
from panstream.tools.checks import check_share

# Each attribute that is named must be true, or must be false. An attribute is a column or field
# that holds yes or no, or else `name=value`.
Conditions = Mapping[str, bool]


class Oracle(Protocol):
    def share(self, where: Conditions, *, confidence: float = 0.95) -> Estimate:
        """The share of the population that meets all the conditions."""
        ...


class UnansweredError(PanstreamError):
    """The budget is spent, or the answer was never published."""


def written(where: Conditions) -> str:
    return " & ".join(f"{'' if holds else '!'}{name}" for name, holds in where.items())


def field_and_value(attribute: str) -> tuple[str, str | None]:
    field, equals, value = attribute.partition("=")
    return field.strip(), value.strip() if equals else None


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    label: str
    # None is the rule that accepts nobody.
    conditions: dict[str, bool] | None
    # Both bounds are shares of the population.
    missed_at_most: float
    # None where the oracle could not check it. It is 0 if the label is a conjunction.
    wrongly_accepted_at_most: float | None
    confidence: float


def learn_rule(
    oracle: Oracle,
    label: str,
    features: Sequence[str],
    *,
    error: float = 0.05,
    confidence: float = 0.95,
) -> Rule:
    """Learn a conjunction with at most 2 * len(features) + 1 questions."""
    check_share("confidence", confidence)
    asked = questions(label, features)
    limit, each = tolerance(features, error), 1 - (1 - confidence) / (len(asked) + 1)
    kept: dict[tuple[str, bool], float] = {}
    for (feature, holds), question in asked.items():
        broken = oracle.share(question, confidence=each)
        if broken.value <= limit or broken.low <= 0:
            kept[feature, holds] = broken.high

    conditions: dict[str, bool] | None = dict(kept.keys())
    wrongly_accepted: float | None = 0.0
    # Whoever has the label breaks one of a pair of opposite conditions.
    pairs = [
        kept[name, True] + high
        for (name, holds), high in kept.items()
        if not holds and (name, True) in kept
    ]
    if pairs:
        conditions, missed = None, min(pairs)
    else:
        missed = sum(kept.values())
        try:
            wrongly_accepted = oracle.share(
                {**dict(kept.keys()), label: False}, confidence=each
            ).high
        except UnansweredError:
            wrongly_accepted = None
    return Rule(
        label=label,
        conditions=conditions,
        missed_at_most=min(missed, 1.0),
        wrongly_accepted_at_most=wrongly_accepted,
        confidence=confidence,
    )


def questions(label: str, features: Sequence[str]) -> dict[tuple[str, bool], Conditions]:
    """For each condition, the question of who has the label and breaks it."""
    if isinstance(features, str) or not len(features):
        raise ConfigError("features: give a list of at least one")
    if label in features:
        raise ConfigError(f"features: {label!r} is the label")
    return {
        (feature, holds): {label: True, feature: not holds}
        for feature in features
        for holds in (True, False)
    }


def tolerance(features: Sequence[str], error: float) -> float:
    # A kept condition is broken by at most twice this. A rule has one for each feature at most.
    check_share("error", error)
    return error / (2 * max(len(set(features)), 2))
