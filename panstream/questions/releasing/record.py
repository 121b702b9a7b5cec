"""Writes one group's release, with the figures that rest on its own sums alone."""

from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from panstream.core.epsilon import NANOS
from panstream.core.names import Unit
from panstream.core.plan import Measurement
from panstream.numerics.lp import monotone_histogram, nearest_histogram
from panstream.numerics.masked.levels import at_best_level
from panstream.numerics.population import Population
from panstream.numerics.users import UserEstimate, estimate_users, total_alone
from panstream.questions.catalogue import QUESTIONS, statistics
from panstream.questions.funnels import step_of, step_users
from panstream.questions.question import Answers, Observation
from panstream.questions.shared.counts import Measured
from panstream.release import CONFIDENCE, SCHEMA, Estimate, Privacy, Release, Window, instant

# What numpy and SciPy raise when a factorisation or an iteration does not work out.
_FAILURES = (ArithmeticError, RuntimeError, ValueError)


class Answered(NamedTuple):
    release: Release
    # Whether or not the release lists them.
    users: Estimate | None
    # What questions know of their figures beyond the estimates, by the figures' paths.
    measured: dict[str, Measured]


def make_release(measurement: Measurement) -> Release:
    return answered(measurement).release


def answered(measurement: Measurement) -> Answered:
    """Put every question to one group's sums.

    The budget is spent by now, so a failing solver must leave a cruder release, not none.
    """
    plan, answers = measurement.plan, []
    seen, flags = _observe(at_best_level(measurement))
    for question in QUESTIONS:
        try:
            answers.append(question.answer(seen))
        except _FAILURES:
            flags = list(dict.fromkeys([*flags, "solver_failed"]))
    release = Release(
        schema=SCHEMA,
        id=measurement.id,
        source="panstream",
        query=plan.query,
        group=plan.groups[0].labels,
        window=Window.of(plan.start_ms, plan.end_ms, plan.questions.timezone),
        as_of=instant(measurement.as_of_ms),
        sequence=measurement.sequence,
        final=measurement.final,
        confidence=CONFIDENCE,
        sample=float(f"{plan.layout.sample:.6g}") if plan.draws else None,
        privacy=_privacy(measurement),
        flags=[*flags, *measurement.flags],
    )
    measured = {path: x for own in answers for path, x in own.items() if isinstance(x, Measured)}
    return Answered(reduce(with_answers, answers, release), seen.counts.distinct_users, measured)


def with_answers(release: Release, answers: Answers) -> Release:
    """Put each answer in the field of its name, or in `extra` if a release has no such field.

    An answer named `flags` adds to the release's own.
    """
    given = {name: item for name, item in answers.items() if not isinstance(item, Measured | None)}
    if not given:
        return release
    own = {name: item for name, item in given.items() if hasattr(release, name)}
    own["flags"] = list(dict.fromkeys([*release.flags, *own.get("flags", ())]))
    extra = (release.extra or {}) | {name: item for name, item in given.items() if name not in own}
    return replace(release, **own, extra=extra or None)


def _observe(measurement: Measurement) -> tuple[Observation, list[str]]:
    """What the sums say of the users, and the flags that follow from it."""
    plan, known = measurement.plan, statistics()
    if plan.unit is Unit.EVENT or (plan.masked and not any(measurement.sums)):
        return Observation(measurement), []
    if step_of(plan, plan.groups[0].labels) is None:
        population, flags = _population(measurement)
    elif users := step_users(measurement):
        population = Population(UserEstimate(users, None), plan, monotone_histogram)
        flags = population.flags
    else:
        return Observation(measurement), ["saturated"]
    if plan.min_users and round(population.histogram.sum()) < plan.min_users:
        return Observation(measurement), ["withheld"]
    wanted = tuple(
        name
        for name in (plan.statistics if measurement.final else plan.interim_statistics)
        if known[name].survives_intrusion or not plan.layout.rerandomised
    )
    counts = population.counts((*wanted, "distinct_users") if wanted else ())
    return Observation(measurement, wanted, population, counts), flags


def _privacy(measurement: Measurement) -> Privacy:
    plan, copies = measurement.plan, 1 + measurement.intrusions
    if plan.terms and plan.draws:
        limit, state_nanos = plan.terms.limit, plan.terms.state_nanos
        return Privacy(
            epsilon=limit.epsilon_nanos / NANOS,
            state=state_nanos * max(copies, limit.breaches) / NANOS,
            released=(limit.epsilon_nanos - state_nanos * limit.breaches) / NANOS,
            intrusions=measurement.intrusions,
            delta=limit.delta,
            period=limit.period,
            keeper=plan.masked,
        )
    # With growth, the growth tables take the rest of the query's epsilon.
    epsilon = (
        plan.epsilon if plan.questions.share == 1 else round(plan.epsilon / plan.questions.share, 8)
    )
    return Privacy(
        epsilon=epsilon,
        state=plan.layout.state_nanos * copies / NANOS,
        released=round(measurement.spent_nanos / NANOS + epsilon - plan.epsilon, 9),
        intrusions=measurement.intrusions,
        unit="user_in_group" if plan.user_in_group else plan.unit.value,
    )


def _population(measurement: Measurement) -> tuple[Population, list[str]]:
    """Estimate the users with the LP, or else without it, or else by the density bits alone."""
    for project, flags in ((nearest_histogram, []), (monotone_histogram, ["solver_failed"])):
        try:
            users = estimate_users(measurement, project)
            population = Population(users, measurement.plan, project)
        except _FAILURES:
            continue
        saturated = users.vague and "below_noise" not in population.flags
        return population, [*["saturated"] * saturated, *population.flags, *flags]
    population = Population(total_alone(measurement), measurement.plan, monotone_histogram)
    return population, [*population.flags, "solver_failed"]
