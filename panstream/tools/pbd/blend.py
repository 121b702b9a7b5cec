"""A small mixture of PBDs, for samples that no single one explains."""

import numpy as np
from scipy.optimize import nnls
from scipy.stats import binom, poisson

from panstream.numerics.pbd.shapes import Shape, binomial, translated_poisson
from panstream.tools.pbd.coins import Floats
from panstream.tools.pbd.evidence import Evidence
from panstream.tools.pbd.noise import Counts

_MOST_COMPONENTS = 8
# A component joins if it takes this much off the chi-squared misfit.
_WORTH = 6
# With more coins than this, a component is a Poisson, which lists none.
_MOST_LISTED_COINS = 1000


def best_mixture(evidence: Evidence) -> list[tuple[float, Shape]]:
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


def masses_of(shape: Shape, trials: int) -> Floats:
    """A Poisson's mass above `trials` is moved down to it."""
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
