"""What a query will cost and how wrong it will be, before any event is read."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from panstream.clock import UNIT_MS
from panstream.config.budget import most_epsilons, windows_open
from panstream.config.query import UNGUESSED_USERS, QueryConfig
from panstream.config.values import Span
from panstream.core.epsilon import NANOS
from panstream.core.plan import KINDS, Plan
from panstream.numerics.intervals import certainty
from panstream.planning.budget.shares import is_resized
from panstream.planning.lift import arm_sizes, smallest_lift
from panstream.planning.lists.depth import Depth, SurveyForecast, depth_of
from panstream.planning.lists.entries import entry_places, public_labels
from panstream.planning.planner import make_plan
from panstream.planning.predicted import Errors, errors, rounded
from panstream.questions.catalogue import statistics
from panstream.questions.shared.arms import intended_ratio
from panstream.questions.shared.counts import key_of

PERIOD_DAYS = {"day": 1, "month": 31, "year": 366}
# Past this error the 95% interval is wider than the thing that it measures.
DROWNED = 0.25
# A list is judged by so many of its largest entries.
LEADING_ENTRIES = 10


class SketchForecast(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    cells: int
    share_of_users: float
    prime: int | None = None
    # Of each cell of a masked table.
    bits: int | None = None


class GroupForecast(msgspec.Struct, frozen=True, omit_defaults=True):
    # An entry of `top` has no value until a window has its list.
    group: dict[str, str | None]
    expected_users: int
    sketches: list[SketchForecast]
    final_error: Errors
    interim_error: Errors
    # The share of the users that it is measured on, where the query draws on the budget.
    sample: float | None = None
    # Where there is a baseline: the smallest relative difference that would usually be found.
    smallest_lift: float | None = None
    # The place of an entry of `top`, from 1.
    rank: int | None = None


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    query: str
    epsilon: float
    unit: str
    shards: int
    state: float
    final: float
    interims: int
    each_interim: float
    # How noisy counters start. Masked cells start from a pad.
    start: str | UnsetType
    window_bytes: int
    open_windows: int
    # These two are set for masked tables. The bytes include those of the tables for growth.
    keeper: bool | UnsetType = UNSET
    open_bytes: int | UnsetType = UNSET
    # Where the config has no keeper: the typical errors that one would bring.
    with_keeper: Errors | UnsetType = UNSET
    groups: list[GroupForecast]
    typical_error: Errors
    # The first is set for a list, and the second if that is found by surveys.
    depth: Depth | UnsetType = UNSET
    survey: SurveyForecast | UnsetType = UNSET
    # The most that one id can lose in any stretch of time this long.
    loss: dict[str, float]
    summary: str
    # What a reader of its releases must know.
    notes: list[str] | UnsetType = UNSET
    warnings: list[str]


def typical_error(query: QueryConfig, groups: Sequence[GroupForecast]) -> Errors:
    """The root mean square over the groups, or over the largest entries of a list."""
    groups = [groups[place] for place in _largest(query)[:LEADING_ENTRIES]] or groups
    return {
        name: math.sqrt(fmean(group.final_error[name] ** 2 for group in groups))
        for name in groups[0].final_error
    }


def _largest(query: QueryConfig) -> list[int]:
    """The places of a list's entries, the largest first."""
    return sorted(entry_places(query), key=lambda place: -query.users_by_group[place])


def only_noise(query: QueryConfig, groups: Sequence[GroupForecast]) -> str | None:
    """The warning for a query whose final releases drown in every statistic of every group."""
    least = min(error for group in groups for error in group.final_error.values())
    if query.top and isinstance(query.expected_users, int):
        # The size of its first entry is only a guess, and it may have nearly all the users.
        first = min(groups[0].final_error.values())
        least = min(least, first * math.sqrt(groups[0].expected_users / query.expected_users))
    if least <= DROWNED:
        return None
    remedy = "its `weight` or `budget.epsilon`" if query.draws else "its `epsilon`"
    return (
        f"expect only noise: even its best figure has an error of {least:.0%}. Correct "
        "`expected_users` if it is too low, count more users at once (a longer window, fewer "
        f"groups), or raise {remedy}"
    )


