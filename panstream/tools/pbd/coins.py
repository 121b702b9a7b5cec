"""The distribution of a sum of independent coins."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from panstream.errors import ConfigError

Floats = NDArray[np.float64]

_BLOCK = 16
# By Hoeffding, n coins fall further than this times sqrt(n) from their mean once in 10^21.
_REACH = 5


def pbd_pmf(probabilities: ArrayLike) -> Floats:
    """P(k of the coins land), for k from 0 to their number, each to about 1e-15.

    Neighbouring blocks are convolved in pairs, and each keeps only the counts within its reach.
    """
    coins = np.asarray(probabilities, float)
    if coins.ndim != 1 or not np.all((coins >= 0) & (coins <= 1)):
        raise ConfigError("probabilities: give one list of numbers from 0 to 1")
    blocks = np.pad(coins, (0, _BLOCK - coins.size % _BLOCK)).reshape(-1, _BLOCK)
    masses = np.zeros((_BLOCK + 1, len(blocks)))
    masses[0] = 1
    for used, coin in enumerate(blocks.T, 1):
        landed = masses[:used] * coin
        masses[:used] *= 1 - coin
        masses[1 : used + 1] += landed

    masses, means, size = masses.T, blocks.sum(axis=1), _BLOCK
    firsts = np.zeros(len(masses), np.int64)
    while len(masses) > 1:
        if len(masses) % 2:
            masses = np.vstack([masses, np.eye(1, masses.shape[1])])
            means, firsts = np.append(means, 0), np.append(firsts, 0)
        width = 2 * masses.shape[1] - 1
        length = fft.next_fast_len(width, real=True)
        spectra = fft.rfft(masses, length)
        masses = fft.irfft(spectra[::2] * spectra[1::2], length)[:, :width]
        means, firsts, size = means[::2] + means[1::2], firsts[::2] + firsts[1::2], 2 * size
        if (kept := 2 * math.ceil(_REACH * math.sqrt(size)) + 3) < width:
            skipped = np.clip(means.astype(np.int64) - firsts - kept // 2, 0, width - kept)
            masses = np.take_along_axis(masses, skipped[:, None] + np.arange(kept), axis=1)
            firsts = firsts + skipped

    result = np.zeros(coins.size + 1 + masses.shape[1])
    result[firsts[0] : firsts[0] + masses.shape[1]] = np.maximum(masses[0], 0)
    return result[: coins.size + 1]
