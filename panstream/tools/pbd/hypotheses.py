"""The improper learner: a sparse hypothesis, a heavy one, and a contest between them."""

import math

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import ndtr
from scipy.stats import poisson

from panstream.tools.pbd.coins import Floats
from panstream.tools.pbd.evidence import Evidence

_TRIMMED = 0.001
# In units of the evidence's accuracy: hypotheses that are closer than this draw.
_DRAW = 2.5


def choose_hypothesis(evidence: Evidence) -> Floats:
    """The winner's masses. A draw goes to the Poisson, which has fitted less of the noise."""
    sparse, heavy = learn_sparse(evidence), learn_poisson(evidence)
    ours, theirs = evidence.binned(sparse), evidence.binned(heavy)
    # Scheffé's set, on which the two differ by their whole distance.
    more = ours > theirs
    claimed, rival, seen = (float(item[more].sum()) for item in (ours, theirs, evidence.shares))
    if claimed - rival <= _DRAW * evidence.accuracy:
        return heavy
    return sparse if abs(seen - claimed) < abs(seen - rival) else heavy


def learn_sparse(evidence: Evidence) -> Floats:
    """Birgé's unimodal estimate, once the tails are trimmed.

    For each mode there is a best density that rises to it and then falls. He takes the one whose
    distribution function is nearest to the data's.
    """
    shares, widths = evidence.denoised(), np.diff(evidence.edges)
    trimmed = max(_TRIMMED, evidence.accuracy / 4)
    first, last = np.searchsorted(np.cumsum(shares), [trimmed, 1 - trimmed])
    kept = slice(first, last + 1)
    heights, weights = shares[kept] / widths[kept], widths[kept]

    def peaked(mode: int) -> Floats:
        rising = heights[:mode]
        if mode:
            rising = isotonic_regression(rising, weights=weights[:mode]).x
        falling = isotonic_regression(heights[mode:], weights=weights[mode:], increasing=False).x
        return np.concatenate([rising, falling])

    density = np.zeros(widths.size)
    density[kept] = min(
        map(peaked, range(heights.size)),
        key=lambda fitted: float(np.abs(np.cumsum((fitted - heights) * weights)).max()),
    )
    return np.repeat(density / (density @ widths), widths)


def learn_poisson(evidence: Evidence) -> Floats:
    """Fit a translated Poisson to the bins. Summing moments would magnify the tails' noise."""
    bounds, below = evidence.edges - 0.5, np.cumsum([0, *evidence.denoised()])
    lower, middle, upper = np.interp([0.16, 0.5, 0.84], below, bounds)
    unit = (upper - lower) / 2

    def unpack(vector: Floats) -> tuple[float, float]:
        return middle + unit * vector[0], unit * math.exp(min(max(vector[1], -5), 5))

    def misfit(vector: Floats) -> float:
        mean, deviation = unpack(vector)
        return float(evidence.misfit(np.diff(ndtr((bounds - mean) / deviation))))

    simplex = 0.3 * np.eye(3, 2)
    best = minimize(misfit, simplex[2], method="Nelder-Mead", options={"initial_simplex": simplex})
    mean, deviation = unpack(best.x)
    mean = min(max(mean, 0), evidence.trials)
    # Rounding to whole numbers adds a twelfth.
    shift, rate = translation(mean, deviation**2 + 1 / 12)
    masses = poisson.pmf(np.arange(evidence.trials + 1) - shift, rate)
    return np.asarray(masses / masses.sum())


def translation(mean: float, variance: float) -> tuple[int, float]:
    """The shift and the rate with this mean, and a variance less than 1 above this one."""
    shift = max(math.floor(mean - variance), 0)
    return shift, mean - shift


def cumulants(masses: Floats) -> Floats:
    """The first four cumulants, less any mass that is too far out for a PBD and so is noise."""
    lower, middle, upper = np.searchsorted(np.cumsum(masses), [0.16, 0.5, 0.84])
    reach = 2 * (upper - lower + 1)
    counts = np.arange(max(middle - reach, 0), min(middle + reach + 1, masses.size))
    near = masses[counts] / masses[counts].sum()
    mean = near @ counts
    second, third, fourth = (near @ (counts - mean) ** power for power in (2, 3, 4))
    return np.array([mean, second, third, fourth - 3 * second**2])
