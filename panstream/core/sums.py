"""Release noise: the only way from a sketch to an estimator."""

import math
from fractions import Fraction

import msgspec
import numpy as np
from numpy.typing import NDArray

from panstream.core.epsilon import NANOS
from panstream.core.samplers import Entropy, two_sided_geometric


class NoisySums(msgspec.Struct, frozen=True, omit_defaults=True):
    """A sketch's sums after release noise. They may be stored, published and computed on."""

    values: tuple[int, ...]
    sensitivity: int
    epsilon_nanos: int
    # How many draws of noise each value holds: one for every shard whose sums were added.
    draws: int = 1

    @property
    def noise_variance(self) -> float:
        return self.draws * noise_variance(self.epsilon_nanos / NANOS / self.sensitivity)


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


def noise_variance(rate: float) -> float:
    return 2 * math.exp(-rate) / math.expm1(-rate) ** 2
