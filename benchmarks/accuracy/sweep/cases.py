"""The sweep's cases: a config, a crowd, and whether each interval of one release held the truth."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.accuracy import shapes
from benchmarks.accuracy.simulation import Counts, Generator
from benchmarks.accuracy.sweep.placing import People, Sums, points_of, sums_of
from benchmarks.accuracy.trials import without_fit
from benchmarks.keeper.configs import KEEPER
from benchmarks.workloads import START_MS
from panstream.clock import MIN_MS
from panstream.config.calendar import slide_at
from panstream.config.model import Config
from panstream.core.names import query_of
from panstream.core.plan import Measurement
from panstream.core.samplers import Entropy
from panstream.numerics.readings import Floats
from panstream.questions.amounts import UNITS
from panstream.questions.releasing.releaser import Draft, complete
from panstream.questions.shared import counts
from panstream.release import Estimate, Release
from panstream.windows.batch import Batch
from panstream.windows.engine import Engine
from tests.support.core import batch, seeded

PRICINGS = ("own", "budget", "keeper")
_SIZES = (0, 3, 30, 300, 10_000)
# Epsilons, and guesses as multiples of the true users.
_FINE = (0.1, 1, 15, 60, 100), (0.001, 0.03, 1, 70, 1000)
_COARSE = (1, 15, 100), (0.001, 0.03, 1, 70)

_CAP = 100
_AMOUNT = {"amount": {"field": "paid", "cap": _CAP}}
_TOTAL = _AMOUNT | {"statistics": ["distinct_users", "amount"]}
_SPREAD = _AMOUNT | {"statistics": ["distinct_users", "amount", "amount_quantiles"]}
_EVENT_CAP = 20
_EVENTS = {"statistics": ["distinct_users", "event_total"], "event_cap": _EVENT_CAP}
_ORDERS = _AMOUNT | _EVENTS | {"statistics": ["distinct_users", "event_total", "amount"]}
_RATIOS = {
    "average order": ("q.amount.total", "q.event_total.total"),
    "orders for each user": ("q.event_total.total", "q"),
    "mean over mean": ("q.amount.mean", "q.event_total.mean"),
}
_WEEK = {"name": "week", "week_starts": "sunday", "statistics": ["distinct_users"]}
_GROWTH = {"statistics": ["distinct_users", "growth"]}
_FREQUENCY = ["distinct_users", "incidence", "heavy_hitters", "cropped_mean", "pbd"]
_UP_TO_EVENTS = np.cumsum(shapes.ZIPF)


class Crowd(NamedTuple):
    """What a query asks for, and how its users behave."""

    part: str
    settings: dict[str, Any]
    # Each user's amount.
    paid: Callable[[Generator, int], Floats] | None = None
    # The lost and the gained users, as shares of the first window's.
    turnover: tuple[float, float] | None = None
    # Each user's events, where that is not one.
    events: Callable[[Generator, int], Counts] | None = None
    # The two figures of each ratio, by its name.
    ratios: Mapping[str, tuple[str, str]] = {}
    # Set where the query is daily, and the same users come on each day of the query `week`.
    daily: bool = False


def _zipf(draw: Generator, users: int) -> Counts:
    return _UP_TO_EVENTS.searchsorted(draw.random(users))


CROWDS = {
    "users alone": Crowd("users", {"statistics": ["distinct_users"]}),
    "five statistics": Crowd("frequency", {"statistics": _FREQUENCY}, events=_zipf),
    "log-normal amounts": Crowd("amounts", _SPREAD, lambda draw, n: draw.lognormal(3, 1, n)),
    "three prices": Crowd("amounts", _SPREAD, lambda draw, n: draw.choice([9.99, 39, 250], n)),
    "a low cap": Crowd("amounts", _TOTAL, lambda draw, n: draw.lognormal(5, 1, n)),
    "two views each": Crowd("events", _EVENTS, events=lambda draw, n: draw.geometric(0.5, n)),
    "a long tail of views": Crowd(
        "events", _EVENTS, events=lambda draw, n: draw.zipf(1.6, n) % 10**6 + 1
    ),
    "orders": Crowd(
        "ratios",
        _ORDERS,
        lambda draw, n: draw.lognormal(3, 1, n),
        events=lambda draw, n: draw.geometric(0.4, n),
        ratios=_RATIOS,
    ),
    "a week of days": Crowd(
        "ratios",
        _EVENTS | {"window": "1d"},
        events=lambda draw, n: draw.geometric(0.2, n),
        ratios={"a week's views for each user": ("q.event_total.total", "week")},
        daily=True,
    ),
    "a third leave": Crowd("growth", _GROWTH, turnover=(1 / 3, 1 / 3)),
    "nobody leaves": Crowd("growth", _GROWTH, turnover=(0, 0)),
    # Under so long a grace, a table without a keeper counts the union of the two windows.
    "few leave, late events": Crowd("growth", _GROWTH | {"grace": "2d"}, turnover=(0.03, 0.5)),
}
PARTS = tuple(dict.fromkeys(crowd.part for crowd in CROWDS.values()))
Figures = Iterator[tuple[str, Estimate | None, float]]


class Case(NamedTuple):
    crowd: str
    pricing: str
    users: int
    epsilon: float
    expected: int

    def __str__(self) -> str:
        sizes = f"{self.users:,} users of {self.expected:,} expected"
        return f"{self.crowd}, {self.pricing}, {sizes}, epsilon {self.epsilon:g}"

    def figures(self, generator: Generator) -> Figures:
        """One run: each figure's name, its estimate if it was given, and its true value."""
        crowd = CROWDS[self.crowd]
        if crowd.turnover:
            return _growth(self, crowd.turnover, generator)
        events = crowd.events(generator, self.users) if crowd.events else np.ones(self.users, int)
        if crowd.daily:
            return _week(self, events, generator)
        paid = crowd.paid(generator, self.users) if crowd.paid else np.zeros(self.users)
        units = (paid * UNITS / _CAP + generator.random(self.users)).astype(np.int64)
        people = People(points_of(self.users, generator), events, units)
        release, *ratios = _last_releases(self, [people], generator)
        if crowd.ratios:
            return _ratios(ratios, paid.clip(0, _CAP), events.clip(0, _EVENT_CAP))
        return _amounts(release, paid.clip(0, _CAP)) if crowd.paid else _counts(release, events)


