"""A lower confidence bound on privacy loss, from what an observer saw of two neighbouring streams.

If a mechanism is epsilon-private, no event is more than e^epsilon times as likely under one stream
as under the other. A pilot sample picks the most telling event, and fresh runs bound its two
probabilities. A poor pick makes the bound loose; it cannot make it wrong.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, rel_entr

# One row per run, one column per observed feature, each a small whole number.
Sample = NDArray[np.int64]

_PILOT_SHARE = 0.25
_CLEAR_ERRORS = 3.5
_THRESHOLDS = np.linspace(0, 1, 101)


def loss_at_least(one: Sample, other: Sample, error_rate: float) -> float:
    """A lower bound, which is above the true loss with probability at most `error_rate`."""
    # Two directions, and in each a lower and an upper bound.
    return max(0.0, _directed(one, other, error_rate / 4), _directed(other, one, error_rate / 4))


def rho_at_least(hits: int, misses: int, runs: int, error_rate: float) -> float:
    """A lower bound on rho, from how often one event came about under each stream.

    Under rho-zCDP, the relative entropy of any two such coins is at most rho.
    """
    if hits == 0 or misses == runs:
        return 0
    likely, unlikely = _rates(hits, misses, runs, error_rate / 2)
    entropy = rel_entr(likely, unlikely) + rel_entr(1 - likely, 1 - unlikely)
    return float(entropy) if likely > unlikely else 0


def rate_at_least(hits: int, runs: int, error_rate: float) -> float:
    """A lower bound on the probability of an event, as Clopper and Pearson give it."""
    return float(betaincinv(hits, runs - hits + 1, error_rate)) if hits else 0


def _directed(likely: Sample, unlikely: Sample, error_rate: float) -> float:
    pilot = int(len(likely) * _PILOT_SHARE)
    weights = _weights(likely[:pilot], unlikely[:pilot], int(max(likely.max(), unlikely.max())) + 1)
    high, low = (weights[np.arange(len(weights)), rows].sum(axis=1) for rows in (likely, unlikely))

    def bound(threshold: float, rows: slice) -> float:
        hits, misses = (int(np.sum(scores[rows] >= threshold)) for scores in (high, low))
        if hits == 0 or misses == (runs := len(high[rows])):
            return -math.inf
        at_least, at_most = _rates(hits, misses, runs, error_rate)
        return math.log(at_least / at_most)

    candidates = np.quantile(high[:pilot], _THRESHOLDS, method="lower")
    best = max(candidates, key=lambda threshold: bound(threshold, slice(pilot)))
    return bound(best, slice(pilot, None))


def _weights(likely: Sample, unlikely: Sample, values: int) -> NDArray[np.float64]:
    """Naive Bayes log-likelihood ratios, left at 0 for a value that does not clearly differ."""
    ours, theirs = (
        np.array([np.bincount(column, minlength=values) for column in sample.T]) + 1.0
        for sample in (likely, unlikely)
    )
    clear = np.abs(ours - theirs) > _CLEAR_ERRORS * np.sqrt(ours + theirs)
    return np.where(clear, np.log(ours / theirs), 0.0)


def _rates(hits: int, misses: int, runs: int, error_rate: float) -> tuple[float, float]:
    """Clopper and Pearson's exact bounds: the first rate from below, the second from above."""
    at_most = betaincinv(misses + 1, runs - misses, 1 - error_rate)
    return rate_at_least(hits, runs, error_rate), float(at_most)
