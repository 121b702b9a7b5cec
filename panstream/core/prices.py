"""The two prices of a reading, and the noise that each buys. No sum leaves the core without it."""

import math
from fractions import Fraction

import msgspec
import numpy as np
from numpy.typing import NDArray

from panstream.core.cells.sketch import Cells, Sketch
from panstream.core.epsilon import NANOS
from panstream.core.samplers import Entropy, discrete_gaussian, two_sided_geometric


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


class Epsilon(msgspec.Struct, frozen=True):
    """A price in pure differential privacy, which buys two-sided geometric noise."""

    nanos: int

    def variance(self, sketch: Sketch) -> float:
        """The variance of the noise on each of the sketch's sums."""
        return noise_variance(self.nanos / NANOS / sketch.sensitivity)

    def read(self, sketch: Sketch, cells: Cells, entropy: Entropy) -> NoisySums:
        return add_noise(sketch.sums(cells), sketch.sensitivity, self.nanos, entropy)


class Rho(msgspec.Struct, frozen=True):
    """A price in zero-concentrated differential privacy, which buys discrete Gaussian noise."""

    nanos: int

    def variance(self, sketch: Sketch) -> float:
        return sketch.squared_sensitivity * NANOS / (2 * self.nanos)

    def read(self, sketch: Sketch, cells: Cells, entropy: Entropy) -> NoisySums:
        exact = sketch.sums(cells)
        return add_gaussian_noise(exact, sketch.squared_sensitivity, self.nanos, entropy)


Price = Epsilon | Rho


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
    """Add discrete Gaussian noise, and wipe `exact`. Variance v costs squared_sensitivity / 2v."""
    variance = Fraction(squared_sensitivity * NANOS, 2 * rho_nanos)
    try:
        values = tuple(int(total) + discrete_gaussian(variance, entropy) for total in exact)
    finally:
        exact.fill(0)
    return NoisySums(values, squared_sensitivity, 0, rho_nanos=rho_nanos)


def noise_variance(rate: float) -> float:
    return 2 * math.exp(-rate) / math.expm1(-rate) ** 2
