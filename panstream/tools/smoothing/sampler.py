"""Runs the Gibbs sampler, and sums up its draws."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from panstream.errors import ConfigError
from panstream.release import Release
from panstream.tools.checks import check_share, check_whole
from panstream.tools.smoothing.chain import Chain
from panstream.tools.smoothing.matrix import Matrix, from_array, from_releases
from panstream.tools.smoothing.noise import Counts, Floats

CHAINS = 2
MOST_RHAT = 1.1
_WARM_UP = 0.3
_MOST_KEPT = 300
_CELLS_PER_BLOCK = 4096

# Chain, draw, cell.
Draws = NDArray[np.integer]


@dataclass(frozen=True)
class Smoothed:
    """The posterior, in arrays with a row for each group and a column for each step."""

    groups: list[dict[str, str]]
    steps: list[str]
    confidence: float
    noisy_count: Floats
    mean: Floats
    low: Counts
    high: Counts
    rhat: Floats
    partial: NDArray[np.bool_]

    @property
    def converged(self) -> bool:
        # Among thousands of cells, a few pass any limit by chance.
        return bool(np.mean(self.rhat > MOST_RHAT) <= 0.01)


def smooth(
    counts: ArrayLike | Sequence[Release],
    noise_rates: Sequence[float] = (),
    *,
    query: str | None = None,
    rank: int = 5,
    confidence: float = 0.9,
    iterations: int | None = None,
) -> Smoothed:
    """The posterior of the true counts behind a noisy matrix, or behind releases of events."""
    given: Any = counts
    if isinstance(given, Sequence) and given and isinstance(given[0], Release):
        if len(noise_rates):
            raise ConfigError("noise rates: releases give their own")
        matrix = from_releases(given, query)
    else:
        matrix = from_array(given, noise_rates)
    return posterior(matrix, rank, confidence, iterations_for(matrix, iterations))


def iterations_for(matrix: Matrix, asked: int | None) -> int:
    # A small matrix says less about its factors, so it needs more, and each costs less.
    return min(max(10_000_000 // matrix.noisy.size, 300), 1500) if asked is None else asked


def posterior(
    matrix: Matrix,
    rank: int,
    confidence: float,
    iterations: int,
    on_iterations: Callable[[int], None] = lambda _: None,
) -> Smoothed:
    check_whole("rank", rank, 1, 50)
    check_whole("iterations", iterations, 20, 10**6)
    check_share("confidence", confidence)
    sampled = iterations - int(_WARM_UP * iterations)
    kept = np.linspace(iterations - sampled, iterations - 1, min(sampled, _MOST_KEPT)).astype(int)
    places = {iteration: place for place, iteration in enumerate(kept.tolist())}
    kind = np.int32 if np.nanmax(matrix.noisy) < 10**5 else np.int64
    draws = np.zeros((CHAINS, kept.size, matrix.noisy.size), kind)
    chains = [Chain(matrix, rank, np.random.default_rng(seed)) for seed in range(CHAINS)]
    with ThreadPoolExecutor(CHAINS) as pool:
        each = pool.map if matrix.noisy.size > _CELLS_PER_BLOCK else map
        for iteration in range(iterations):
            counts = np.reshape(list(each(Chain.step, chains)), (CHAINS, -1))
            if iteration in places:
                draws[:, places[iteration]] = np.minimum(counts, np.iinfo(kind).max)
            on_iterations(1)

    blocks = np.array_split(draws, -(-matrix.noisy.size // _CELLS_PER_BLOCK), axis=2)
    parts = [
        (item.mean(axis=(0, 1)), *interval(item, confidence), split_rhat(item)) for item in blocks
    ]
    mean, low, high, rhat = (
        np.concatenate(pieces).reshape(matrix.noisy.shape) for pieces in zip(*parts, strict=True)
    )
    return Smoothed(
        matrix.groups, matrix.steps, confidence, matrix.noisy, mean, low, high, rhat, matrix.partial
    )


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
