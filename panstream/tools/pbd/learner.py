"""Learns the `pbd` object of a release from samples, with a mixture where no one PBD fits."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls
from scipy.stats import binom, poisson

from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.errors import PanstreamError
from panstream.numerics.pbd.shapes import Shape, binomial, translated_poisson
from panstream.release import Component, Mass, Mixture, Pbd
from panstream.tools.checks import check_whole, epsilon_nanos
from panstream.tools.pbd.coins import Floats, pbd_pmf
from panstream.tools.pbd.cover import tournament_winner
from panstream.tools.pbd.evidence import Evidence
from panstream.tools.pbd.hypotheses import choose_hypothesis, cumulants
from panstream.tools.pbd.noise import Counts, NoisyHistogram, noisy_histogram

MOST_TRIALS = 10**7
# The listed masses leave out no more than this at each end.
_UNLISTED = 5e-6
_LEAST_LISTED = 1e-12

_MOST_COMPONENTS = 8
# A component joins if it takes this much off the chi-squared misfit.
_WORTH = 6
# With more coins than this, a component is a Poisson, which lists none.
_MOST_LISTED_COINS = 1000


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
    components = _best_mixture(evidence)
    mixed = np.sum([weight * _masses_of(item, evidence.trials) for weight, item in components], 0)
    return Mixture(
        components=[_component(weight, shape) for weight, shape in components],
        pmf=listed(mixed),
        distance=evidence.distance(evidence.binned(mixed)),
    )


def _component(weight: float, shape: Shape) -> Component:
    # A million coins need more digits than a release gives its few.
    coins = np.array(shape.probabilities)
    return Component(
        weight=round(weight, 6),
        form=shape.form,
        mean=round(shape.mean, 6),
        variance=round(shape.variance, 6),
        probabilities=np.round(coins, 5 + len(str(coins.size))).tolist(),
    )


def _whole(samples: ArrayLike, trials: int) -> Counts:
    # Whether a sample is in range is private, so it is not checked here.
    try:
        values = np.asarray(samples, float)
    except (TypeError, ValueError):
        raise PanstreamError("samples: give one list of whole numbers") from None
    if values.ndim != 1 or not values.size:
        raise PanstreamError("samples: give one list of whole numbers, with at least one")
    if (bad := ~np.isfinite(values) | (values != np.floor(values))).any():
        raise PanstreamError(f"samples: number {np.argmax(bad) + 1:,} is not a whole number")
    return np.asarray(np.clip(values, -1, trials + 1), np.int64)


def _best_mixture(evidence: Evidence) -> list[tuple[float, Shape]]:
    """Adds the component that helps most, for as long as one helps."""
    shapes = _shapes(evidence)
    errors = evidence.errors(evidence.denoised())
    terms = np.array([np.diff(_below(shape, evidence.edges)) for shape in shapes]).T
    # A last, firm row makes the weights add up to 1.
    firmly = 10 / errors.min()
    matrix = np.vstack([terms / errors[:, None], np.full(len(shapes), firmly)])
    target = np.append(evidence.shares / errors, firmly)

    def fit(members: list[int]) -> tuple[float, dict[int, float]]:
        weights, norm = nnls(matrix[:, members], target, maxiter=1000)
        return norm**2, {at: float(w) for at, w in zip(members, weights, strict=True) if w > 0}

    misfit, chosen = np.inf, dict[int, float]()
    while len(chosen) < _MOST_COMPONENTS:
        options = (fit([*chosen, at]) for at in range(len(shapes)) if at not in chosen)
        better, members = min(options, key=lambda option: option[0])
        if better > misfit - _WORTH:
            break
        misfit, chosen = better, members
    components = [(weight / sum(chosen.values()), shapes[at]) for at, weight in chosen.items()]
    return sorted(components, key=lambda component: component[1].mean)


def _masses_of(shape: Shape, trials: int) -> Floats:
    # A Poisson's mass above `trials` is moved down to it.
    return np.diff(_below(shape, np.arange(trials + 2)))


def _shapes(evidence: Evidence) -> list[Shape]:
    """The widest PBD at each of many means, and single values where a bin holds just one."""
    edges, trials = evidence.edges, evidence.trials
    places = np.linspace(0, edges.size - 1, 4 * _MOST_COMPONENTS + 2 * edges.size)
    means = np.unique(np.interp(places, np.arange(edges.size), np.minimum(edges, trials))).tolist()
    if trials > _MOST_LISTED_COINS:
        return [translated_poisson(0, mean) for mean in means]
    values = edges[:-1][np.diff(edges) == 1].tolist()
    wide = [binomial(trials, mean / trials) for mean in means if 0 < mean < trials]
    return [*wide, *(Shape("sparse", sure=value) for value in values)]


def _below(shape: Shape, edges: Counts) -> Floats:
    counts = edges - 1 - shape.sure
    if shape.coins:
        below = binom.cdf(counts, shape.copies, shape.coins[0])
    else:
        below = poisson.cdf(counts, shape.rate)
    return np.append(below[:-1], 1)
