"""Draws a plan's noisy sums from histograms of cells, so that any number of users takes a moment.

Only the sketches are simulated; the planner and the estimators are the real ones. The number of
users is a Poisson draw, and each run is judged against the users that it drew.
"""

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import circulant
from scipy.stats import poisson

from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.density import Guard
from panstream.core.cells.incidence import Incidence
from panstream.core.cells.sketch import BitSketch
from panstream.core.epsilon import NANOS
from panstream.core.plan import AnySketch, Measurement, Plan
from panstream.core.prices import NoisySums, Price, Rho
from panstream.numerics.readings import Floats
from panstream.planning.planner import make_plan
from panstream.questions.catalogue import sizings

Counts = NDArray[np.int64]
Generator = np.random.Generator


class Run(NamedTuple):
    measurement: Measurement
    # Entry k is the users with k events. The last is those with that many or more.
    truth: Counts


def plan_for(**settings: Any) -> Plan:
    query = QueryConfig.model_validate({"name": "q", "window": "all"} | settings)
    return make_plan(query, Span(0, 1), bytes)


def simulate(plan: Plan, users: float, shape: Floats, generator: Generator) -> Run:
    layout, depth = plan.layout, max(plan.crop, plan.max_count) + 1
    capped = _pooled(shape, np.minimum(np.arange(shape.size), depth), depth + 1)
    truth, sums, unsampled = np.zeros(depth + 1, np.int64), [], float(users)
    for sketch in layout.sketches:
        load = users / layout.spread(sketch)
        if isinstance(sketch, Incidence | Cropped):
            modulus = sketch.modulus if isinstance(sketch, Incidence) else 1
            cells, drawn = _fill(sketch.size, load, shape, depth, modulus, generator)
        else:
            cells, drawn = _fill_bits(sketch.size, load, capped, generator)
        truth += drawn
        unsampled -= load * sketch.size
        exact = exact_sums(sketch, cells, generator)
        sums.append(released(sketch, exact, plan.allowance.final, plan.statistics, generator))
    truth += generator.poisson(max(unsampled, 0) * capped)
    measurement = Measurement(
        id="",
        plan=plan,
        sums=tuple(sums),
        as_of_ms=1,
        sequence=1,
        final=True,
        spent_nanos=plan.allowance.final_nanos,
        intrusions=0,
        flags=(),
    )
    return Run(measurement, truth)


def _pooled(shape: Floats, places: Counts, size: int) -> Floats:
    masses = np.bincount(places, shape, size)
    return np.asarray(masses / masses.sum(), float)


@cache
def _crowding(load: float) -> Floats:
    """The shares of cells with 0, 1, ... users."""
    shares = poisson.pmf(np.arange(int(load + 8 * load**0.5 + 8)), load)
    return np.asarray(shares / shares.sum(), float)


def _fill_bits(
    size: int, load: float, capped: Floats, generator: Generator
) -> tuple[Counts, Counts]:
    crowds = generator.multinomial(size, _crowding(load))
    users = int(crowds @ np.arange(crowds.size))
    return np.array([crowds[0], size - crowds[0]]), generator.multinomial(users, capped)


def _fill(
    size: int, load: float, shape: Floats, depth: int, modulus: int, generator: Generator
) -> tuple[Counts, Counts]:
    """Cells by their events, and their users by theirs. From `depth` on, events are only told
    apart modulo `modulus`. Each round gives one more user to the cells that still lack some.
    """

    def folded(counts: Counts) -> Counts:
        return np.where(counts < depth, counts, depth + (counts - depth) % modulus)

    states = np.arange(depth + modulus)
    each = _pooled(shape, folded(np.arange(shape.size)), states.size)
    crowds = generator.multinomial(size, _crowding(load))
    waiting = np.zeros(states.size, np.int64)
    users = np.zeros(states.size, np.int64)
    # The most crowded cells start first, so that all finish together.
    for joining in np.trim_zeros(crowds, "b")[:0:-1]:
        waiting[0] += joining
        held = np.flatnonzero(waiting)
        moves = generator.multinomial(waiting[held], each)
        users += moves.sum(axis=0)
        places = folded(held[:, None] + states)
        waiting = np.bincount(places.ravel(), moves.ravel(), states.size).astype(np.int64)
    waiting[0] += crowds[0]
    return waiting, np.append(users[:depth], users[depth:].sum())


def exact_sums(sketch: AnySketch, cells: Counts, generator: Generator) -> Counts:
    if isinstance(sketch, Incidence):
        start = np.array(sketch.weights, float)
        residues = np.bincount(np.arange(cells.size) % sketch.modulus, cells).astype(np.int64)
        held = np.flatnonzero(residues)
        rotated = circulant(start / start.sum()).T[held]
        return np.asarray(generator.multinomial(residues[held], rotated).sum(axis=0))
    assert isinstance(sketch, BitSketch)
    lie = sketch.lie_probability
    if not isinstance(sketch, Cropped):
        return np.array([generator.binomial(cells, [lie, 1 - lie]).sum()])
    by_counter = generator.multinomial(cells, np.full(sketch.crop, 1 / sketch.crop))
    fired = np.arange(cells.size)[:, None] > np.arange(sketch.crop)
    ones = generator.binomial(by_counter, np.where(fired, 1 - lie, lie))
    return np.asarray((2 * ones - by_counter).sum(axis=0))


def released(
    sketch: AnySketch,
    exact: Counts,
    price: Price,
    statistics: Collection[str],
    generator: Generator,
) -> NoisySums | None:
    if type(sketch) not in (Guard, *(sizing.kind for sizing in sizings(statistics))):
        return None
    nanos = price.nanos
    if isinstance(price, Rho):
        noise = gaussian_noise(price.variance(sketch), exact.size, generator)
        values = tuple((exact + noise).tolist())
        return NoisySums(values, sketch.squared_sensitivity, 0, rho_nanos=nanos)
    up, down = generator.geometric(-np.expm1(-nanos / NANOS / sketch.sensitivity), (2, exact.size))
    return NoisySums(tuple((exact + up - down).tolist()), sketch.sensitivity, nanos)


def gaussian_noise(variance: float, size: int, generator: Generator) -> Counts:
    """Discrete Gaussian noise. Rounding a normal draw would add a twelfth to its variance."""
    if variance > 25:
        return np.round(generator.normal(0, variance**0.5, size)).astype(np.int64)
    values = np.arange(-40, 41)
    up_to = np.cumsum(np.exp(-(values**2) / (2 * variance)))
    return np.asarray(values[up_to.searchsorted(up_to[-1] * generator.random(size))])