def unguessed_in_words(query: QueryConfig) -> str | None:
    """What the forecast of a query with no `expected_users` rests on."""
    if query.has_guess:
        return None
    where = " in each group" * bool(query.group_by and not query.top)
    until = ", until releases show the size" * is_resized(query)
    return f"with no `expected_users`, this assumes {UNGUESSED_USERS:,} users{where}{until}."


def forecast(
    query: QueryConfig, shards: int = 1, allowed: Callable[[QueryConfig], bool] = lambda _: True
) -> Forecast:
    """Forecast a query with an epsilon of its own, advising only changes that are `allowed`."""
    assert query.epsilon
    plan = _plan(query, shards)
    loss = {
        name: round(query.epsilon * most_epsilons(query, days * UNIT_MS["d"]), 9)
        for name, days in PERIOD_DAYS.items()
    }
    summary = " ".join([*_one_window(query, query.epsilon), in_words(loss)])
    result = forecast_of(query, plan, shards, query.epsilon, loss, summary)
    result.warnings.extend(_drowning(query, result.groups, shards, allowed))
    return result


def forecast_of(
    query: QueryConfig,
    plan: Plan,
    shards: int,
    epsilon: float,
    loss: dict[str, float],
    summary: str,
) -> Forecast:
    """Describe a plan. Cells and bytes are those of all the shards together."""
    groups, allowance = _groups(query, plan, shards), plan.allowance
    return Forecast(
        keeper=plan.masked or UNSET,
        query=query.name,
        epsilon=epsilon,
        unit="user" if query.splits_users else "user_in_group",
        shards=shards,
        state=allowance.state_nanos / NANOS,
        final=allowance.final_nanos / NANOS,
        interims=allowance.interims,
        each_interim=allowance.interim_nanos / NANOS,
        start=UNSET if plan.masked else query.sketches.start,
        window_bytes=plan.size_bytes * shards,
        open_windows=windows_open(query),
        groups=groups,
        typical_error=rounded(typical_error(query, groups)),
        depth=depth_of(query, plan, [group.final_error for group in groups], shards) or UNSET,
        loss=loss,
        summary=summary,
        notes=[*_notes(query)] or UNSET,
        warnings=[*filter(None, [query.warning(), only_noise(query, groups)])],
    )


def in_words(loss: dict[str, float]) -> str:
    losses = ", ".join(f"{value:,g} in any {name}" for name, value in loss.items())
    text = f"For someone who is active all the time, the losses add up to at most {losses}."
    weak = [name for name, value in loss.items() if certainty(value) >= 0.99]
    if weak:
        text += f" Over a whole {weak[0]}, that no longer hides that such a person was counted."
    return text


def _one_window(query: QueryConfig, epsilon: float) -> Iterator[str]:
    yield (
        "Someone who holds all of one window's releases and a copy of the daemon's memory and "
        "disk, and who thought it an even chance that a given person's records counted, can "
        f"become at most {math.ceil(100 * certainty(epsilon))}% sure (epsilon {epsilon:g}). "
        "Records read since the last checkpoint, and those still in Kafka, are not covered."
    )
    if not query.splits_users:
        yield (
            f"That is for each of the {len(query.groups)} groups in which the person has events, "
            f"so one window can cost {epsilon * len(query.groups):g}."
        )
    if query.overlap > 1:
        yield f"Each event falls in {query.overlap} windows, and costs that in every one."


def _plan(query: QueryConfig, shards: int) -> Plan:
    span = Span(0, 1 if query.window == "all" else query.window.longest_ms)
    return make_plan(query, span, bytes, shards=shards)


