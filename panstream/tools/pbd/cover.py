"""The proper learner: a tournament over a cover of the PBDs, pruned by their moments.

The full cover is far too large to list. PBDs whose first few moments agree are close, so one is
kept for each profile of four moments, and only profiles near the leading hypothesis are built.
Each has sure coins and two other kinds, which its mean and variance fix in closed form. Where
the variance is so small that single coins show, the winner then meets a rival with finer coins.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.optimize import least_squares

from panstream.numerics.pbd.shapes import Shape, binomial
from panstream.tools.pbd.coins import Floats
from panstream.tools.pbd.evidence import Evidence

# The spacing of each round's profiles, in units of the evidence's accuracy.
_ROUNDS = (6, 2, 1, 0.5)
_STEPS = range(-2, 3)
_ENTRANTS = 64
# A binomial wins unless another is better by this much of the accuracy.
_SIMPLER = 0.25
_LADDER = np.array([0, 1, 2, 3, 4, 6, 8, 12, *(2**power for power in range(4, 24))])
_LEAST_DEVIATION = 0.3

_MOST_PROFILES = 60
_SPARSE_VARIANCE = 6
_FREED = 3
# The finer rival wins if it takes this much off the chi-squared misfit.
_WORTH = 4

# A candidate is one row: its sure coins, then the number and the probability of each other kind.
Candidates = Floats


def tournament_winner(evidence: Evidence, cumulants: Floats) -> Shape:
    # Each round is centred on the last one's winner, who plays again.
    winner = np.zeros((0, 5))
    for spacing in _ROUNDS:
        near = _cover(cumulants, spacing * evidence.accuracy, evidence.trials)
        candidates = np.vstack([winner, near])
        binned = _binned(candidates, evidence)
        entrants = np.argsort(evidence.misfit(binned))[:_ENTRANTS]
        candidates, scores = candidates[entrants], worst_errors(binned[entrants], evidence.shares)
        scores -= _SIMPLER * evidence.accuracy * _is_binomial(candidates)
        winner = candidates[[np.argmin(scores)]]
        cumulants = _cumulants(winner)[0]
    if cumulants[1] < _SPARSE_VARIANCE:
        finer = _refined(winner[0], evidence)
        ours, theirs = (evidence.misfit(_binned(item, evidence))[0] for item in (winner, finer))
        winner = finer if theirs < ours - _WORTH else winner
    counts, coins = winner[0, 1::2].astype(int), winner[0, 2::2]
    if _is_binomial(winner)[0]:
        return binomial(int(counts[0]), float(coins[0]))
    return Shape("sparse", sure=int(winner[0, 0]), coins=tuple(np.repeat(coins, counts).tolist()))


def worst_errors(binned: Floats, shares: Floats) -> Floats:
    """Each candidate's worst error on the Scheffé set between it and any other."""
    sets = binned[:, None] > binned[None]
    # The shares need not add up to 1, so a set and the rest both have their say.
    errors = np.einsum("ijb,ib->ij", sets - 0.5, binned - shares)
    return np.asarray(np.abs(errors).max(axis=1))


def _is_binomial(candidates: Candidates) -> NDArray[np.bool_]:
    return np.asarray((candidates[:, 0] == 0) & ~candidates[:, 3::2].any(axis=1))


def _cover(cumulants: Floats, spacing: float, trials: int) -> Candidates:
    # A step in any of the moments moves a distribution about equally far in total variation.
    mean = min(max(cumulants[0], 0), trials)
    variance = min(cumulants[1], mean * (1 - mean / trials))
    deviation = max(math.sqrt(variance), _LEAST_DEVIATION)
    units = spacing * np.sqrt([1, 2, 6, 24]) * deviation ** np.arange(1, 5)
    found = []
    for along, across in itertools.product(_STEPS, _STEPS):
        centre = min(max(mean + along * units[0], 0), trials)
        spread = min(max(variance + across * units[1], 0), centre * (1 - centre / trials))
        candidates = _with_moments(centre, spread, trials)
        profiles = np.round((_cumulants(candidates) - [centre, spread, *cumulants[2:]]) / units)
        order = np.lexsort([*profiles.T, np.sum(profiles**2, axis=1)])
        is_first = np.diff(profiles[order], axis=0, prepend=np.nan).any(axis=1)
        nearest = order[is_first][:_MOST_PROFILES]
        found.append(candidates[np.union1d(nearest, np.flatnonzero(_is_binomial(candidates)))])
    return np.vstack(found)


