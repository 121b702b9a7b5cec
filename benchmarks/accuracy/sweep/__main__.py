"""Prints the sweep's table, and fails if any interval covers too seldom."""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import sys

from benchmarks.accuracy.sweep.cases import CROWDS, PARTS, PRICINGS, all_cases
from benchmarks.accuracy.sweep.judging import MOST_RUNS
from benchmarks.accuracy.sweep.table import Sweep
from benchmarks.scores import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--crowd", nargs="+", choices=list(CROWDS))
    parser.add_argument("--pricing", nargs="+", choices=PRICINGS)
    parser.add_argument("--users", nargs="+", type=int)
    parser.add_argument("--epsilon", nargs="+", type=float)
    parser.add_argument("--expected", nargs="+", type=int)
    parser.add_argument("--runs", type=int, default=MOST_RUNS, help="the most for one case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = [
        case
        for case in all_cases()
        if CROWDS[case.crowd].part in options.only
        and all(value in (vars(options)[key] or [value]) for key, value in case._asdict().items())
    ]
    if not cases:
        parser.error("no case of the sweep has these values")
    sweep = Sweep(cases, options.seed, options.runs)
    rows = sweep.rows()
    print_table("sweep", next(rows), rows)
    sys.exit(sweep.complaint)


if __name__ == "__main__":
    main()
