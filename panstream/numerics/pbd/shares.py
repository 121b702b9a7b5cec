"""What the sums say of the true shares of users by their events, to measure a curve against.

The histogram pools the high counts, where a curve can be wholly wrong and still have the right
total. So those are read again, as finely as the sums tell them apart.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from panstream.numerics.forward import Forward, Points
from panstream.numerics.intervals import bounded
from panstream.numerics.pbd.distance import Parts, highest, lowest
from panstream.numerics.population import Population
from panstream.numerics.readings import Floats, Gaussian, Interval, Readings
from panstream.release import Estimate

_DIGITS = 4
# A run of high counts is read only if the curve has this much there.
_LEAST_MASS = 2e-4
# The bulk of a curve is where it has at least this share of its highest mass.
_BULK = 0.25
# Shares mean nothing unless the number of users stands this many standard errors above none.
_CLEAR_ERRORS = 4
# A run that is this many of a curve's standard deviations wide could hide any other curve.
_WIDEST_RUN = 3
# Before the sums are read, a load is taken to be within about this many times all the users'.
_VAGUE = 10


class Nearest(NamedTuple):
    """The fitted population that explains the sums best."""

    population: Points
    load: float
    masses: Floats


class Shares:
    """Entry k of a curve's masses is its share of users with k events."""

    def __init__(
        self,
        users: Population,
        universe_size: int | None,
        readings: Readings,
        forward: Forward,
        nearest: Nearest,
    ) -> None:
        self._readings, self._forward, self._nearest = readings, forward, nearest
        self._size = users.histogram.size
        # A curve over a universe that is too small describes nobody.
        known = None if "universe_exceeded" in users.flags else users.unconstrained
        self._pooled = _shares(known, universe_size) if known else None
        absent = max((universe_size or 0) - users.histogram.sum(), 0)
        self._seen = np.append(absent, users.histogram)

    def distance(self, masses: Floats) -> Estimate:
        """The curve's distance from the released histogram, in an interval for the true one.

        It is raised to the low end where the histogram hides what the sums show.
        """
        low, high = self._bounds(masses)
        value = max(self._from_histogram(masses), low)
        return bounded(value, low, high, most=1, digits=_DIGITS)

    def _from_histogram(self, masses: Floats) -> float:
        """The users whom the histogram pools are spread as the nearest fit has them."""
        if not self._seen.any():
            return 1.0
        seen, tail = self._seen / self._seen.sum(), self._nearest.masses[self._size :]
        seen = np.append(seen[:-1], seen[-1] * tail / max(tail.sum(), 1e-300))
        return round(float(np.maximum(masses - seen, 0).sum()), _DIGITS)

    def _bounds(self, masses: Floats) -> Interval:
        """Pooling hides distance and noise alike, so any pooling gives a low end."""
        if not self._pooled:
            return 0, 1
        curve = np.append(masses[: self._size], masses[self._size :].sum())
        pooled = Parts(curve, self._pooled, np.zeros(curve.size))
        runs = self._runs()
        first = max(run.start for run in runs if run.start <= self._size)
        singles = pooled.only(np.arange(curve.size) < first)
        high = self._high_counts(masses, runs, first)
        bulk = high.only(high.curve > _BULK * high.curve.max(initial=0)).as_one()
        low = max(map(lowest, (pooled, singles.beside(bulk), singles.beside(high))))
        # Even users who follow the curve scatter about it, which inside a run cannot be seen.
        hidden = np.concatenate(
            [[], *(masses[run] for run in runs if run.start >= first and len(run) > 1)]
        )
        scatter = np.sqrt(hidden / max(self._seen.sum(), 1)).sum() / 2
        return low, min(highest(singles.beside(high)) + scatter, 1)

    def _runs(self) -> list[range]:
        """Counters tell all the counts in their reach apart. A keeper sums high ones in runs."""
        if self._readings.moduli:
            edges = np.arange(1, self._forward.reach + 2)
        else:
            changes = np.diff(self._readings.on_counts, append=0).any(axis=0)
            edges = np.flatnonzero(changes) + 1
        return [range(*ends) for ends in pairwise(edges.tolist())]

    def _high_counts(self, masses: Floats, runs: list[range], first: int) -> Parts:
        """The true shares of the runs from `first` on in which the curve has users."""
        counts = np.arange(masses.size)
        widest = _WIDEST_RUN * math.sqrt(masses @ (counts - masses @ counts) ** 2)
        high = [
            run
            for run in runs
            if run.start >= first and len(run) <= max(widest, 1) and masses[run].sum() > _LEAST_MASS
        ]
        if not high:
            return Parts(np.zeros(0), Gaussian(np.zeros(0), np.zeros((0, 0))), np.zeros(0))
        curve, near = (
            np.array([own[run].sum() for run in high]) for own in (masses, self._nearest.masses)
        )
        moves = self._moves([*high, *(run for run in runs if run.start < first)])
        to_shares = np.eye(len(high), moves.mean.size)
        if not self._forward.known_load:
            to_shares -= near[:, None]
        wrapped = 0.0
        if len(self._readings.moduli) == 1:
            # A counter cannot tell k from k plus its prime. A long tail lies on all residues, and
            # the emptiest quarter of them shows how thickly.
            prime = self._readings.moduli[0]
            to_shares[:, -1] += 1 / prime
            residues = np.bincount(counts % prime, self._nearest.masses)
            wrapped = float(np.sort(residues)[: prime // 4].mean())
        change = moves.through(to_shares)
        return Parts(
            curve, Gaussian(near + change.mean, change.covariance), np.full(len(high), wrapped)
        )

    def _moves(self, runs: list[range]) -> Gaussian:
        """The shares of users that the nearest fit lacks in each run, and last at all other counts.

        It is least squares on the model's tangent there. The tangent is as rough as that fit is,
        so the errors grow with its misfit.
        """
        forward, (population, load, _) = self._forward, self._nearest
        terms = [(forward.points[:, None] ** np.array(run)).mean(axis=1) - 1 for run in runs]
        elsewhere = np.where(np.isclose(forward.points, 1), 0, -1)
        slopes = load * forward.slopes(population, np.column_stack([*terms, elsewhere]))
        inverse = np.linalg.pinv(np.vstack([slopes, np.eye(len(runs) + 1) / _VAGUE]))
        residuals = forward.residuals(population)
        roughness = max(float(np.mean(residuals**2)), 1)
        return Gaussian(inverse[:, : residuals.size] @ residuals, roughness * inverse @ inverse.T)


def _shares(users: Gaussian, universe_size: int | None) -> Gaussian | None:
    """The shares with 0, 1, ... events, the last pooled. None if there may be no users."""
    size, total = users.mean.size, float(users.mean.sum())
    if universe_size:
        shares = users.through(np.vstack([-np.ones(size), np.eye(size)]) / universe_size)
        return Gaussian(shares.mean + np.eye(size + 1)[0], shares.covariance)
    if total <= _CLEAR_ERRORS * math.sqrt(max(users.covariance.sum(), 0)):
        return None
    slopes = np.vstack([np.zeros(size), np.eye(size) - users.mean[:, None] / total]) / total
    return Gaussian(np.append(0, users.mean / total), users.through(slopes).covariance)
