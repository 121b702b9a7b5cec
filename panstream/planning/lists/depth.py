"""How far down a list can be trusted, and what its surveys can find."""

import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from panstream.config.groups import MOST_SURVEYED
from panstream.config.query import QueryConfig
from panstream.core.epsilon import NANOS
from panstream.core.plan import Group, Plan
from panstream.core.survey import Survey
from panstream.planning.lists.entries import entry_places
from panstream.planning.lists.surveys import surveys_in_period
from panstream.planning.predicted import Errors, errors

# An entry is trusted up to this typical error.
TRUSTED = 0.1
# Noise falls short by this many standard deviations once in twenty times.
_NEARLY_ALWAYS = 1.645
# A price at which a reading has next to no noise.
_NOISELESS_NANOS = 10**15


class Depth(msgspec.Struct, frozen=True, kw_only=True):
    entries: int
    # With so many users, an entry's figure of this statistic has a typical error of `TRUSTED`.
    statistic: str
    trusted_users: int
    # How many entries are expected to be that good.
    trusted_entries: int


class SurveyForecast(msgspec.Struct, frozen=True, kw_only=True):
    # The noise on a value's votes, and what the noisy count must be above.
    sigma: int
    threshold: int
    # A value with this many voters is found 19 times in 20.
    voters: int
    # What each survey costs, and the most of them that a period touches.
    rho: float
    delta: float
    in_period: int

    @classmethod
    def of(cls, query: QueryConfig, survey: Survey) -> "SurveyForecast":
        return cls(
            sigma=survey.deviation,
            threshold=survey.threshold,
            voters=survey.threshold + 1 + math.ceil(_NEARLY_ALWAYS * survey.deviation),
            rho=survey.rho_nanos / NANOS,
            delta=float(survey.delta),
            in_period=surveys_in_period(query, survey.terms.limit.period_ms),
        )


def finds_nothing(query: QueryConfig, survey: SurveyForecast) -> str | None:
    """The warning for a list whose surveys would miss even a value that all its voters have."""
    assert isinstance(query.expected_users, int)
    voters = min(query.expected_users, MOST_SURVEYED)
    if survey.voters <= voters:
        return None
    return (
        f"expect an empty list: a value needs {survey.voters:,} voters to be found, and a "
        f"survey has at most {voters:,}. Correct `expected_users` if it is too low, use a longer "
        "window, or raise its `weight` or `budget.epsilon`"
    )


def depth_of(query: QueryConfig, plan: Plan, found: Sequence[Errors], shards: int) -> Depth | None:
    """`found` has each group's final errors. None if the query is no list."""
    if not (places := entry_places(query)) or not found[0]:
        return None
    name = "distinct_users" if "distinct_users" in found[0] else next(iter(found[0]))
    nearest = min(places, key=lambda at: abs(math.log(max(found[at][name], 1e-9) / TRUSTED)))
    a, b = _variance_factors(
        plan, plan.groups[nearest], query.users_by_group[nearest], name, shards
    )
    users = (a + math.sqrt(a**2 + 4 * b * TRUSTED**2)) / (2 * TRUSTED**2)
    return Depth(
        entries=len(places),
        statistic=name,
        trusted_users=max(round(float(f"{users:.2g}")), 1),
        trusted_entries=sum(found[at][name] <= TRUSTED for at in places),
    )


def _variance_factors(
    plan: Plan, group: Group, users: int, name: str, shards: int
) -> tuple[float, float]:
    """With n users, a table like this has a relative variance of about a / n + b / n^2."""

    def variance(plan: Plan, users: int) -> float:
        return errors(plan, group, users, (name,), shards, final=True)[name] ** 2

    if plan.masked:
        return 0, variance(plan, 1)
    noiseless = replace(plan, allowance=replace(plan.allowance, final_nanos=_NOISELESS_NANOS))
    sampling = variance(noiseless, users)
    return users * sampling, users**2 * max(variance(plan, users) - sampling, 0)