def _refined(candidate: Floats, evidence: Evidence) -> Candidates:
    """Sets a few coins of each kind free, sure and unused ones too, and fits them all."""
    counts = np.array([candidate[0], *candidate[1::2], 0])
    counts[-1] = min(evidence.trials - counts.sum(), _FREED)
    coins, freed = np.array([0.97, *candidate[2::2], 0.03]), np.minimum(counts, _FREED).astype(int)
    sure, *kept = (counts - freed)[:-1]
    counts = np.concatenate([kept, np.ones(freed.sum())])
    angles = np.arcsin(np.sqrt(np.concatenate([coins[1:-1], np.repeat(coins, freed)])))
    # Equal coins would get equal gradients and never part.
    angles[len(kept) :] += 0.05 * np.cos(2.0 * np.arange(freed.sum()))

    def built(angles: Floats) -> Candidates:
        return np.append(sure, np.column_stack([counts, np.sin(angles) ** 2]))[None]

    errors = evidence.errors(evidence.denoised())

    def residuals(angles: Floats) -> Floats:
        return np.asarray((_binned(built(angles), evidence)[0] - evidence.shares) / errors)

    return built(least_squares(residuals, angles, max_nfev=40, ftol=1e-4).x)


def _with_moments(mean: float, variance: float, trials: int) -> Candidates:
    """Candidates with these moments, simplest first. Those of one kind only near the variance."""
    sure = np.unique(np.maximum(math.floor(mean - variance) - _LADDER, 0))
    rest = mean - sure
    # Equal coins reach a variance with the fewest.
    fewest = rest**2 / np.maximum(rest - variance, 1e-9)
    count = np.clip(np.round(fewest), np.maximum(np.ceil(rest), 1), np.maximum(trials - sure, 1))
    equal = np.column_stack([sure, count, rest / count, 0 * sure, 0 * sure])

    sure, rest = sure[:, None, None], rest[:, None, None]
    count = np.clip(np.ceil(fewest)[:, None, None] + _LADDER[:, None], 2, trials + 1 - sure)
    count = np.minimum(count, trials - sure)
    few = _LADDER[1:12]
    first = np.concatenate(np.broadcast_arrays(few, count - few), axis=2)
    second = count - first
    with np.errstate(all="ignore"):
        gap = np.sqrt(((rest - variance) * count - rest**2) / (first * second)) / count
        high, low = rest / count + gap * second, rest / count - gap * first
    mixed = np.stack(np.broadcast_arrays(sure, first, high, second, low), axis=-1)
    possible = (first > 0) & (second > 0) & (high <= 1) & (low > 0)
    return np.vstack([equal[equal[:, 0] + equal[:, 1] <= trials], mixed[possible]])


def _cumulants(candidates: Candidates) -> Floats:
    """The first four cumulants, in a row for each candidate."""
    counts, coins = candidates[:, 1::2], candidates[:, 2::2]
    spread = coins * (1 - coins)
    each = np.array([coins, spread, spread * (1 - 2 * coins), spread * (1 - 6 * spread)])
    cumulants: Floats = np.einsum("ock,ck->co", each, counts)
    cumulants[:, 0] += candidates[:, 0]
    return cumulants


def _binned(candidates: Candidates, evidence: Evidence) -> Floats:
    """The masses in each bin, from generating functions on a circle just long enough for all."""
    means, variances = _cumulants(candidates).T[:2]
    reach = 7 * math.sqrt(variances.max()) + 8
    first = max(math.floor(means.min() - reach), 0)
    size = fft.next_fast_len(math.ceil(means.max() + reach) - first, real=True)
    angles = -2j * np.pi * np.arange(size // 2 + 1) / size
    # Beyond this, a transform is below 1e-15.
    angles = angles[variances.min() * (1 - np.cos(angles.imag)) < 35]
    sure, *kinds = candidates.T[:, :, None]
    spectra = np.exp(angles * (sure - first))
    for count, coin in zip(kinds[::2], kinds[1::2], strict=True):
        spectra *= (1 + coin * np.expm1(angles)) ** count
    return evidence.binned(fft.irfft(spectra, size), first)
