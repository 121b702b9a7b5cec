"""Daily, weekly and monthly users on one yearly budget, beside two other ways to spend it."""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import opendp.prelude as dp

from benchmarks import contests
from benchmarks.scores import HEADINGS, Score, print_table
from panstream.config.budget import most_epsilons
from panstream.config.calendar import slide_at
from panstream.config.model import Config
from panstream.core.window import UserWindow
from panstream.planning.budget.outlook import Outlook
from panstream.questions.record import make_release
from panstream.windows.engine import Engine

SIZES = {"daily": ("1d", 100_000), "weekly": ("1w", 250_000), "monthly": ("1mo", 500_000)}
# The yearly epsilon, how many times fewer users there are, the grace, and the three targets.
CASES = [
    (4, 1, "1h", (0.010, 0.008, 0.007)),
    (1, 1, "1h", (0.037, 0.027, 0.023)),
    (4, 20, "1h", (0.062, 0.044, 0.036)),
    (4, 1, "0s", None),
]
_START_MS = 1_772_323_200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    contests.add_argument(parser)
    arguments = parser.parse_args()
    dp.enable_features("contrib")
    headings = ["Epsilon", "Users", "Grace", "Query", "Target", *HEADINGS[:3], "`plan` says"]
    headings += ["An epsilon for each query", "OpenDP on exact counts"]
    print_table("Made-up traffic", headings, _made_up(arguments.runs))
    if arguments.contests:
        found = _contests(contests.Contests(arguments.contests), max(arguments.runs // 25, 1))
        rows = ([name, *score.cells()] for name, score in found.items())
        print_table("A year of contests", ["Figure", *HEADINGS], rows)


def _config(epsilon: float, fewer: int, grace: str, own: dict[str, float] | None = None) -> Config:
    queries = [
        {"name": name, "window": window, "grace": grace, "expected_users": users // fewer}
        | {"statistics": ["distinct_users"]}
        | ({"epsilon": own[name]} if own else {})
        for name, (window, users) in SIZES.items()
    ]
    budget = {"epsilon": epsilon, "period": "12mo"}
    return Config.model_validate({"events": {"user": "id"}, "budget": budget, "queries": queries})


def _made_up(runs: int) -> Iterator[list[str]]:
    for epsilon, fewer, grace, targets in CASES:
        config = _config(epsilon, fewer, grace)
        assert config.budget
        windows = {q.name: most_epsilons(q, config.budget.period_ms) for q in config.queries}
        # The least epsilon that a query may have is 0.001, which a third of 1 does not give a day.
        own = {name: max(round(0.3 * epsilon / count, 6), 0.001) for name, count in windows.items()}
        ours, priced = (
            _scores(config, runs),
            _scores(_config(epsilon, fewer, grace, own), runs // 5),
        )
        exact, outlook = _opendp(config, windows, runs), Outlook(config, 1, _START_MS)
        for place, query in enumerate(config.queries):
            score = ours[query.name]
            yield [
                *(f"{epsilon}", f"{query.users_by_group[0]:,}", grace, query.name),
                score.text(targets[place]) if targets else "",
                *score.cells()[:3],
                score.text(outlook.forecast(query).typical_error["distinct_users"]),
                priced[query.name].text(),
                score.text(exact[query.name]),
            ]


def _scores(config: Config, runs: int) -> dict[str, Score]:
    """Each run is a new ledger's first window of each query, with the real cells and noise."""
    found: dict[str, Score] = defaultdict(Score)
    for _ in range(runs):
        engine = Engine(config.queries, budget=config.budget)
        for query in config.queries:
            users = np.arange(query.users_by_group[0], dtype=np.uint64)
            window = engine.open(query, slide_at(query, _START_MS))
            assert isinstance(window, UserWindow)
            window.add_users(0, users, users)
        for release in map(make_release, engine.close_all()):
            assert release.distinct_users
            truth = engine.queries[release.query].users_by_group[0]
            found[release.query].add(release.distinct_users, truth)
    return found


def _opendp(config: Config, windows: dict[str, int], runs: int) -> dict[str, float]:
    """Gaussian noise on exact counts, which need every id. Rho is split for the least error."""
    assert config.budget
    budget, sizes = config.budget, {q.name: q.users_by_group[0] for q in config.queries}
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


def _contests(data: contests.Contests, runs: int) -> dict[str, Score]:
    users = [
        {"name": name, "window": window, "expected_users": size, "statistics": ["distinct_users"]}
        for name, window, size in (("Weekly", "1w", 14_000), ("Monthly", "1mo", 30_000))
    ]
    shape = users[1] | {"statistics": ["distinct_users", "incidence", "pbd"], "max_count": 7}
    found: dict[str, Score] = defaultdict(Score)
    distances = []
    for _ in range(runs):
        for release in data.releases(4, users):
            assert release.distinct_users
            truth = np.unique(data.users[data.rows(release)]).size
            found[f"{release.query} users, epsilon 4"].add(release.distinct_users, truth)
        for release in data.releases(8, [shape]):
            counts = np.unique(data.users[data.rows(release)], return_counts=True)[1]
            for item in (release.incidence or [])[:4]:
                label = f"Monthly users with {item.k} contest{'s' * (item.k > 1)}, epsilon 8"
                found[label].add(item, int(np.sum(counts == item.k)))
            if pbd := release.pbd:
                pmf = {mass.k: mass.p for mass in (pbd.mixture or pbd).pmf}
                shares = np.bincount(counts, minlength=max(pmf) + 1) / counts.size
                distances.append(sum(abs(pmf.get(k, 0) - p) for k, p in enumerate(shares)) / 2)
    print(
        f"\nThe PBD, or its mixture, is {np.mean(distances):.3f} from the truth in total variation."
    )
    return found


if __name__ == "__main__":
    main()
