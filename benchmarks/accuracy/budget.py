"""Daily, weekly and monthly users on one yearly budget, beside a curator who keeps every id."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import opendp.prelude as dp

from benchmarks.accuracy import report, shapes
from benchmarks.accuracy.frequency import FREQUENCY, Distances
from benchmarks.accuracy.simulation import Counts, Generator
from benchmarks.accuracy.trials import SIZES, Rows
from benchmarks.scores import Score
from panstream.config.budget import most_epsilons
from panstream.config.calendar import slide_at
from panstream.config.model import Config
from panstream.core.window import UserWindow
from panstream.planning.budget.outlook import Outlook
from panstream.questions.releasing.record import make_release
from panstream.release import Release
from panstream.windows.engine import Engine

# Each query's window, and its users as a share of the month's.
QUERIES = {"daily": ("1d", 0.2), "weekly": ("1w", 0.5), "monthly": ("1mo", 1)}
EPSILONS = (1, 4, 8)
_START_MS = 1_772_323_200_000


def three_queries(runs: int, generator: Generator) -> Rows:
    dp.enable_features("contrib")
    yield ["Epsilon", "Monthly users", *QUERIES, "Coverage", "`plan` says", "OpenDP"]
    for epsilon, users in itertools.product(EPSILONS, SIZES):
        config, scores = _config(epsilon, users), defaultdict[str, Score](Score)
        for release, truth in _releases(config, np.ones(users, np.int64), runs):
            assert release.distinct_users
            scores[release.query].add(release.distinct_users, truth)
        said = Outlook(config, 1, _START_MS).forecast(config.queries[0]).typical_error
        yield [
            *(f"{epsilon}", f"{users:,}", *(scores[name].text() for name in QUERIES)),
            f"{np.mean([score.coverage for score in scores.values()]):.0%}",
            Score().text(said["distinct_users"]),
            Score().text(_opendp(config, runs)["daily"]),
        ]


def with_histogram(runs: int, generator: Generator) -> Rows:
    """The same at epsilon 4, where the monthly query also asks how often users came."""
    yield ["Events per user", "Monthly users", *QUERIES, "Histogram", "PBD", "`inconclusive`"]
    habits = {"an app's visits": report.visits(generator)}
    habits["a true PBD"] = shapes.coins(shapes.SIX_COINS)
    for (label, shape), users in itertools.product(habits.items(), SIZES):
        counts = generator.choice(shape.size, users, p=shape)
        scores, distances = defaultdict[str, Score](Score), Distances()
        for release, truth in _releases(_config(4, users, FREQUENCY), counts, max(runs // 3, 1)):
            assert release.distinct_users
            scores[release.query].add(release.distinct_users, truth)
            if release.incidence:
                distances.add(release, np.bincount(counts, minlength=11)[1:11].tolist(), users)
        yield [label, f"{users:,}", *(scores[name].text() for name in QUERIES), *distances.cells()]


def _config(epsilon: float, users: int, monthly: tuple[str, ...] = ("distinct_users",)) -> Config:
    queries = [
        {"name": name, "window": window, "expected_users": round(users * share)}
        | {"statistics": monthly if name == "monthly" else ["distinct_users"]}
        for name, (window, share) in QUERIES.items()
    ]
    budget = {"epsilon": epsilon, "period": "12mo"}
    return Config.model_validate({"events": {"user": "id"}, "budget": budget, "queries": queries})


def _releases(config: Config, monthly_events: Counts, runs: int) -> Iterator[tuple[Release, int]]:
    """Each run is a new ledger's first window of each query, with the real cells and noise."""
    sizes = {query.name: query.users_by_group[0] for query in config.queries}
    events = {name: np.arange(size, dtype=np.uint64) for name, size in sizes.items()}
    events["monthly"] = np.repeat(events["monthly"], monthly_events)
    for _ in range(runs):
        engine = Engine(config.queries, budget=config.budget)
        for query in config.queries:
            users = events[query.name]
            window = engine.open(query, slide_at(query, _START_MS))
            assert isinstance(window, UserWindow)
            window.add_users(0, users, users)
        for release in map(make_release, engine.close_all()):
            yield release, sizes[release.query]


def _opendp(config: Config, runs: int) -> dict[str, float]:
    """Gaussian noise on exact counts, which need every id. Rho is split for the least error."""
    assert config.budget
    budget, sizes = config.budget, {q.name: q.users_by_group[0] for q in config.queries}
    windows = {q.name: most_epsilons(q, budget.period_ms) for q in config.queries}
    shares = {name: windows[name] ** 0.5 / size for name, size in sizes.items()}

    def gaussian(rho: float) -> Any:
        return dp.m.make_gaussian(
            dp.atom_domain(T=int), dp.absolute_distance(T=int), (2 * rho) ** -0.5
        )

    def fits(rho: float) -> bool:
        curve = dp.c.make_zCDP_to_approxDP(gaussian(rho)).map(1)
        return bool(curve.epsilon(budget.delta) <= budget.epsilon)

    total = dp.binary_search(fits, bounds=(1e-6, 10.0))
    errors = {}
    for name, size in sizes.items():
        mechanism = gaussian(total * shares[name] / sum(shares.values()) / windows[name])
        errors[name] = float(np.std([mechanism(size) for _ in range(runs)])) / size
    return errors