def _groups(query: QueryConfig, plan: Plan, shards: int) -> list[GroupForecast]:
    interim = plan.interim_statistics if plan.allowance.interims else ()
    final, interim = (
        tuple(statistics()[name].made_of or name for name in asked)
        for asked in (plan.statistics, interim)
    )
    names = [public_labels(query, place) for place in range(len(plan.groups))]
    groups = [
        GroupForecast(
            group=labels,
            rank=rank,
            expected_users=users,
            sketches=[
                SketchForecast(
                    kind=KINDS[type(sketch)],
                    cells=sketch.size * shards,
                    share_of_users=1
                    if plan.masked
                    else float(f"{sketch.size / group.layout.spread(sketch):.3g}"),
                    prime=getattr(sketch, "modulus", None),
                    bits=8 * sketch.dtype.itemsize if plan.masked else None,
                )
                for sketch in group.layout.sketches
            ],
            final_error=errors(plan, group, users, final, shards, final=True),
            interim_error=errors(plan, group, users, interim, shards, final=False),
            sample=float(f"{group.layout.sample:.4g}") if query.draws else None,
        )
        for group, users, (labels, rank) in zip(
            plan.groups, query.users_by_group, names, strict=True
        )
    ]
    if not (plan.questions.baseline and "distinct_users" in groups[0].final_error):
        return groups
    tables, sizes = {key_of(group.labels): group for group in plan.groups}, arm_sizes(query)

    def noise(labels: dict[str, str], users: float) -> float:
        found = errors(plan, tables[key_of(labels)], users, ("distinct_users",), shards, final=True)
        return found["distinct_users"]

    return [
        replace(item, smallest_lift=smallest_lift(query, group.labels, sizes, noise))
        for item, group in zip(groups, plan.groups, strict=True)
    ]


def _notes(query: QueryConfig) -> Iterator[str]:
    if not query.group_by:
        return
    if query.group_by.steps:
        yield "each step is counted on its own, unlike the steps of a `funnel`."
    compared = [g.labels for g in query.groups if g.labels != g.labels | query.group_by.baseline]
    has_sizes = query.group_by.step_names and not query.cohort
    if compared and has_sizes and not intended_ratio(query, compared[0]):
        yield "if this is an experiment, give `group_by.split` to have its arms' sizes checked."


def _drowning(
    query: QueryConfig,
    groups: list[GroupForecast],
    shards: int,
    allowed: Callable[[QueryConfig], bool],
) -> Iterator[str]:
    """A list's tail is expected to drown, so only its largest entry is warned of."""
    for stage in ("final", "interim"):
        places = _largest(query)[:1] or range(len(groups))
        found = [(_worst(groups[place], stage), place) for place in places]
        drowned = [item for item in found if item[0][0] > DROWNED]
        if not drowned:
            continue
        (error, statistic), place = max(drowned)
        where = f" in {len(drowned)} of {len(groups)} groups" * (len(groups) > 1)
        where = ", even in the list's largest entry" if entry_places(query) else where
        options = [
            (remedy, other, shards) for remedy, other in _remedies(query, stage) if allowed(other)
        ]
        options += [("use `scale: single`", query, 1)] * (shards > 1)
        remedies = [
            f"{remedy} ({_worst(_groups(other, _plan(other, count), count)[place], stage)[0]:.0%})"
            for remedy, other, count in options
        ]
        yield (
            f"{stage} releases will drown in noise{where}: the error of {statistic} is "
            f"{error:.0%}. Count more users at once (a longer window, fewer groups), or "
            + ", or ".join(remedies or ["ask for less"])
        )


def _worst(group: GroupForecast, stage: str) -> tuple[float, str]:
    found = group.final_error if stage == "final" else group.interim_error
    return max(((error, name) for name, error in found.items()), default=(0, ""))


def _remedies(query: QueryConfig, stage: str) -> Iterator[tuple[str, QueryConfig]]:
    def changed(**update: Any) -> QueryConfig:
        return query.model_copy(update=update)

    alone = ("distinct_users",)
    if {*query.statistics, *query.interim_statistics} != {*alone}:
        yield (
            "ask for distinct_users alone",
            changed(statistics=alone, interim_statistics=alone),
        )
    if query.publish_every_ms and query.window != "all":
        rarer_ms = 4 * query.publish_every_ms
        if stage == "final":
            yield "leave out publish_every", changed(publish_every_ms=None)
        elif rarer_ms < query.window.longest_ms:
            yield "publish a quarter as often", changed(publish_every_ms=rarer_ms)
    if query.group_by and query.splits_users:
        each = query.group_by.model_copy(update={"unit": "user_in_group"})
        yield "spend an epsilon per group, with unit: user_in_group", changed(group_by=each)
    if query.epsilon and query.epsilon <= 5:
        yield f"raise epsilon to {2 * query.epsilon:g}", changed(epsilon=2 * query.epsilon)
