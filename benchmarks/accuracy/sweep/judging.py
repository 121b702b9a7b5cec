"""Runs a case for as long as it takes to tell too little coverage from bad luck.

A figure *passes* once its hits and misses so far are `_ODDS` times likelier under a coverage of 95%
than under one of 91%. By Ville's inequality, a figure whose coverage is 91% or less does that with
a chance of at most 1 in `_ODDS`, however often it is looked at. A figure that has not passed gets
`MOST_RUNS`, after which a true 95% shows as under 92% with a chance below 1 in 10 million.
"""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from benchmarks.accuracy.sweep.cases import Case

LEAST_COVERAGE, MOST_RUNS = 0.92, 2000
_FEWEST_RUNS = 70
_PROMISED, _TOO_LOW, _ODDS = 0.95, 0.91, 20
# The odds the other way, at which a figure is so plainly low that more runs would be wasted.
_ODDS_OF_A_FAILURE = 1e7


@dataclass
class Tally:
    """One figure's intervals in one case."""

    runs: int = 0
    misses: int = 0
    has_passed: bool = False

    def add(self, *, held: bool) -> None:
        self.runs += 1
        self.misses += not held
        self.has_passed |= self._evidence >= math.log(_ODDS)

    @property
    def coverage(self) -> float:
        return 1 - self.misses / self.runs

    @property
    def is_low(self) -> bool:
        return self.coverage < LEAST_COVERAGE

    @property
    def is_settled(self) -> bool:
        """One that passed and has since come to look low is open again."""
        if self.is_low:
            return self._evidence <= -math.log(_ODDS_OF_A_FAILURE)
        return self.has_passed

    @property
    def _evidence(self) -> float:
        """The logarithm of the odds for the promised coverage."""
        for_hits = (self.runs - self.misses) * math.log(_PROMISED / _TOO_LOW)
        return for_hits + self.misses * math.log((1 - _PROMISED) / (1 - _TOO_LOW))


def judge(case: Case, seed: int, most_runs: int = MOST_RUNS) -> dict[str, Tally]:
    """Each figure's tally. A case has its own random numbers, so it can be repeated alone."""
    generator = np.random.default_rng([seed, zlib.crc32(str(case).encode())])
    tallies: dict[str, Tally] = {}
    for run in range(1, most_runs + 1):
        for name, estimate, truth in case.figures(generator):
            if estimate:
                held = estimate.low - 1e-9 <= truth <= estimate.high + 1e-9
                tallies.setdefault(name, Tally()).add(held=held)
        if run >= _FEWEST_RUNS and all(_is_done(item, run) for item in tallies.values()):
            break
    return tallies


def _is_done(tally: Tally, runs: int) -> bool:
    """A figure that is nearly always withheld needs no more runs while it has not missed."""
    return tally.is_settled or (not tally.misses and 10 * tally.runs < runs)
