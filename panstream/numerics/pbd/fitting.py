"""The `pbd` object of a release."""

from functools import cache

import numpy as np

from panstream.core.plan import Measurement, Plan
from panstream.numerics.forward import Forward
from panstream.numerics.pbd.mixture import Blend, best_mixture
from panstream.numerics.pbd.shapes import Shape, grid
from panstream.numerics.pbd.shares import Nearest, Shares
from panstream.numerics.pbd.single import best_fit
from panstream.numerics.population import Population
from panstream.numerics.readings import Floats, take_readings
from panstream.release import Component, Mass, Mixture, Pbd

# A curve fits if it misplaces at most this share of the users who came.
CLOSE = 0.1
_DIGITS = 6
# The listed masses stop once no more than this is left.
_UNLISTED = 1e-5


def fit_pbd(measurement: Measurement, users: Population) -> Pbd:
    """Fit a PBD to the sums, and say how far it is from the users' true shares."""
    plan, readings = measurement.plan, take_readings(measurement, for_fitting=True)
    forward = Forward(readings, plan)
    shapes = grid(highest_mean=0.95 * forward.reach)
    fit = best_fit(forward, shapes, load=users.histogram.sum() / plan.layout.spread())
    alone = Blend([(1.0, fit.shape)], fit.load, fit.misfit)
    blend = cache(lambda: best_mixture(forward, shapes, fit))

    def pmf_of(mixed: Blend) -> Floats:
        size = max(3 * forward.reach, users.histogram.size + 1)
        parts = np.array([shape.pmf(size) for _, shape in mixed.weights_and_shapes])
        if plan.universe_size is None:
            parts[:, 0] = 0
        weights = np.array([weight for weight, _ in mixed.weights_and_shapes])
        masses: Floats = weights / parts.sum(axis=1) @ parts
        return masses

    best = alone if forward.explains(fit.misfit, fit.parameters) else blend()
    terms = [weight * forward.term(shape) for weight, shape in best.weights_and_shapes]
    nearest = Nearest(best.load * np.sum(terms, axis=0), best.load, pmf_of(best))
    shares = Shares(users, plan.universe_size, readings, forward, nearest)

    single, masses = _component(1, fit.shape), pmf_of(alone)
    distance, mixture = shares.distance(masses), None
    # In a universe that is mostly absent, any curve is right about most of its members.
    came = float(users.histogram.sum()) / plan.universe_size if plan.universe_size else 1
    close = CLOSE * min(came, 1)
    if distance.high > close:
        mixed = pmf_of(blend())
        apart = shares.distance(mixed)
        mixture = Mixture(
            components=[_component(*component) for component in blend().weights_and_shapes],
            pmf=_listed(mixed, plan),
            distance=apart.value,
            distance_low=apart.low,
            distance_high=apart.high,
        )
    return Pbd(
        form=single.form,
        mean=single.mean,
        variance=single.variance,
        probabilities=single.probabilities,
        pmf=_listed(masses, plan),
        distance=distance.value,
        distance_low=distance.low,
        distance_high=distance.high,
        fits=distance.high <= close,
        inconclusive=distance.low <= close < distance.high,
        mixture=mixture,
    )


def _component(weight: float, shape: Shape) -> Component:
    return Component(
        weight=round(weight, _DIGITS),
        form=shape.form,
        mean=round(shape.mean, _DIGITS),
        variance=round(shape.variance, _DIGITS),
        probabilities=[round(probability, _DIGITS) for probability in shape.probabilities],
    )


def _listed(masses: Floats, plan: Plan) -> list[Mass]:
    last = max(plan.max_count, int(np.searchsorted(np.cumsum(masses), 1 - _UNLISTED)))
    first = 0 if plan.universe_size else 1
    return [Mass(k=k, p=round(float(masses[k]), _DIGITS)) for k in range(first, last + 1)]
