"""Judges the cases, and sums them up by what is asked and how it is paid for."""

import itertools
import sys
from collections.abc import Sequence

from benchmarks.accuracy.simulation import Generator
from benchmarks.accuracy.sweep.cases import CROWDS, Case, all_cases
from benchmarks.accuracy.sweep.judging import LEAST_COVERAGE, MOST_RUNS, Tally, judge
from benchmarks.accuracy.trials import Rows


class Sweep:
    def __init__(self, cases: Sequence[Case], seed: int, most_runs: int = MOST_RUNS) -> None:
        self._cases, self._seed, self._most_runs = sorted(cases, key=_row), seed, most_runs
        self._low = 0

    def rows(self) -> Rows:
        """A figure that is too low is also printed at once, to standard error."""
        below = f"Below {LEAST_COVERAGE:.0%}"
        yield ["Part", "Pricing", "Cases", "Figures", below, "Least", "Overall", "The least is"]
        for (part, pricing), group in itertools.groupby(self._cases, _row):
            cases = list(group)
            found = {name: tally for case in cases for name, tally in self._judged(case).items()}
            worst = min(found, key=lambda name: found[name].coverage, default=None)
            if worst:
                low = sum(tally.is_low for tally in found.values())
                mean = sum(tally.coverage for tally in found.values()) / len(found)
                yield [
                    *(part, pricing, str(len(cases)), str(len(found)), str(low)),
                    *(f"{found[worst].coverage:.1%}", f"{mean:.1%}", worst),
                ]

    @property
    def complaint(self) -> str | None:
        return f"{self._low} figures are below {LEAST_COVERAGE:.0%}" if self._low else None

    def _judged(self, case: Case) -> dict[str, Tally]:
        tallies = judge(case, self._seed, self._most_runs)
        found = {f"{name}: {case}": tally for name, tally in tallies.items()}
        for name, tally in found.items():
            if tally.is_low:
                self._low += 1
                print(f"{tally.coverage:.1%} of {tally.runs:,} runs, {name}", file=sys.stderr)
        return found


def whole_sweep(_runs: int, generator: Generator) -> Rows:
    """Every case, each with the runs that it needs."""
    sweep = Sweep(all_cases(), int(generator.integers(2**32)))
    yield from sweep.rows()
    if sweep.complaint:
        sys.exit(sweep.complaint)


def _row(case: Case) -> tuple[str, str]:
    return CROWDS[case.crowd].part, case.pricing
