"""Samplers that are exact on integers, fed by the operating system at the moment of use.

No generator stands in between: its state would be one more thing for an intruder to take, and it
could be run backwards to subtract the noise.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

# Returns that many random bytes. Only tests and benchmarks pass anything but the default.
Entropy = Callable[[int], bytes]


def _from_the_kernel(size: int) -> bytes:
    """`os.urandom` calls glibc, which from 2.41 on keeps a generator in the process's own memory.

    A copy of that would predict the next draws. `os.getrandom` makes the system call itself.
    """
    drawn = os.getrandom(size)
    while len(drawn) < size:
        drawn += os.getrandom(size - len(drawn))
    return drawn


SYSTEM_ENTROPY: Entropy = _from_the_kernel if hasattr(os, "getrandom") else os.urandom

Integers = NDArray[np.int64]


def weighted(weights: Sequence[int], count: int, entropy: Entropy) -> NDArray[np.intp]:
    """`count` independent draws, each `i` with probability exactly weights[i] / sum(weights).

    Outcome `i` owns weights[i] * scale of the 64-bit words. A word that nobody owns is drawn again.
    """
    ends = _ends(tuple(weights))
    draws = _owners(ends, count, entropy)
    (unowned,) = (draws == len(weights)).nonzero()
    while unowned.size:
        draws[unowned] = _owners(ends, unowned.size, entropy)
        unowned = unowned[draws[unowned] == len(weights)]
    return draws


def _owners(ends: NDArray[np.uint64], count: int, entropy: Entropy) -> NDArray[np.intp]:
    words = np.frombuffer(entropy(8 * count), "<u8")
    if ends.size == 2 and count > 200:  # the same as the search below, but faster for many
        passed: NDArray[np.intp] = np.add(words >= ends[0], words >= ends[1], dtype=np.intp)
        return passed
    return ends.searchsorted(words, side="right")


@functools.lru_cache(64)
def _ends(weights: tuple[int, ...]) -> NDArray[np.uint64]:
    """Where each outcome's words end. Weights are public."""
    scale = (2**64 - 1) // sum(weights)
    return np.cumsum(np.array(weights, np.uint64)) * np.uint64(scale)


def uniform_below(bound: int, entropy: Entropy) -> int:
    bits = (bound - 1).bit_length()
    while True:
        draw = int.from_bytes(entropy((bits + 7) // 8), "little") & ((1 << bits) - 1)
        if draw < bound:
            return draw


def two_sided_geometric(rate: Fraction, entropy: Entropy) -> int:
    """An integer z with probability proportional to exp(-rate * |z|).

    The method is that of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential
    Privacy" (2020): build a geometric variable of rate 1 / denominator from its remainder and its
    quotient, divide by the numerator, and give it a sign.
    """
    while True:
        remainder = uniform_below(rate.denominator, entropy)
        if not _exponential_coin(remainder, rate.denominator, entropy):
            continue
        quotient = 0
        while _exponential_coin(1, 1, entropy):
            quotient += 1
        magnitude = (quotient * rate.denominator + remainder) // rate.numerator
        negative = uniform_below(2, entropy)
        if magnitude or not negative:  # zero has one sign, or it would count twice
            return -magnitude if negative else magnitude


def discrete_gaussian(variance: Fraction, entropy: Entropy) -> int:
    """An integer z with probability proportional to exp(-z^2 / (2 * variance)).

    It is the same paper's method: propose a two-sided geometric, and accept it by an exact coin.
    """
    scale = math.isqrt(math.floor(variance)) + 1
    while True:
        draw = two_sided_geometric(Fraction(1, scale), entropy)
        whole, part = divmod((abs(draw) - variance / scale) ** 2 / (2 * variance), 1)
        if all(_exponential_coin(1, 1, entropy) for _ in range(whole)) and _exponential_coin(
            part.numerator, part.denominator, entropy
        ):
            return draw


def _exponential_coin(numerator: int, denominator: int, entropy: Entropy) -> bool:
    """True with probability exp(-x), for x = numerator / denominator in [0, 1].

    Coins of bias x/1, x/2, x/3, ... all succeed n times with probability x^n / n!, so the first
    failure is at an odd place with probability 1 - x + x^2/2 - ...
    """
    place = 1
    while uniform_below(denominator * place, entropy) < numerator:
        place += 1
    return place % 2 == 1


def two_sided_geometrics(rate: Fraction, count: int, entropy: Entropy) -> Integers:
    """The same sampler for a whole array, which can be wiped as Python's integers cannot.

    The rate's denominator must be below 2^50, which leaves room for any run of the coins.
    """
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


def discrete_gaussians(deviation: int, count: int, entropy: Entropy) -> Integers:
    """`discrete_gaussian` for a whole array, where the variance is this number's square.

    Proposals of that same scale are accepted with probability exp(-(|z| - scale)^2 / 2 scale^2).
    """
    assert deviation < 2**20
    draws, waiting, twice = np.zeros(count, np.int64), np.arange(count), 2 * deviation**2
    while waiting.size:
        proposals = two_sided_geometrics(Fraction(1, deviation), waiting.size, entropy)
        wholes, parts = np.divmod((np.abs(proposals) - deviation) ** 2, twice)
        kept = _exponential_coins(parts, twice, entropy)
        while (going := np.flatnonzero(kept & (wholes > 0))).size:
            kept[going] = _exponential_coins(np.ones(going.size, np.int64), 1, entropy)
            wholes[going] -= 1
        draws[waiting] = proposals
        for trace in (proposals, wholes, parts):
            trace.fill(0)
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
