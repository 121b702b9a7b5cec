"""Judges the cases, and sums them up by what is asked and how it is paid for."""

import itertools
import sys
from collections.abc import Sequence
from statistics import fmean

from benchmarks.accuracy.simulation import Generator
from benchmarks.accuracy.sweep.cases import CROWDS, Case, all_cases
from benchmarks.accuracy.sweep.judging import LEAST_COVERAGE, MOST_RUNS, Tally, judge
from benchmarks.accuracy.trials import Rows


class Sweep:
    def __init__(self, cases: Sequence[Case], seed: int, most_runs: int = MOST_RUNS) -> None:
        self._cases, self._seed, self._most_runs = sorted(cases, key=_row), seed, most_runs
        self._low = 0

    def rows(self) -> Rows:
        """A figure is undecided if it was given too seldom, or the runs were limited.

        Those, and the figures that are too low, are also printed at once, to standard error.
        """
        counts = ["Cases", "Figures", "Undecided", f"Below {LEAST_COVERAGE:.0%}"]
        yield ["Part", "Pricing", *counts, "Mean coverage", "Least coverage"]
        for (part, pricing), group in itertools.groupby(self._cases, _row):
            cases = list(group)
            found = {name: tally for case in cases for name, tally in self._judged(case).items()}
            decided = {name: tally.coverage for name, tally in found.items() if tally.is_decided}
            low, coverages = sum(tally.is_low for tally in found.values()), ["", ""]
            if decided:
                worst = min(decided, key=decided.__getitem__)
                least = f"{decided[worst]:.1%} of {found[worst].runs:,} runs ({worst})"
                coverages = [f"{fmean(decided.values()):.1%}", least]
            numbers = (len(cases), len(found), len(found) - len(decided), low)
            yield [part, pricing, *map(str, numbers), *coverages]

    @property
    def complaint(self) -> str | None:
        return f"Figures below {LEAST_COVERAGE:.0%}: {self._low}" if self._low else None

    def _judged(self, case: Case) -> dict[str, Tally]:
        tallies = judge(case, self._seed, self._most_runs)
        found = {f"{name}: {case}": tally for name, tally in tallies.items()}
        for name, tally in found.items():
            self._low += tally.is_low
            if tally.is_low or not tally.is_decided:
                verdict = "too low" if tally.is_low else "undecided"
                print(f"{verdict}: {tally.coverage:.1%} of {tally.runs:,}, {name}", file=sys.stderr)
        return found


def whole_sweep(_runs: int, generator: Generator) -> Rows:
    """Every case, each with the runs that it needs."""
    sweep = Sweep(all_cases(), int(generator.integers(2**32)))
    yield from sweep.rows()
    if sweep.complaint:
        sys.exit(sweep.complaint)


def _row(case: Case) -> tuple[str, str]:
    return CROWDS[case.crowd].part, case.pricing
