"""Errors and coverage over a year of real events: the results of LeetCode's contests."""

from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks import contests
from benchmarks.accuracy.trials import Rows
from benchmarks.scores import HEADINGS, Score


def real_events(data: contests.Contests, runs: int) -> Rows:
    yield ["Figure", *HEADINGS]
    for name, score in _scores(data, max(runs // 50, 1)).items():
        yield [name, *score.cells()]


def _scores(data: contests.Contests, runs: int) -> dict[str, Score]:
    weekly = {"window": "1w", "statistics": ["distinct_users"]}
    queries: list[dict[str, Any]] = [
        weekly
        | {"name": "weekly", "expected_users": 14_000, "statistics": ["distinct_users", "growth"]},
        weekly
        | {
            "name": "cohorts",
            "expected_users": {"0": 2500, "default": 600},
            "group_by": {"cohort": {"field": "first_seen", "ages": [0, 1, 4]}},
        },
        {
            "name": "score",
            "window": "1mo",
            "expected_users": 30_000,
            "amount": {"field": "score", "cap": 60},
            "statistics": ["amount"],
        },
    ]
    found: dict[str, Score] = defaultdict(Score)
    for name in ("Weekly retention", "A cohort's retention"):
        found[name].relative = False
    for release in (item for _ in range(runs) for item in data.releases(8, queries)):
        rows = data.rows(release)
        if growth := release.growth:
            now, before = (np.unique(data.users[data.rows(release, back)]) for back in (0, 1))
            retained = np.intersect1d(now, before).size
            assert release.distinct_users
            found["Weekly users"].add(release.distinct_users, now.size)
            found["Weekly retention"].add(growth.retention, retained / before.size)
            found["Gained users"].add(growth.gained, now.size - retained)
            found["Lost users"].add(growth.lost, before.size - retained)
        if release.retention and (age := int(release.group["age"])):
            first_ms, end_ms = data.span(release, age)
            cohort = (data.first_seen_ms >= first_ms) & (data.first_seen_ms < end_ms)
            active, size = (
                np.unique(data.users[at & cohort]).size for at in (rows, data.rows(release, age))
            )
            found["A cohort's retention"].add(release.retention, active / size)
        if release.amount and release.amount.total:
            total = np.bincount(data.users[rows], data.scores[rows]).clip(0, 60).sum()
            found["A month's total score"].add(release.amount.total, total)
    return found
