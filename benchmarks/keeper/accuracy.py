"""Errors with a keeper, without one, and for a curator who keeps every id."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.accuracy.frequency import FREQUENCY, Distances
from benchmarks.contests import Contests
from benchmarks.keeper import configs
from benchmarks.keeper.configs import Query, config_of, counting
from benchmarks.keeper.curator import Curator
from benchmarks.keeper.trials import scores
from benchmarks.scores import Score

Rows = Iterator[list[str]]
# For each workload: its queries and epsilon, and each figure's query, label and target.
WORKLOADS: dict[str, tuple[list[Query], float, list[tuple[str, str, str, float | None]]]] = {
    "Active users": (
        *(configs.ACTIVE, 1),
        [
            ("daily", "users", "100,000 daily users", 0.002),
            ("weekly", "users", "250,000 weekly users", 0.0012),
            ("monthly", "users", "500,000 monthly users", 0.001),
        ],
    ),
    "A weekly report": (
        *(configs.MONDAY, 1),
        [
            ("daily", "users", "100,000 daily users", 0.006),
            ("countries", "users", "a country of 40,000", 0.009),
            ("features", "users", "a feature with 50,000", 0.008),
            ("cohorts", "users", "a cohort of 5,000 to 20,000", 0.02),
            ("revenue", "total", "revenue from 25,000", 0.012),
        ],
    ),
    "A small product": (
        *(configs.SMALL, 8),
        [
            ("monthly", "users", "1,500 monthly users", 0.012),
            ("monthly", "lost", "450 lost users", None),
            ("features", "users", "a feature with 500", 0.03),
        ],
    ),
    "A small shop": (
        *(configs.SHOP, 8),
        [
            ("sales", "users", "250 buyers a week", 0.08),
            ("sales", "total", "their revenue", 0.22),
            ("checkout", "conversion", "a step's conversion", None),
        ],
    ),
}
_CONTEST_QUERIES = [
    counting("monthly", "1mo", 30_000, *FREQUENCY[1:]),
    counting("weekly", "1w", 14_000, "growth"),
    counting(
        *("cohorts", "1w", {"0": 2500, "default": 600}),
        group_by={"cohort": {"field": "first_seen", "ages": [0, 1, 2, 3, 4]}},
    ),
]


def workloads(estimates: int) -> Rows:
    yield ["Workload", "Epsilon", "Figure", "Target", "Keeper", "Coverage", "No keeper", "OpenDP"]
    for title, (queries, epsilon, figures) in WORKLOADS.items():
        masked, noisy = (config_of(queries, epsilon, keeper=has) for has in (True, False))
        curator, names = Curator(masked), {name for name, *_ in figures}
        with_one = {name: scores(masked, name, estimates) for name in names}
        # Each of its ledgers keeps one sample of the users, so it gets few windows from each.
        without = {name: scores(noisy, name, estimates // 8, windows=range(2)) for name in names}
        for name, figure, label, target in figures:
            ours, peer = with_one[name][figure], curator.error(name, figure, estimates)
            yield [
                *(title, f"{epsilon:g}", label, f"{100 * target:g}%" if target else ""),
                *(ours.text(), f"{ours.coverage:.1%}", without[name][figure].text()),
                ours.text(peer) if peer else "",
            ]


def wrong_guesses(estimates: int) -> Rows:
    """The small product with ten times the users, and one query's guess changed."""
    yield ["Guess of 10,000 weekly users", "First two weeks", "Later weeks", "Monthly users"]
    others = [counting("monthly", "1mo", 15_000, "growth"), counting("daily", "1d", 3000)]
    for label, guess in [("right", 10**4), ("100", 100), ("1,000,000", 10**6)]:
        config = config_of([counting("weekly", "1w", guess), *others], 8, keeper=True)
        found = [
            scores(config, "weekly", estimates // 4, users=[10**4], windows=windows)
            for windows in (range(2), range(2, 6))
        ]
        found.append(scores(config, "monthly", estimates // 4, windows=range(1)))
        yield [label, *(_with_coverage(item["users"]) for item in found)]


def histogram(data: Contests, runs: int) -> Rows:
    """Total variation from each month's true histogram, beside growth and cohorts at epsilon 4."""
    yield ["Method", "Histogram", "PBD or its mixture"]
    truths: dict[Any, tuple[list[int], int]] = {}
    for label, keys in {"Keeper": {"keeper": configs.KEEPER}, "No keeper": {}}.items():
        distances = Distances()
        releases = (r for _ in range(runs) for r in data.releases(4, _CONTEST_QUERIES, **keys))
        for release in (item for item in releases if item.incidence):
            if release.window not in truths:
                events = np.unique(data.users[data.rows(release)], return_counts=True)[1]
                truths[release.window] = (
                    np.bincount(events, minlength=11)[1:11].tolist(),
                    events.size,
                )
            distances.add(release, *truths[release.window])
        yield [label, *(f"{np.mean(own):.3f}" for own in (distances.histogram, distances.pbd))]

    curator, errors = Curator(config_of(_CONTEST_QUERIES, 4, keeper=True)), []
    for bars, users in list(truths.values()) * runs:
        ((_, noise),) = curator.noise("monthly", "incidence", len(bars) + 1)
        exact = np.array([*bars, users - sum(bars)])
        released = np.maximum(exact + noise, 0)
        errors.append(np.abs(released / released.sum() - exact / users).sum() / 2)
    yield ["OpenDP", f"{np.mean(errors):.3f}", ""]


def _with_coverage(score: Score) -> str:
    return f"{score.text()} ({score.coverage:.0%})"
