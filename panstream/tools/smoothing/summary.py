"""What the draws say about each cell."""

import numpy as np
from numpy.typing import NDArray

from panstream.tools.smoothing.bessel import Counts, Floats

# Chain, draw, cell.
Draws = NDArray[np.integer]


def split_rhat(draws: Draws) -> Floats:
    """Gelman and Rubin's ratio, over the halves of the chains. Near 1 where they all agree."""
    length = draws.shape[1] // 2
    halves = draws[:, : 2 * length].reshape(-1, length, draws.shape[2])
    # The floor keeps a count that is nearly always 0 from raising an alarm.
    within = halves.var(axis=1, ddof=1).mean(axis=0) + 0.01
    return np.asarray(np.sqrt(1 + halves.mean(axis=1).var(axis=0, ddof=1) / within))


def interval(draws: Draws, confidence: float) -> tuple[Counts, Counts]:
    """The central run of whole numbers whose share of the draws is nearest to `confidence`.

    Plain quantiles would include both end values whole, and so hold well over the stated share.
    """
    values = np.sort(draws.reshape(-1, draws.shape[2]), axis=0).astype(np.int64)
    cut = int(len(values) * (1 - confidence) / 2)
    low, high = values[cut], values[-1 - cut]
    lows, highs = np.array([low, low + 1, low, low + 1]), np.array([high, high, high - 1, high - 1])
    held = np.array(
        [np.mean((values >= a) & (values <= b), 0) for a, b in zip(lows, highs, strict=True)]
    )
    best = np.where(lows <= highs, np.abs(held - confidence), np.inf).argmin(axis=0)
    return np.choose(best, lows), np.choose(best, highs)
