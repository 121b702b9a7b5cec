"""Release noise: the only way from a sketch to an estimator."""

import math
from fractions import Fraction
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from panstream.core.epsilon import NANOS
from panstream.core.samplers import Entropy, discrete_gaussian, two_sided_geometric
from panstream.core.sketches import Sketch


class NoisySums(msgspec.Struct, frozen=True, omit_defaults=True):
    """A sketch's sums after release noise. They may be stored, published and computed on."""

    values: tuple[int, ...]
    # In L1 norm under an epsilon, and in squared L2 norm under a rho. One of those two is 0.
    sensitivity: int
    epsilon_nanos: int
    # How many draws of noise each value holds: one for every shard whose sums were added.
    draws: int = 1
    rho_nanos: int = 0

    @property
    def noise_variance(self) -> float:
        if self.rho_nanos:
            return self.draws * self.sensitivity * NANOS / (2 * self.rho_nanos)
        return self.draws * noise_variance(self.epsilon_nanos / NANOS / self.sensitivity)


class Price(NamedTuple):
    """What one reading costs: a pure epsilon, or the rho of Gaussian noise."""

    nanos: int
    gaussian: bool = False

    def variance(self, sketch: Sketch) -> float:
        """Of the noise on each of the sketch's sums."""
        if self.gaussian:
            return sketch.squared_sensitivity * NANOS / (2 * self.nanos)
        return noise_variance(self.nanos / NANOS / sketch.sensitivity)


def add_noise(
    exact: NDArray[np.int64], sensitivity: int, epsilon_nanos: int, entropy: Entropy
) -> NoisySums:
    """Add two-sided geometric noise to each sum, and wipe `exact`.

    Neighbouring streams differ in one cell. Whatever that cell holds, it moves the sums by at most
    `sensitivity` in L1 norm, so it changes the probability of any output by at most a factor of
    exp(rate * sensitivity) = e^epsilon.
    """
    rate = Fraction(epsilon_nanos, NANOS * sensitivity)
    try:
        values = tuple(int(total) + two_sided_geometric(rate, entropy) for total in exact)
    finally:
        exact.fill(0)
    return NoisySums(values, sensitivity, epsilon_nanos)


def add_gaussian_noise(
    exact: NDArray[np.int64], squared_sensitivity: int, rho_nanos: int, entropy: Entropy
) -> NoisySums:
    """The same under zCDP, where a variance of v costs rho = squared sensitivity / (2 * v)."""
    variance = Fraction(squared_sensitivity * NANOS, 2 * rho_nanos)
    try:
        values = tuple(int(total) + discrete_gaussian(variance, entropy) for total in exact)
    finally:
        exact.fill(0)
    return NoisySums(values, squared_sensitivity, 0, rho_nanos=rho_nanos)


def noise_variance(rate: float) -> float:
    return 2 * math.exp(-rate) / math.expm1(-rate) ** 2