def all_cases() -> list[Case]:
    cases = []
    for name, pricing in itertools.product(CROWDS, PRICINGS):
        is_fine = pricing != "keeper" and CROWDS[name].part in {"users", "frequency"}
        for users, epsilon, guess in itertools.product(_SIZES, *(_FINE if is_fine else _COARSE)):
            cases.append(Case(name, pricing, users, epsilon, max(round(max(users, 1) * guess), 1)))
    return list(dict.fromkeys(cases))


def _config(case: Case) -> Config:
    """Without a keeper, the query has a thin arc of the budget, so it sees a sample of the users.

    With one, it has the whole budget, so that its noise goes down to less than one user.
    """
    crowd, pricing, _, epsilon, expected = case
    query = {"name": "q", "window": "1w", "grace": "1h", "expected_users": expected}
    week = [query | _WEEK] * CROWDS[crowd].daily
    query |= {"window": "1mo"} if pricing == "keeper" else {}
    query |= CROWDS[crowd].settings
    budget = {"epsilon": epsilon, "period": "12mo"}
    keys: dict[str, dict[str, Any]] = {
        "own": {"queries": [item | {"epsilon": epsilon} for item in (query, *week)]},
        "budget": {
            "budget": budget,
            "queries": [query, *week, query | {"name": "other", "weight": 100}],
        },
        "keeper": {"budget": budget, "keeper": KEEPER, "queries": [query, *week]},
    }
    ratios = [{"name": name, "of": of, "to": to} for name, (of, to) in CROWDS[crowd].ratios.items()]
    return Config.model_validate({"events": {"user": "u"}, "ratios": ratios} | keys[pricing])


@lru_cache(1)
def planned(case: Case) -> tuple[Config, list[Measurement]]:
    """The real measurements of the first window, or for growth of two and the table between."""
    config, crowd = _config(case), CROWDS[case.crowd]
    windows = 7 if crowd.daily else 2 if crowd.turnover else 1
    found = real_measurements(config, [batch([0], paid=["1"]) for _ in range(windows)], seeded(0))
    return config, list(map(without_fit, found))


