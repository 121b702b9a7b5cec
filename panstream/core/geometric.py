"""The sampler of `samplers.two_sided_geometric`, for whole arrays. It is just as exact."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from panstream.core.samplers import Entropy

Integers = NDArray[np.int64]


def two_sided_geometrics(rate: Fraction, count: int, entropy: Entropy) -> Integers:
    """The rate's denominator must be below 2^50, which leaves room for any run of the coins."""
    assert rate.denominator < 2**50
    draws, waiting = np.zeros(count, np.int64), np.arange(count)
    while waiting.size:
        sizes = _uniforms(rate.denominator, waiting.size, entropy)
        kept = _exponential_coins(sizes, rate.denominator, entropy)
        going = np.arange(waiting.size)
        while going.size:
            going = going[_exponential_coins(np.ones(going.size, np.int64), 1, entropy)]
            sizes[going] += rate.denominator
        sizes //= rate.numerator
        signs = 1 - 2 * _uniforms(2, waiting.size, entropy)
        kept &= (sizes > 0) | (signs > 0)
        sizes *= signs
        draws[waiting] = sizes
        sizes.fill(0)
        signs.fill(0)
        waiting = waiting[~kept]
    return draws


def _uniforms(bound: int, count: int, entropy: Entropy) -> Integers:
    mask = (1 << (bound - 1).bit_length()) - 1
    draws, waiting = np.zeros(count, np.int64), np.arange(count)
    while waiting.size:
        draws[waiting] = np.frombuffer(entropy(8 * waiting.size), "<i8") & mask
        waiting = waiting[draws[waiting] >= bound]
    return draws


def _exponential_coins(
    numerators: Integers, denominator: int, entropy: Entropy
) -> NDArray[np.bool_]:
    coins, going, place = np.zeros(numerators.size, bool), np.arange(numerators.size), 1
    while going.size:
        coins[going] = place % 2 == 1
        going = going[_uniforms(denominator * place, going.size, entropy) < numerators[going]]
        place += 1
    return coins
