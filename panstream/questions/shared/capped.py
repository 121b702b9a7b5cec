"""What amounts and event totals share: each adds up users' totals, none of them above a cap."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from panstream.core.cells.amounts import Amounts, Tallies
from panstream.core.plan import Measurement
from panstream.numerics.amounts.counters import counted_totals
from panstream.numerics.amounts.totals import Totals
from panstream.numerics.intervals import BOUNDLESS, Normal
from panstream.numerics.masked.capped import masked_totals
from panstream.numerics.noise import NoiseModel
from panstream.numerics.readings import Floats
from panstream.questions.question import Room
from panstream.questions.shared.counts import Measured

_MOST_BINS = 32
# The standard error, in caps, that a released total has from being rounded.
_ROUNDING = 0.003
# What the count at the cap weighs among a window's readings. It gets an eighth of an amount's rho.
AT_CAP_WEIGHT = 0.12


def best_bins(room: Room, sketch: Amounts, names: Collection[str], fewest: int = 1) -> int:
    """More bins undo collisions better and give finer quantiles, but each has noise."""
    bins, noise = fewest, room.allowance.final.variance(sketch)
    if noise < room.size:
        bins = max(bins, 2)
    # Four bins tell the users at the cap far better than two, and cost the total under 8% here.
    is_early = any(name in room.required.interim for name in names)
    noisiest = room.allowance.interim if is_early else room.allowance.final
    if 20 * max(noise, noisiest.variance(sketch)) < room.size:
        bins = max(bins, 4)
    while bins < _MOST_BINS and 2 * bins * noise < 0.05 * room.size:
        bins *= 2
    return bins


def total_variance(model: NoiseModel, sketch: Amounts, typical: float) -> Floats:
    """The variance of the capped total, relative to it, if the mean user has so much of the cap."""
    layout, users = model.layout, model.users
    spread = layout.spread(sketch)
    load = typical * (min(users / spread, 1) if layout.dense else users / spread)
    fired = load if layout.dense else -math.expm1(-load)
    sign = sketch.contrast * (2 * fired - 1)
    noise = 1 - sign**2 + sketch.bins * model.price.variance(sketch) / sketch.size
    slope = 1 if layout.dense else 1 - fired
    variance = noise / (2 * sketch.contrast * slope * load) ** 2 / sketch.size - 1 / users
    return np.array([max(variance, model.least)])


def as_figure(totals: Totals, cap: float, flags: Iterable[str]) -> Measured:
    """The total as a ratio needs it. `flags` are those that are about it."""
    value = cap * totals.widened.value
    variance = min(cap**2 * (totals.widened.variance + _ROUNDING**2), BOUNDLESS)
    doubt, together = cap * totals.doubt, min(totals.covariance, 0)
    return Measured(value, value, variance, cap, tuple(flags), cap, True, doubt, together)


def totals_of(measurement: Measurement, users: Normal, kind: type[Amounts]) -> Totals | None:
    """The totals that this kind of cell measures, or that a keeper reads in its place."""
    if measurement.plan.masked:
        return masked_totals(measurement, users, of_events=kind is Tallies)
    read = measurement.read(kind)
    return counted_totals(measurement.plan.layout, *read[0], users) if read else None