def real_measurements(config: Config, windows: list[Batch], entropy: Entropy) -> list[Measurement]:
    """Gives each batch to the next window of the first query, as a daemon would."""
    query = config.queries[0]
    engine, found = Engine(config.queries, budget=config.budget, entropy=entropy), []
    engine.expect_files(MIN_MS, lambda table, _: query_of(table.name) != "other")
    for turn, events in enumerate([*windows, None]):
        start_ms = slide_at(query, START_MS, turn).start_ms
        if events is not None:
            events.times_ms.fill(start_ms)
            engine.add(events, start_ms)
        found += engine.release_due(start_ms + query.grace_ms)
        engine.opener.unerased.clear()
    return [item for item in found if item.plan.start_ms >= slide_at(query, START_MS).start_ms]


def _last_releases(case: Case, tables: list[People], generator: Generator) -> list[Release]:
    """That of the last table, and then those of its ratios."""
    (config, measurements), past, releases = planned(case), counts.Counts(), []
    for place, (item, people) in enumerate(zip(measurements, tables, strict=True)):
        draft = _draft(case, place, sums_of(item.plan, people, generator))
        releases = complete([draft], config, past)
    return releases


@lru_cache(1024)
def _draft(case: Case, place: int, sums: Sums) -> Draft:
    """The estimators are the slow part, and with little noise the same sums come up often."""
    return Draft.of(replace(planned(case)[1][place], sums=sums))


def _counts(release: Release, events: Counts) -> Figures:
    yield "users", release.distinct_users, events.size
    if release.incidence and release.heavy_hitters:
        yield "users with 1 event", release.incidence[0], int(np.sum(events == 1))
        yield "users with 3 or more", release.heavy_hitters[2], int(np.sum(events >= 3))
    if (mean := release.cropped_mean) and events.size:
        yield "cropped mean", mean, round(float(np.minimum(events, mean.crop).mean()), 4)
    if totals := release.event_total:
        capped = np.minimum(events, totals.cap)
        yield "event total", totals.total, int(capped.sum())
        if events.size:
            yield "events for each user", totals.mean, float(capped.mean())


def _ratios(releases: list[Release], totals: Floats, orders: Counts) -> Figures:
    if orders.size:
        for release in releases:
            is_count = release.query == "orders for each user"
            truth = orders.mean() if is_count else totals.sum() / orders.sum()
            yield release.query, release.ratio, float(truth)


def _amounts(release: Release, totals: Floats) -> Figures:
    assert release.amount
    yield "total", release.amount.total, float(totals.sum())
    yield "at the cap", release.amount.at_cap, int(np.sum(totals == _CAP))
    if totals.size:
        yield "mean", release.amount.mean, float(totals.mean())
        for item in release.amount.quantiles or ():
            yield f"quantile {item.q}", item, np.quantile(totals, item.q, method="inverted_cdf")


def _week(case: Case, events: Counts, generator: Generator) -> Figures:
    """Each user has the same events every day, so the days' errors are as alike as they can be."""
    people = People(points_of(case.users, generator), events, 0 * events)
    _, release = _last_releases(case, [people] * 8, generator)
    if case.users:
        yield release.query, release.ratio, 7 * float(events.clip(0, _EVENT_CAP).mean())


def _growth(case: Case, turnover: tuple[float, float], generator: Generator) -> Figures:
    users = case.users
    lost, gained = (round(share * users) for share in turnover)
    points, ids = points_of(users + gained, generator), np.arange(users + gained)
    first, second = (ids < users).astype(np.int64), (ids >= lost).astype(np.int64)
    before = People(points[:users], first[:users], 0 * first[:users])
    now = People(points[lost:], second[lost:], 0 * second[lost:])
    (release,) = _last_releases(case, [before, People(points, first, second), now], generator)
    if growth := release.growth:
        yield "gained", growth.gained, gained
        yield "retained", growth.retained, users - lost
        yield "lost", growth.lost, lost
        if users:
            yield "retention", growth.retention, 1 - lost / users
