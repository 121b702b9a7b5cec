"""One Markov chain over the true counts and the factors.

The Gibbs sweep alone is correct, but it creeps: the counts pin the rates and the rates pin the
counts. So each step adds Metropolis moves that shift both at once, and that only the noise judges.
"""

import numpy as np
from numpy.typing import NDArray

from panstream.tools.smoothing.bessel import Counts, Floats
from panstream.tools.smoothing.factors import Factors
from panstream.tools.smoothing.matrix import Matrix
from panstream.tools.smoothing.noise import Noise

_MOVES = 8
_LONGEST_STRIDE = 1.0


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
    """Clipping alone would start a quiet row far too high."""
    clipped = np.maximum(noisy, 0) + 0.01
    totals = clipped.sum(axis=1, keepdims=True)
    return np.asarray(clipped * np.maximum(noisy.sum(axis=1, keepdims=True) / totals, 0.05))
