"""Plays the observer against the learner's real noise, on lists that differ in one sample.

The observer is given the noisy histogram and its bins, from which all the rest is computed.
"""

from collections.abc import Callable, Iterator

import numpy as np

from panstream.core.epsilon import NANOS
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.tools.audit.bounds import loss_at_least
from panstream.tools.audit.users import ERROR_RATE, Finding
from panstream.tools.pbd.noise import noisy_histogram

# The coins, the samples in common, and the two values of the other one. The first case has one
# bin for each count. In the second, that sample also tips the lower quantile across a gap.
_CASES = {
    "learn-pbd, sparse": (2, [0, 1, 1, 2] * 5, (0, 2)),
    "learn-pbd, trimmed": (40, [0] * 5 + [20] * 14, (0, 20)),
}


def audit_learner(
    trials: int,
    on_trials: Callable[[int], None] = lambda _: None,
    entropy: Entropy = SYSTEM_ENTROPY,
) -> Iterator[Finding]:
    for name, (coins, common, pair) in _CASES.items():
        rows = []
        for _ in range(trials):
            rows.append([_observe(common, own, pair, coins, entropy) for own in pair])
            on_trials(1)
        one, other = np.array(rows).transpose(1, 0, 2)
        bound = loss_at_least(one, other, ERROR_RATE)
        yield Finding(name, "noisy histogram", bound, 1.0)


def _observe(
    common: list[int], own: int, pair: tuple[int, int], coins: int, entropy: Entropy
) -> list[int]:
    """Where the bins begin and end, and whether each bin in question is above what is common."""
    histogram = noisy_histogram(np.array([*common, own]), coins, NANOS, entropy)
    edges = histogram.edges
    places, known = (np.searchsorted(edges, values, side="right") - 1 for values in (pair, common))
    above = [histogram.sums.values[place] > np.sum(known == place) for place in places]
    return [int(edges[1]), int(edges[-2]), *map(int, above)]
