"""Prints the tables of docs/accuracy.md, or with `--only` further checks of the intervals."""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse

import numpy as np

from benchmarks import contests
from benchmarks.accuracy import budget, cases, report, tables
from benchmarks.accuracy.real_events import real_events
from benchmarks.accuracy.sweep.table import whole_sweep
from benchmarks.accuracy.trials import Rows
from benchmarks.scores import print_table

PAGE = {
    "three-queries": budget.three_queries,
    "histogram": budget.with_histogram,
    "report": report.whole_report,
    "own-epsilon": tables.own_epsilon,
}
CHECKS = {
    "coverage": tables.coverage,
    "sweep": whole_sweep,
    "large-counts": tables.large_counts,
    "amounts": cases.amounts,
    "comparisons": cases.comparisons,
}


def main() -> None:
    parts = PAGE | CHECKS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(PAGE))
    parser.add_argument("--runs", type=int, default=300, help="slow rows take a part of these")
    contests.add_argument(parser)
    arguments, generator = parser.parse_args(), np.random.default_rng()
    for part in arguments.only:
        _print(part, parts[part](arguments.runs, generator))
    if arguments.contests:
        _print("real events", real_events(contests.Contests(arguments.contests), arguments.runs))


def _print(title: str, rows: Rows) -> None:
    print_table(title, next(rows), rows)


if __name__ == "__main__":
    main()
