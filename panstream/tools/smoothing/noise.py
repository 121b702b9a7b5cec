"""Draws the true counts, given their Poisson rates and the noisy counts.

Two-sided geometric noise with P(z) ~ a^|z| is the difference of two Poisson counts whose rates are
exponential with mean a / (1 - a). Given those rates, a noisy count is Skellam: the true count plus
the upward noise, less the downward noise. Several layers of noise just add their rates.
"""

import numpy as np
from numpy.typing import NDArray

from panstream.tools.smoothing.bessel import Counts, Floats, bessel

_NO_NOISE = 200


class Noise:
    """Holds the noise that each layer is thought to have added to each count."""

    def __init__(self, noisy: Counts, noise_rates: Floats, random: np.random.Generator) -> None:
        """`noise_rates` has a row for each layer. An infinite rate is no noise."""
        self._noisy, self._random = noisy, random
        # The widest layer comes first.
        self._rates = np.sort(np.minimum(noise_rates, _NO_NOISE), axis=0)
        self._ratios = np.exp(-self._rates)
        self._added = np.zeros(noise_rates.shape, np.int64)
        self._added[0] = np.minimum(noisy, 0)
        self.true_counts: Counts = np.maximum(noisy, 0)

    def redraw(self, rates: Floats) -> None:
        """The Gibbs sweep: the noise's rates, then a Bessel draw, then a binomial one."""
        noisy, random = self._noisy, self._random
        # What a layer's two counts have in common is geometric, whatever their difference.
        common = np.floor(random.standard_exponential(self._added.shape) / (2 * self._rates))
        up, down = (
            random.standard_gamma(1 + common + np.maximum(sign * self._added, 0)) * self._ratios
            for sign in (1, -1)
        )
        raised = rates + up.sum(axis=0)
        smaller = bessel(np.abs(noisy), raised * down.sum(axis=0), random)
        plus, minus = smaller + np.maximum(noisy, 0), smaller + np.maximum(-noisy, 0)
        counts = random.binomial(plus, rates / raised)
        self._added = self._shared(plus - counts, up) - self._shared(minus, down)
        self.true_counts = counts

    def losses(self, counts: Counts) -> Floats:
        """How much log-likelihood each cell would lose if its true count were this."""
        needed = self._added[0] + self.true_counts - counts
        return np.asarray(self._rates[0] * (np.abs(needed) - np.abs(self._added[0])))

    def accept(self, counts: Counts, accepted: NDArray[np.bool_]) -> None:
        """The widest layer makes up the difference."""
        change = accepted * (counts - self.true_counts)
        self._added[0] -= change
        self.true_counts = self.true_counts + change

    def _shared(self, total: Counts, rates: Floats) -> Counts:
        shares = np.zeros(rates.shape, np.int64)
        for layer in range(len(rates) - 1):
            shares[layer] = self._random.binomial(total, rates[layer] / rates[layer:].sum(axis=0))
            total = total - shares[layer]
        shares[-1] = total
        return shares
