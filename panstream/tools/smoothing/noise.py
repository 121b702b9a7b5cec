"""Draws the true counts, given their Poisson rates and the noisy counts.

Two-sided geometric noise with P(z) ~ a^|z| is the difference of two Poisson counts whose rates are
exponential with mean a / (1 - a). Given those rates, a noisy count is Skellam: the true count plus
the upward noise, less the downward noise. Several layers of noise just add their rates.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

_NO_NOISE = 200

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

_LOG_FACTORIALS = gammaln(np.arange(1 << 16) + 1.0)


class Noise:
    """Holds the noise that each layer is thought to have added to each count."""

    def __init__(self, noisy: Counts, noise_rates: Floats, random: np.random.Generator) -> None:
        # `noise_rates` has a row for each layer. An infinite rate is no noise.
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
        # The widest layer makes up the difference.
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


def bessel(orders: Counts, products: Floats, random: np.random.Generator) -> Counts:
    """Draw each m with probability proportional to product^m / (m! (m + order)!).

    That is the smaller of two Poisson counts, given that they differ by `order` and that their
    rates multiply to `product`; the usual argument of the distribution is 2 sqrt(product).

    The masses are log-concave, so they lie under a cap that is flat around the mode and falls
    geometrically on either side. Rejection from that cap needs no Bessel function.
    """
    draws, waiting = np.zeros(orders.size, np.int64), np.flatnonzero(products > 1e-300)
    while waiting.size:
        proposed, accepted = _attempt(orders[waiting], products[waiting], random)
        draws[waiting] = proposed
        waiting = waiting[~accepted]
    return draws


def _attempt(
    orders: Counts, products: Floats, random: np.random.Generator
) -> tuple[Counts, NDArray[np.bool_]]:
    logs = np.log(products)
    mode = (2 * products / (np.sqrt(orders**2.0 + 4 * products) + orders)).astype(np.int64)
    variance = (mode + 1.0) * (mode + 1 + orders) / (2 * mode + 2 + orders)
    reach = np.sqrt(variance).astype(np.int64) + (mode > 0)
    reach = np.maximum(reach, 1)
    peak = _log_factorial(mode) + _log_factorial(mode + orders)

    def log_mass(counts: Counts) -> Floats:
        factorials = _log_factorial(counts) + _log_factorial(counts + orders)
        return np.asarray((counts - mode) * logs + peak - factorials)

    # The tails begin at `left` and `right`. There is no left one where it would begin below 1.
    left, right = np.maximum(mode - reach, 0), mode + reach
    has_left = left > 0
    left_top, right_top = log_mass(left), log_mass(right)
    left_slope = np.where(has_left, np.log(np.maximum(left * (left + 0.0 + orders), 1)) - logs, -1)
    right_slope = logs - np.log((right + 1.0) * (right + 1 + orders))
    left_area = has_left * np.exp(left_top) / -np.expm1(left_slope)
    right_area = np.exp(right_top) / -np.expm1(right_slope)
    first = left + has_left

    place = random.random(mode.size) * (left_area + right - first + right_area) - left_area
    in_left, in_right = place < 0, place >= right - first
    slope = np.where(in_left, left_slope, right_slope)
    steps = (random.standard_exponential(mode.size) / -slope).astype(np.int64)
    flat = first + place.astype(np.int64)
    counts = np.where(in_left, left - steps, np.where(in_right, right + steps, flat))
    cap = (np.where(in_left, left_top, right_top) + steps * slope) * (in_left | in_right)
    shortfall = cap - log_mass(np.maximum(counts, 0))
    return counts, (counts >= 0) & (random.standard_exponential(mode.size) >= shortfall)


def _log_factorial(counts: Counts) -> Floats:
    if counts.max() < _LOG_FACTORIALS.size:
        return _LOG_FACTORIALS[counts]
    return gammaln(counts + 1.0)
