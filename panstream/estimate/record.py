"""Runs the estimators on a measurement and writes the release."""

from typing import Any

from panstream.clock import DAWN_MS, NEVER_MS, to_text
from panstream.config.query import AMOUNTS
from panstream.core.counters import Counters
from panstream.core.epsilon import NANOS
from panstream.core.plan import Measurement
from panstream.estimate.events import estimate_events
from panstream.estimate.lp import monotone_histogram, nearest_histogram
from panstream.estimate.pbd.record import fit_pbd
from panstream.estimate.questions.amounts import estimate_amount
from panstream.estimate.questions.intervals import Normal
from panstream.estimate.statistics import Population
from panstream.estimate.users import estimate_users, total_alone
from panstream.release import CONFIDENCE, SCHEMA, Estimate, Privacy, Release, Window

# What numpy and SciPy raise when a factorisation or an iteration does not work out.
_FAILURES = (ArithmeticError, RuntimeError, ValueError)


def make_release(measurement: Measurement) -> Release:
    """With only the figures that rest on this measurement alone."""
    return estimate(measurement)[0]


def estimate(measurement: Measurement) -> tuple[Release, Estimate | None]:
    """The release, and its users, whether or not it lists them.

    The budget is spent by now, so a failing solver must leave a cruder release, not none.
    """
    plan, wanted = measurement.plan, measurement.statistics
    if isinstance(counters := plan.layout.sketches[0], Counters):
        events = estimate_events(measurement, counters)
        return _release(measurement, "event", [], events=events), None
    population, flags = _population(measurement)
    if plan.min_users and round(population.histogram.sum()) < plan.min_users:
        wanted, flags = (), ["withheld"]
    pbd = amount = None
    users = population.counts(["distinct_users"]).distinct_users if wanted else None
    if users and AMOUNTS.intersection(wanted):
        try:
            amount = estimate_amount(measurement, Normal.of(users))
        except _FAILURES:
            flags = list(dict.fromkeys([*flags, "solver_failed"]))
    if "pbd" in wanted:
        try:
            pbd = fit_pbd(measurement, population.histogram)
        except _FAILURES:
            flags = list(dict.fromkeys([*flags, "solver_failed"]))
    counts = population.counts(wanted)
    universe_size = plan.universe_size if wanted else None
    release = _release(
        measurement,
        "user_in_group" if plan.user_in_group else "user",
        flags,
        distinct_users=counts.distinct_users,
        incidence=counts.incidence,
        heavy_hitters=counts.heavy_hitters,
        cropped_mean=counts.cropped_mean,
        pbd=pbd,
        amount=amount,
        fractions=population.fractions(wanted, universe_size) if universe_size else None,
    )
    return release, users


def _release(measurement: Measurement, unit: str, flags: list[str], **statistics: Any) -> Release:
    plan = measurement.plan
    return Release(
        schema=SCHEMA,
        id=measurement.id,
        source="panstream",
        query=plan.query,
        group=plan.groups[0].labels,
        window=Window(start=instant(plan.start_ms), end=instant(plan.end_ms)),
        as_of=instant(measurement.as_of_ms),
        sequence=measurement.sequence,
        final=measurement.final,
        confidence=CONFIDENCE,
        **statistics,
        sample=float(f"{plan.layout.sample:.6g}") if plan.budget.gaussian else None,
        privacy=_privacy(measurement, unit),
        flags=[*flags, *measurement.flags],
    )


def _privacy(measurement: Measurement, unit: str) -> Privacy:
    plan, copies = measurement.plan, 1 + measurement.intrusions
    if plan.terms and plan.budget.gaussian:
        limit, state_nanos = plan.terms.limit, plan.terms.state_nanos
        return Privacy(
            epsilon=limit.epsilon_nanos / NANOS,
            state=state_nanos * max(copies, limit.breaches) / NANOS,
            released=(limit.epsilon_nanos - state_nanos * limit.breaches) / NANOS,
            intrusions=measurement.intrusions,
            delta=limit.delta,
            period=limit.period,
        )
    # With growth, the tables of lost users take the rest of the query's epsilon.
    epsilon = (
        plan.epsilon if plan.questions.share == 1 else round(plan.epsilon / plan.questions.share, 8)
    )
    return Privacy(
        epsilon=epsilon,
        state=plan.layout.state_nanos * copies / NANOS,
        released=round(measurement.spent_nanos / NANOS + epsilon - plan.epsilon, 9),
        intrusions=measurement.intrusions,
        unit=unit,
    )


def _population(measurement: Measurement) -> tuple[Population, list[str]]:
    """With the LP, else without it, else from the density bits alone."""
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


def instant(instant_ms: int) -> str | None:
    return None if instant_ms in (DAWN_MS, NEVER_MS) else to_text(instant_ms)
