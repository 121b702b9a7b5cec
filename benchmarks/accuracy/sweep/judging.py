"""Runs a case for as long as it takes to tell too little coverage from bad luck.

The *odds* of a figure say how much likelier its hits and misses are under a coverage of 95% than
under one of 91%. By Ville's inequality, they reach n to 1 for the wrong side with a chance of at
most 1 in n, however often they are looked at.
"""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from benchmarks.accuracy.sweep.cases import Case

LEAST_COVERAGE = 0.92
_PROMISED, _TOO_LOW = 0.95, 0.91
_ODDS_TO_PASS, _ODDS_TO_FAIL = 20, 1e6
# Any figure that is under the least coverage after so many runs has the odds to fail.
MOST_RUNS = 2000
# A figure that never misses needs as many. It gives those that are seldom given time to show up.
_FEWEST_RUNS = 70


@dataclass
class Tally:
    """One figure's intervals in one case."""

    runs: int = 0
    misses: int = 0
    _had_the_odds: bool = False

    def add(self, *, held: bool) -> None:
        self.runs += 1
        self.misses += not held
        self._had_the_odds |= self._log_odds >= math.log(_ODDS_TO_PASS)

    @property
    def coverage(self) -> float:
        return 1 - self.misses / self.runs

    @property
    def is_low(self) -> bool:
        return self.coverage < LEAST_COVERAGE and self._log_odds <= -math.log(_ODDS_TO_FAIL)

    @property
    def is_decided(self) -> bool:
        """One that had the odds to pass and has since come to look low is open again."""
        if self.coverage < LEAST_COVERAGE:
            return self.is_low
        return self._had_the_odds or self.runs >= MOST_RUNS

    @property
    def _log_odds(self) -> float:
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
        if run >= _FEWEST_RUNS and all(_is_over(item, run, most_runs) for item in tallies.values()):
            break
    return tallies


def _is_over(tally: Tally, runs: int, most_runs: int) -> bool:
    """A figure that never missed stays undecided if all the runs would give it too seldom."""
    is_rare = not tally.misses and (tally.runs + 3) / runs * most_runs < 2 * _FEWEST_RUNS
    return tally.is_decided or is_rare
