"""From samples to the `pbd` object of a release."""

import numpy as np
from numpy.typing import ArrayLike

from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.errors import PanstreamError
from panstream.numerics.pbd.shapes import Shape
from panstream.release import Component, Mass, Mixture, Pbd
from panstream.tools.pbd.blend import best_mixture, masses_of
from panstream.tools.pbd.coins import Floats, pbd_pmf
from panstream.tools.pbd.cover import tournament_winner
from panstream.tools.pbd.evidence import Evidence
from panstream.tools.pbd.hypotheses import choose_hypothesis, cumulants
from panstream.tools.pbd.noise import Counts, NoisyHistogram, noisy_histogram
from panstream.tools.settings import check_whole, epsilon_nanos

MOST_TRIALS = 10**7
# The listed masses leave out no more than this at each end.
_UNLISTED = 5e-6
_LEAST_LISTED = 1e-12


def learn_pbd(samples: ArrayLike, *, trials: int, epsilon: float) -> Pbd:
    """A PBD of at most `trials` coins. The result is epsilon-private for each sample."""
    check_whole("trials", trials, 1, MOST_TRIALS)
    nanos, trials = epsilon_nanos(epsilon), int(trials)
    return fit(noisy_histogram(_whole(samples, trials), trials, nanos, SYSTEM_ENTROPY))


def fit(histogram: NoisyHistogram) -> Pbd:
    evidence = Evidence.of(histogram)
    shape = tournament_winner(evidence, cumulants(choose_hypothesis(evidence)))
    masses = pbd_pmf(shape.probabilities)
    binned = evidence.binned(masses)
    fits = evidence.explains(binned)
    mixture = None if fits else _mixture(evidence)
    return record(shape, listed(masses), evidence.distance(binned), fits=fits, mixture=mixture)


def record(
    shape: Shape, pmf: list[Mass], distance: float, *, fits: bool, mixture: Mixture | None = None
) -> Pbd:
    single = _component(1, shape)
    return Pbd(
        form=single.form,
        mean=single.mean,
        variance=single.variance,
        probabilities=single.probabilities,
        pmf=pmf,
        distance=distance,
        fits=fits,
        mixture=mixture,
    )


def listed(masses: Floats, first: int = 0) -> list[Mass]:
    low, high = np.searchsorted(np.cumsum(masses), [_UNLISTED, masses.sum() - _UNLISTED])
    counts = low + np.flatnonzero(masses[low : high + 1] > _LEAST_LISTED)
    return [Mass(k=first + k, p=float(f"{masses[k]:.6g}")) for k in counts.tolist()]


def _mixture(evidence: Evidence) -> Mixture:
    components = best_mixture(evidence)
    mixed = np.sum([weight * masses_of(item, evidence.trials) for weight, item in components], 0)
    return Mixture(
        components=[_component(weight, shape) for weight, shape in components],
        pmf=listed(mixed),
        distance=evidence.distance(evidence.binned(mixed)),
    )


def _component(weight: float, shape: Shape) -> Component:
    """A million coins need more digits than a release gives its few."""
    coins = np.array(shape.probabilities)
    return Component(
        weight=round(weight, 6),
        form=shape.form,
        mean=round(shape.mean, 6),
        variance=round(shape.variance, 6),
        probabilities=np.round(coins, 5 + len(str(coins.size))).tolist(),
    )


def _whole(samples: ArrayLike, trials: int) -> Counts:
    """Whether a sample is in range is private, so it is not checked here."""
    try:
        values = np.asarray(samples, float)
    except (TypeError, ValueError):
        raise PanstreamError("samples: give one list of whole numbers") from None
    if values.ndim != 1 or not values.size:
        raise PanstreamError("samples: give one list of whole numbers, with at least one")
    if (bad := ~np.isfinite(values) | (values != np.floor(values))).any():
        raise PanstreamError(f"samples: number {np.argmax(bad) + 1:,} is not a whole number")
    return np.asarray(np.clip(values, -1, trials + 1), np.int64)
