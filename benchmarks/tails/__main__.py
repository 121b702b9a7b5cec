"""Prints how well the tail and the PBD hold on real logs, and fails if a coverage is too low."""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy.simulation import Run
from benchmarks.accuracy.trials import without_pbd
from benchmarks.contests import Log
from benchmarks.scores import print_table
from benchmarks.tails.trials import Counts, Fits, Tails, alone, beside_others, measurements
from panstream.config.model import Config
from panstream.questions.releasing.record import make_release
from tests.support.core import seeded

_LEAST_COVERAGE = 0.92
# The worst of 20 figures often looks low by chance, so it gets up to this many times the runs.
_MOST_ROUNDS = 5
_SETTINGS: dict[str, Callable[[int], Config]] = {
    "budget": partial(beside_others, keeper=False),
    "budget, keeper": partial(beside_others, keeper=True),
    "epsilon 4": partial(alone, epsilon=4),
}
_HEADINGS = [
    *("Log", "Privacy", "Runs", "Worst count", "Width of counts", "Invented users", "PBDs"),
    *("True distance", "Coverage", "Width", "`fits`", "`inconclusive`", "Wrong verdicts"),
    "Mixture's coverage",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    text = "a CSV file with the columns user_id and timestamp; it may be gzipped"
    parser.add_argument("logs", type=Path, nargs="+", metavar="FILE", help=text)
    parser.add_argument("--runs", type=int, default=240, help="of each row, to begin with")
    parser.add_argument("--fits", type=int, default=60, help="how many of those fit a PBD")
    parser.add_argument("--seed", type=int, default=0)
    options, low = parser.parse_args(), list[str]()
    print_table("The tail and the PBD", _HEADINGS, _rows(options, low))
    if low:
        sys.exit(f"under {_LEAST_COVERAGE:.0%}: {'; '.join(low)}")


def _rows(options: argparse.Namespace, low: list[str]) -> Iterator[list[str]]:
    for path in options.logs:
        log = Log(path)
        for span, privacy in itertools.product(("by month", "whole"), _SETTINGS):
            windows, name = log.events_per_user(by_month=span != "whole"), path.name.split(".")[0]
            config = _SETTINGS[privacy](int(np.median([counts.size for counts in windows])))
            tails, fits = _scores(config, windows, options)
            if min(tails.worst, fits.worst) < _LEAST_COVERAGE:
                low.append(f"{name}, {span}, {privacy}")
            yield [f"{name}, {span}", privacy, *_cells(tails, fits)]


def _scores(
    config: Config, windows: list[Counts], options: argparse.Namespace
) -> tuple[Tails, Fits]:
    tails, fits = Tails(), Fits()
    runs = measurements(config, windows, seeded(options.seed))
    for _ in range(_MOST_ROUNDS):
        fitted = options.fits if not fits.held or fits.worst < _LEAST_COVERAGE else 0
        for measurement, counts in itertools.islice(runs, fitted):
            release = make_release(measurement)
            tails.add(release, counts)
            fits.add(release, counts)
        for measurement, counts in itertools.islice(runs, max(options.runs - fitted, 0)):
            tails.add(*without_pbd(Run(measurement, counts)))
        if min(tails.worst, fits.worst) >= _LEAST_COVERAGE:
            break
    return tails, fits


def _cells(tails: Tails, fits: Fits) -> list[str]:
    invented = f"{sum(tails.invented)} of {len(tails.invented)}" if tails.invented else ""
    return [
        *(f"{tails.runs}", f"{tails.worst:.1%}", f"{np.median(tails.widths):.1%}", invented),
        *(f"{len(fits.held)}", f"{np.median(fits.truths):.2f}", f"{fits.coverage:.1%}"),
        *(f"{np.median(fits.widths):.3f}", f"{fits.fitting}", f"{fits.inconclusive}"),
        f"{fits.wrong_fits} and {fits.wrong_misfits}",
        f"{fits.mixture_coverage:.1%}",
    ]


if __name__ == "__main__":
    main()
