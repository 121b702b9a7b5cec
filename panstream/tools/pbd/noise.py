"""All that the learner ever reads of the samples: two noisy quantiles and one noisy histogram.

Neighbours are lists of the same length that differ in one sample. The length, `trials` and
`epsilon` are public, and they alone decide how the budget is split.

1. Each quantile is drawn by the exponential mechanism, and costs `each`.
2. The bins follow from those two draws and from public values.
3. Changing a sample takes 1 from one bin and adds 1 to another, so two-sided geometric noise for
   sensitivity 2 costs the rest of the budget.

By composition the whole is epsilon-private, whatever the samples are: they need not come from a
PBD, nor lie between 0 and `trials`. Floats only choose public parameters; every draw is exact.
"""

import bisect
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from panstream.core.epsilon import HEAVY, NANOS, light_weight
from panstream.core.prices import NoisySums, add_noise
from panstream.core.samplers import Entropy, uniform_below

Counts = NDArray[np.int64]

_SENSITIVITY = 2
_FEWEST_BINS, _MOST_BINS = 16, 200
_TRIMMED, _MOST_TRIMMED = 0.05, 0.3
# A quantile gets one of this many parts of the budget, at most.
_QUANTILE_PARTS = 5
# A quantile lands beyond every sample about once in e to this power.
_SAFETY = 7
_REACH_DEVIATIONS = 4.5
_HEAVIEST = 2**96


@dataclass(frozen=True)
class NoisyHistogram:
    """Noisy counts in the bins from edges[i] up to edges[i + 1], and then of all outside them."""

    edges: Counts
    sums: NoisySums
    samples: int


def noisy_histogram(samples: Counts, trials: int, nanos: int, entropy: Entropy) -> NoisyHistogram:
    size = samples.size
    bins = min(max(math.isqrt(size * nanos // NANOS), _FEWEST_BINS), _MOST_BINS)
    low, high = 0, trials
    if trials >= bins:
        each, rank = _trimming(size, trials, nanos)
        counts = np.bincount(np.clip(samples, 0, trials), minlength=trials + 1)
        ends = [noisy_quantile(counts, at, each, entropy) for at in (rank, size - rank)]
        low, high = _widened(min(ends), max(ends), rank / size, trials)
        nanos -= 2 * each
    inner = np.arange(low, high + 1, math.ceil((high + 1 - low) / bins))
    edges = np.unique([0, *inner, high + 1, trials + 1])
    # Below the first edge is -1, which wraps around to join what is above the last.
    places = (np.searchsorted(edges, samples, side="right") - 1) % edges.size
    exact = np.bincount(places, minlength=edges.size)
    return NoisyHistogram(edges, add_noise(exact, _SENSITIVITY, nanos, entropy), size)


def noisy_quantile(counts: Counts, rank: int, nanos: int, entropy: Entropy) -> int:
    """A value x with about `rank` samples below it. `counts[x]` is how many equal x.

    Its miss is how many samples would have to change for x to have that rank, so changing one
    moves every miss by at most 1. A miss of 1 more has a whole-number weight that is no heavier,
    and at most e^(epsilon / 2) times lighter. A weight and the sum of all weights thus each move
    by at most that factor, and their ratio by at most e^epsilon.
    """
    through = np.cumsum(counts)
    misses = np.maximum(0, np.maximum(through - counts - rank, rank - through))
    weights = miss_weights(int(misses.max()), nanos)
    misses = np.minimum(misses, len(weights) - 1)
    shared = zip(weights, np.bincount(misses).tolist(), strict=True)
    ends = list(itertools.accumulate(weight * values for weight, values in shared))
    chosen = np.flatnonzero(misses == bisect.bisect_right(ends, uniform_below(ends[-1], entropy)))
    return int(chosen[uniform_below(chosen.size, entropy)])


def miss_weights(largest: int, nanos: int) -> list[int]:
    """The weight of each miss, rounded up. Where they stop falling, the last holds for the rest."""
    light, weights = light_weight(nanos // 2), [_HEAVIEST]
    while len(weights) <= largest and (lighter := -(-weights[-1] * light // HEAVY)) < weights[-1]:
        weights.append(lighter)
    return weights


def samples_needed(trials: int, epsilon: float) -> int:
    """The fewest samples with which the quantiles land among them and the bins show."""
    if trials < _FEWEST_BINS:
        return math.ceil(10 * (trials + 1) / epsilon)
    return math.ceil(_margin(trials) * _QUANTILE_PARTS / epsilon / _MOST_TRIMMED)


def _margin(trials: int) -> float:
    """The samples that must lie beyond a quantile, if it has an epsilon of 1."""
    return 2 * (math.log(trials) + _SAFETY)


def _trimming(size: int, trials: int, nanos: int) -> tuple[int, int]:
    """The budget of each quantile, and how many samples it trims: more when they are few."""
    needed = _margin(trials) * NANOS
    each = min(max(math.ceil(needed / (_TRIMMED * size)), nanos // 50), nanos // _QUANTILE_PARTS)
    return each, max(round(min(max(needed / each, _TRIMMED * size), _MOST_TRIMMED * size)), 1)


def _widened(low: int, high: int, trimmed: float, trials: int) -> tuple[int, int]:
    """Widen a range to take in the trimmed tails, if they are like a PBD's."""
    deviation = (high + 1 - low) / 2 / -float(ndtri(min(trimmed, _MOST_TRIMMED)))
    middle, reach = (low + high) / 2, _REACH_DEVIATIONS * deviation + 1
    return max(math.floor(middle - reach), 0), min(math.ceil(middle + reach), trials)
