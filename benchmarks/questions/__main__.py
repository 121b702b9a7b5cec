"""Prints the tables of docs/questions/accuracy.md."""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks import contests
from benchmarks.questions import cases, report
from benchmarks.scores import HEADINGS, Score, print_table

TARGETS = {
    ("daily", "distinct_users"): 0.029,
    ("weekly", "distinct_users"): 0.022,
    ("monthly", "distinct_users"): 0.018,
    ("countries", "distinct_users"): 0.054,
    ("features", "distinct_users"): 0.068,
    ("onboarding", "distinct_users"): 0.047,
    ("weekly", "growth.retention"): 0.025,
    ("cohorts", "retention"): 0.035,
    ("revenue", "amount.total"): 0.1,
}


def main() -> None:
    parts = ["report", "amounts", "comparisons"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=200)
    contests.add_argument(parser)
    arguments, generator = parser.parse_args(), np.random.default_rng()
    if "report" in arguments.only:
        print_table(
            "The whole report at epsilon 8 a year",
            ["Query", "Figure", "Target", *HEADINGS],
            (
                [*key, score.text(TARGETS[key]) if key in TARGETS else "", *score.cells()]
                for key, score in sorted(report.scores(arguments.runs, generator).items())
            ),
        )
    if "amounts" in arguments.only:
        rows = (
            [name, figure, *s.cells()]
            for name, figure, s in cases.amounts(arguments.runs, generator)
        )
        print_table("Amounts of 25,000 buyers at epsilon 4", ["Amounts", "Figure", *HEADINGS], rows)
    if "comparisons" in arguments.only:
        rows = (
            [name, f"{1 - score.coverage:.1%}", f"{len(score.held):,}"]
            for name, score in cases.comparisons(5 * arguments.runs, generator)
        )
        print_table("Two equal arms", ["Compared", "Claims a difference", "Runs"], rows)
    if arguments.contests:
        found = _contests(contests.Contests(arguments.contests), max(arguments.runs // 20, 1))
        rows = ([name, *score.cells()] for name, score in found.items())
        print_table("A year of contests at epsilon 8", ["Figure", *HEADINGS], rows)


def _contests(data: contests.Contests, runs: int) -> dict[str, Score]:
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


if __name__ == "__main__":
    main()
