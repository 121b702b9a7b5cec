"""A survey: it names the values that many ids have, and no value that only one has.

Each id has one vote, so neighbours differ by a vote that moves between two values. That costs rho
where both values have other votes. A value with no other vote passes with probability delta.
"""

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction

import msgspec
import numpy as np

from panstream.core.budget.terms import Limit, Terms
from panstream.core.cells.sketch import Indices
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.core.placement import Words, hash_ids, hashed_slots
from panstream.core.samplers import Entropy, discrete_gaussians, uniform_below
from panstream.core.table import wipe
from panstream.core.verification import require, verify_terms

# Beyond this the price would round up to a billionth anyway.
MOST_DEVIATION = 31_623
_RANKS = 2**63 - 1


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    """All that is fixed before a survey sees a record. Only events of its span may vote."""

    query: str
    start_ms: int
    end_ms: int
    # The parameter sigma of the discrete Gaussian on each value's votes.
    deviation: int
    terms: Terms

    @property
    def rho_nanos(self) -> int:
        """The squared sensitivity, which is 2, over twice the variance."""
        return -(-NANOS // self.deviation**2)

    @property
    def delta(self) -> Fraction:
        """Its part of the surveys' half of delta, which is its part of their rho."""
        return Fraction(self.terms.limit.delta) / 2 * self.rho_nanos / self.terms.survey_nanos

    @property
    def threshold(self) -> int:
        """The count that a value must be above. One vote gets there by noise of at least this."""
        # A millionth is far more than the floats can be off by.
        most = math.log(self.delta) - 1e-6
        noises = range(1, 64 * self.deviation)
        return noises[bisect.bisect(noises, False, key=lambda z: self._log_tail(z) <= most)]

    def charge(self, ledger: Ledger, limit: Limit) -> None:
        """Pay for running it once, under the config's limit. Raises RefusedError."""
        verify_terms(self.terms)
        require(self.terms.limit == limit, "its budget is not the config's")
        require(self.start_ms < self.end_ms, "its times are out of order")
        require(1 <= self.deviation <= MOST_DEVIATION, "its noise has no price")
        require(self.rho_nanos <= self.terms.survey_nanos, "its terms leave it no delta")
        ledger.reserve_survey(self.query, self.terms, self.rho_nanos, (self.start_ms, self.end_ms))

    def run(
        self, users: Words, codes: Indices, values: Sequence[str], entropy: Entropy
    ) -> dict[str, int]:
        """The values that pass, sorted, with their noisy counts.

        The id with the hash `users[i]` had `values[codes[i]]` in some event. No value is listed
        twice.
        """
        votes = _votes(users, codes, values, uniform_below(2**64, entropy))
        (voted,) = votes.nonzero()
        counts = discrete_gaussians(self.deviation, voted.size, entropy)
        counts += votes[voted]
        passing = counts > self.threshold
        found = zip(voted[passing].tolist(), counts[passing].tolist(), strict=True)
        passed = dict(sorted((values[code], count) for code, count in found))
        wipe(votes, voted, counts, passing)
        return passed

    def _log_tail(self, least: int) -> float:
        """A bound on the logarithm of the chance of noise of at least this.

        The weights from there on fall faster than a geometric series of ratio exp(-least / v), and
        all weights add up to more than sqrt(2 pi v), by Poisson summation.
        """
        variance = self.deviation**2
        series = -(least**2) / (2 * variance) - math.log(-math.expm1(-least / variance))
        return series - math.log(2 * math.pi * variance) / 2


def _votes(users: Words, codes: Indices, values: Sequence[str], salt: int) -> Indices:
    """For each value, how many ids vote for it: those for which it has the least hash."""
    names = hash_ids(value.encode() for value in values)
    pairs = names.take(codes) ^ users
    ranks = hashed_slots(pairs, salt, _RANKS)
    order = np.lexsort((pairs, ranks, users))
    _, firsts = np.unique(users.take(order), return_index=True)
    chosen = codes.take(order.take(firsts))
    votes = np.bincount(chosen, minlength=len(values))
    wipe(names, pairs, ranks, order, firsts, chosen)
    return votes
