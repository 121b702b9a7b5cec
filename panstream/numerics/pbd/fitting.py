"""The `pbd` object of a release."""

import numpy as np

from panstream.core.plan import Measurement, Plan
from panstream.numerics.forward import Forward
from panstream.numerics.pbd.mixture import best_mixture
from panstream.numerics.pbd.shapes import Shape, grid
from panstream.numerics.pbd.single import best_fit, judge
from panstream.numerics.readings import Floats, take_readings
from panstream.release import Component, Mass, Mixture, Pbd

_DIGITS = 6
# The listed masses stop once no more than this is left.
_UNLISTED = 1e-5


def fit_pbd(measurement: Measurement, histogram: Floats) -> Pbd:
    """Fit a PBD to the sums, and measure it against `histogram`, the users by their events."""
    plan, readings = measurement.plan, take_readings(measurement, for_fitting=True)
    forward = Forward(readings, plan)
    shapes = grid(highest_mean=0.95 * forward.reach)
    fit = best_fit(forward, shapes, load=histogram.sum() / plan.layout.spread())
    fits, inconclusive = judge(forward, fit)

    def pmf_of(shape: Shape) -> Floats:
        masses = shape.pmf(max(3 * forward.reach, histogram.size + 1))
        if plan.universe_size is None:
            masses[0] = 0
        return masses / float(masses.sum())

    mixture = None
    if not fits:
        components = best_mixture(forward, shapes, fit).weights_and_shapes
        mixed = np.sum([weight * pmf_of(shape) for weight, shape in components], axis=0)
        mixture = Mixture(
            components=[_component(weight, shape) for weight, shape in components],
            pmf=_listed(mixed, plan),
            distance=_distance(mixed, histogram, plan),
        )
    single, masses = _component(1, fit.shape), pmf_of(fit.shape)
    return Pbd(
        form=single.form,
        mean=single.mean,
        variance=single.variance,
        probabilities=single.probabilities,
        pmf=_listed(masses, plan),
        distance=_distance(masses, histogram, plan),
        fits=fits,
        inconclusive=inconclusive,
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


def _distance(masses: Floats, histogram: Floats, plan: Plan) -> float:
    """Total variation, with the counts that the histogram pools taken as one."""
    absent = max(plan.universe_size - histogram.sum(), 0) if plan.universe_size else 0
    seen = np.concatenate([[absent], histogram])
    if not seen.any():
        return 1.0
    fitted = np.append(masses[: histogram.size], masses[histogram.size :].sum())
    return round(float(np.abs(fitted - seen / seen.sum()).sum() / 2), 4)
