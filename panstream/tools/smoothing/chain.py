"""One Markov chain over the true counts and the factors.

The Gibbs sweep alone is correct, but it creeps: the counts pin the rates and the rates pin the
counts. So each step adds Metropolis moves that shift both at once, and that only the noise judges.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from panstream.tools.smoothing.matrix import Matrix
from panstream.tools.smoothing.noise import Counts, Floats, Noise

_MOVES = 8
_LONGEST_STRIDE = 1.0

_LOAD_SHAPE = 0.5
# The logarithms of the learned shapes are normal.
_PATTERN_CENTRE, _BURST_CENTRE, _SHAPE_DEVIATION, _CENTRE_DEVIATION = 1.0, 3.0, 1.5, 3.0
_STARTING_STEPS = 100
_LEAST, _MOST_RATE = 1e-100, 1e15


class Chain:
    def __init__(self, matrix: Matrix, rank: int, random: np.random.Generator) -> None:
        self._random, self._seen = random, ~np.isnan(matrix.noisy)
        noisy = np.nan_to_num(matrix.noisy)
        guess = _guess(noisy)
        self.factors = Factors(guess, self._seen, rank, random)
        self._noise = Noise(
            noisy[self._seen].astype(int), matrix.noise_rates[:, self._seen], random
        )
        # A stride that the noise will often accept, by the events it moves and what each costs.
        costs = self._seen * guess * np.minimum(matrix.noise_rates.min(axis=0), 1e3) ** 2
        self._strides = [np.minimum(10 / (1 + costs.sum(axis)), _LONGEST_STRIDE) for axis in (1, 0)]
        self._owners = np.nonzero(self._seen)

    def step(self) -> Counts:
        """A draw of the true counts. A missing one is drawn from the model, and informs nothing."""
        factors, noise, seen = self.factors, self._noise, self._seen
        rates = factors.rates[seen]
        noise.redraw(rates)
        for move in range(_MOVES):
            rates = self._move(move % 2, rates)

        # A count that is either nothing or a burst leaps between the two by a fresh draw.
        counts = factors.imagined_counts()
        noise.accept(counts[seen], self._accepted(noise.losses(counts[seen])))
        counts[seen] = noise.true_counts
        factors.update(counts * seen)
        return counts

    def _move(self, axis: int, old: Floats) -> Floats:
        """Changes the rates of each row or column, and thins or tops up its counts to match.

        That turns a Poisson count of the old rate into one of the new, and is its own reverse, so
        the Poisson terms cancel out of the acceptance ratio. Returns the rates as they then are.
        """
        noise, seen, random = self._noise, self._seen, self._random
        proposal = self.factors.propose(axis, self._strides[axis])
        new, owners = proposal.rates[seen], self._owners[axis]
        counts = random.binomial(noise.true_counts, np.minimum(new / old, 1))
        counts += random.poisson(np.maximum(new - old, 0))
        losses = np.bincount(owners, noise.losses(counts), proposal.losses.size)
        accepted = self._accepted(losses + proposal.losses)
        proposal.accept(accepted)
        noise.accept(counts, accepted[owners])
        return np.where(accepted[owners], new, old)

    def _accepted(self, losses: Floats) -> NDArray[np.bool_]:
        return self._random.standard_exponential(losses.size) > losses


def _guess(noisy: Floats) -> Floats:
    # Clipping alone would start a quiet row far too high.
    clipped = np.maximum(noisy, 0) + 0.01
    totals = clipped.sum(axis=1, keepdims=True)
    return np.asarray(clipped * np.maximum(noisy.sum(axis=1, keepdims=True) / totals, 0.05))


class ProposedMove(NamedTuple):
    rates: Floats
    # Of log prior density, for each row or column.
    losses: Floats
    accept: Callable[[NDArray[np.bool_]], None]


class Factors:
    """Poisson factorisation, which draws the rates, given the true counts.

        count[g, t] ~ Poisson(burst[g, t] * sum over k of load[g, k] * pattern[k, t])

    All three have gamma priors, so each has a gamma conditional once a count is shared among the
    patterns. Patterns and bursts have mean 1, and their shapes are learned. Bursts take up what no
    few patterns explain; without them the model would take that for privacy noise, and erase it.
    """

    def __init__(
        self, guess: Floats, seen: NDArray[np.bool_], rank: int, random: np.random.Generator
    ) -> None:
        """Starts from a random local fit to the `guess`, so that no two chains start alike."""
        self._seen, self._random = seen.astype(float), random
        rows, columns = seen.shape
        self._loads = random.exponential(size=(rows, rank))
        self._patterns = random.exponential(size=(rank, columns))
        for _ in range(_STARTING_STEPS):
            ratios = self._seen * guess / self.trend
            self._loads *= (ratios @ self._patterns.T + 0.01) / (
                self._seen @ self._patterns.T + 0.01
            )
            ratios = self._seen * guess / self.trend
            self._patterns *= (self._loads.T @ ratios + 1) / (self._loads.T @ self._seen + 1)
        means = self._patterns.mean(axis=1, keepdims=True)
        self._patterns, self._loads = self._patterns / means, self._loads * means.T
        self._pattern_shapes, self._scales = np.ones(rank), np.ones(rows)
        self._burst_shapes, self._burst_centre = np.ones(rows), 0.0
        self._bursts = (self._seen * guess + 1) / (self._seen * self.trend + 1)

    @property
    def trend(self) -> Floats:
        return np.asarray(np.maximum(self._loads @ self._patterns, _LEAST))

    @property
    def rates(self) -> Floats:
        return np.asarray(np.maximum(self.trend * self._bursts, _LEAST))

    def imagined_counts(self) -> Counts:
        """Draw counts from the trend alone, with fresh bursts."""
        shapes = self._burst_shapes[:, None]
        rates = self._gamma(shapes, shapes / self.trend)
        return self._random.poisson(np.minimum(rates, _MOST_RATE))

    def update(self, counts: Counts) -> None:
        """Redraw the factors, the stale bursts first. `counts` are 0 where they were not seen."""
        self._update_bursts(counts)
        by_row, by_column = self._shared(counts)
        exposure = self._seen * self._bursts
        # Each row's loads have a scale of their own, with a prior that is nearly flat in its log.
        self._scales = self._gamma(
            0.1 + _LOAD_SHAPE * by_row.shape[1], 0.01 + self._loads.sum(axis=1)
        )
        self._loads = self._gamma(
            _LOAD_SHAPE + by_row, self._scales[:, None] + exposure @ self._patterns.T
        )
        self._pattern_shapes, self._patterns = self._multipliers(
            self._pattern_shapes, _PATTERN_CENTRE, by_column, self._loads.T @ exposure
        )

    def propose(self, axis: int, strides: Floats) -> ProposedMove:
        """New loads for every row (axis 0), or new patterns for every column (axis 1)."""
        if axis == 0:
            old, shapes, scales = self._loads, np.array(_LOAD_SHAPE), self._scales[:, None]
        else:
            old, shapes, scales = self._patterns.T, self._pattern_shapes, self._pattern_shapes
        steps = strides[:, None] * self._random.standard_normal(old.shape)
        new = np.maximum(old * np.exp(steps), _LEAST)
        trend = new @ self._patterns if axis == 0 else self._loads @ new.T

        def accept(accepted: NDArray[np.bool_]) -> None:
            old[accepted] = new[accepted]

        losses = np.sum(scales * (new - old) - shapes * steps, axis=1)
        return ProposedMove(np.maximum(trend * self._bursts, _LEAST), losses, accept)

    def _update_bursts(self, counts: Counts) -> None:
        self._burst_shapes, self._bursts = self._multipliers(
            self._burst_shapes, self._burst_centre, counts, self._seen * self.trend
        )
        precision = len(counts) / _SHAPE_DEVIATION**2 + 1 / _CENTRE_DEVIATION**2
        total = np.log(self._burst_shapes).sum() / _SHAPE_DEVIATION**2
        mean = (total + _BURST_CENTRE / _CENTRE_DEVIATION**2) / precision
        self._burst_centre = self._random.normal(mean, precision**-0.5)

    def _shared(self, counts: Counts) -> tuple[Counts, Counts]:
        """Share each count among the patterns, and return the sums by row and by column."""
        parts = self._loads[:, None] * self._patterns.T
        shares = self._random.multinomial(counts, parts / parts.sum(axis=2, keepdims=True))
        return shares.sum(axis=1), shares.sum(axis=0).T

    def _multipliers(
        self, shapes: Floats, centre: float, counts: Counts, means: Floats
    ) -> tuple[Floats, Floats]:
        """Draw multipliers for counts ~ Poisson(means * Gamma(shape) / shape), one shape to a row.

        A Metropolis step moves each shape with the multipliers integrated out, and they follow.
        """

        def log_density(shapes: Floats) -> Floats:
            shape = shapes[:, None]
            cells = gammaln(counts + shape) - (counts + shape) * np.log1p(means / shape)
            rows = -counts.shape[1] * gammaln(shapes) - counts.sum(axis=1) * np.log(shapes)
            prior = ((np.log(shapes) - centre) / _SHAPE_DEVIATION) ** 2 / 2
            return np.asarray(cells.sum(axis=1) + rows - prior)

        strides = self._random.choice([0.2, 1.0], shapes.size)
        proposed = shapes * np.exp(self._random.normal(0, strides))
        loss = log_density(shapes) - log_density(proposed)
        shapes = np.where(self._random.standard_exponential(shapes.size) > loss, proposed, shapes)
        return shapes, self._gamma(shapes[:, None] + counts, shapes[:, None] + means)

    def _gamma(self, shape: NDArray[np.floating] | float, rate: Floats) -> Floats:
        return np.maximum(self._random.standard_gamma(shape, rate.shape) / rate, _LEAST)
