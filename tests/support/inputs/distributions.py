"""Exact distributions of the real samplers, found by feeding them chosen random words.

Nothing here looks at a sketch's weights. It calls `start` and `update` on a single cell, with an
entropy source that returns one chosen 64-bit word, and bisects for the words where the outcome
changes. Each outcome owns one run of words, which `test_samplers.py` checks.
"""

from collections import defaultdict
from fractions import Fraction
from functools import cache

import numpy as np
from msgspec.structs import replace

REDRAWN = "redrawn"


class _SecondDrawError(Exception):
    pass


def outcome_of(draw, word):
    words = [word.to_bytes(8, "little")]

    def entropy(size):
        if size == 0:
            return b""
        if not words:
            raise _SecondDrawError
        assert size == 8
        return words.pop()

    try:
        return draw(entropy)
    except _SecondDrawError:
        return REDRAWN


def distribution_of(draw):
    """`draw(entropy)` may take one word, or take another when it rejects the first."""
    words, first = defaultdict(int), 0
    while first < 2**64:
        outcome = outcome_of(draw, first)
        last, beyond = first, 2**64
        while beyond - last > 1:
            middle = (last + beyond) // 2
            last, beyond = (
                (middle, beyond) if outcome_of(draw, middle) == outcome else (last, middle)
            )
        words[outcome] += beyond - first
        first = beyond
    words.pop(REDRAWN, None)
    total = sum(words.values())
    return {outcome: Fraction(count, total) for outcome, count in words.items()}


@cache
def start_distribution(sketch):
    single = replace(sketch, size=1)
    return distribution_of(lambda entropy: int(single.start(entropy)[0]))


@cache
def _transition(sketch, value, events):
    def draw(entropy):
        cells = np.array([value], sketch.dtype)

        def same_word_for_each_repeat(size):
            return entropy(8) * (size // 8) if size else b""

        replace(sketch, size=1).update(
            cells, np.zeros(events, np.intp), 1, same_word_for_each_repeat
        )
        return int(cells[0])

    return distribution_of(draw)


def after_batch(sketch, distribution, events):
    result = defaultdict(Fraction)
    for value, probability in distribution.items():
        for outcome, chance in _transition(sketch, value, events).items():
            result[outcome] += probability * chance
    return dict(result)


def histories(sketch):
    """Every distribution that a cell can ever have: events are added until one repeats."""
    reached = [start_distribution(sketch)]
    while (following := after_batch(sketch, reached[-1], 1)) not in reached:
        reached.append(following)
    return reached


def worst_ratio(distributions):
    values = set().union(*distributions)
    columns = [[distribution.get(value, 0) for distribution in distributions] for value in values]
    return max(max(column) / min(column) if min(column) else float("inf") for column in columns)


def exp_from_below(exponent):
    """A partial sum of the series, in exact arithmetic."""
    total, term = Fraction(0), Fraction(1)
    for place in range(1, 200):
        total += term
        term *= exponent / place
    return total
