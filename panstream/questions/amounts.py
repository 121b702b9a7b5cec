"""Amounts: the total, the mean and the quantiles of what each user spent, up to a cap.

The counters' values are pooled into bins. A bin's sum averages over its values, which is as if
every total were rounded at random to the edge of a bin. So the sums are read like counts of events.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError
from panstream.core.cells.amounts import Amounts
from panstream.core.cells.sketch import Indices
from panstream.core.epsilon import HEAVY, light_weight
from panstream.core.keeper.readings import CappedSum, Histogram
from panstream.core.plan import Plan
from panstream.core.prices import NoisySums
from panstream.core.samplers import Entropy
from panstream.numerics.intervals import BOUNDLESS, ERRORS, Normal, around, bounded, ratio
from panstream.numerics.lp import at_least_rows, monotone_histogram
from panstream.numerics.masked.capped import amount_digits, masked_amount
from panstream.numerics.noise import NoiseModel
from panstream.numerics.quantiles import quantiles
from panstream.numerics.readings import Floats, Gaussian, at_most
from panstream.numerics.users import undo_collisions
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import (
    Answers,
    Fields,
    Observation,
    Question,
    Room,
    Sizing,
    Statistic,
    Wanted,
    Weigher,
)
from panstream.questions.users import DENSITY
from panstream.release import Amount, Estimate, Quantile

NAMES = {"amount", "amount_quantiles"}
# An amount is counted in this many units of the cap. The cell's weights still fit in one draw.
UNITS = 1024
_MOST_BINS, _QUANTILE_BINS = 32, 16
# Users who share a masked cell share its cap, so those tables are kept nearly empty.
_CELLS_PER_USER = 32
# Plans assume that the mean user's amount is this share of the cap.
_TYPICAL = 0.4
# With a keeper, one event counts for at most this many caps, so that a refund can undo it.
_MOST_CAPS = 2**15
# Amounts that share a cell add up before they are rounded, and not after as the correction for
# collisions assumes. This much of the correction, over the number of bins, is taken as error.
_DOUBT = 0.3
# A falling fit pools neighbouring bins, and so errs about this much of what one bin does.
_POOLING = 0.7


def _counters(room: Room) -> list[Amounts]:
    """Choose the bins. More undo collisions better and give finer quantiles, but each has noise."""
    light = light_weight(room.allowance.state_nanos)
    sketch = Amounts(light, HEAVY, UNITS, 1, size=room.size, stride=room.stride)
    noise = room.allowance.final.variance(sketch)
    bins = _QUANTILE_BINS if room.required.asks("amount_quantiles") else 1
    if noise < room.size:
        bins = max(bins, 2)
    while bins < _MOST_BINS and 2 * bins * noise < 0.05 * room.size:
        bins *= 2
    return [replace(sketch, bins=bins)]


def _variance(model: NoiseModel) -> Floats:
    """The variance of the capped total, relative to it."""
    layout, users = model.layout, model.users
    (sketch,) = layout.of(Amounts)
    spread = layout.spread(sketch)
    load = _TYPICAL * (min(users / spread, 1) if layout.dense else users / spread)
    fired = load if layout.dense else -math.expm1(-load)
    sign = sketch.contrast * (2 * fired - 1)
    noise = 1 - sign**2 + sketch.bins * model.price.variance(sketch) / sketch.size
    slope = 1 if layout.dense else 1 - fired
    variance = noise / (2 * sketch.contrast * slope * load) ** 2 / sketch.size - 1 / users
    return np.array([max(variance, model.least)])


_CELLS = Sizing(
    Amounts,
    _counters,
    shares=lambda _: (0.5, 1, 1.5, 2, 3),
    values=lambda _: 2 * UNITS,
    factors=(1.6, 4),
)
_TOTAL = Statistic(
    "amount",
    (DENSITY, _CELLS),
    _variance,
    12,
    "their amounts, up to {query.amount.cap:g} each",
    "amount",
    rests_on=("distinct_users",),
    survives_intrusion=False,
    masked_variance=lambda model: (
        model.noise(CappedSum) / (_TYPICAL * UNITS) ** 2
        + (0.06 * model.load) ** 2
        + model.collisions
    ),
)


class AmountQuestion(Question):
    statistics = (
        _TOTAL,
        _TOTAL._replace(name="amount_quantiles", weight=6, heading="", made_of="amount"),
    )
    figures = (
        Figure(
            "amount.total",
            Form.QUANTITY,
            "The sum of the users' capped amounts",
            Place.HEADLINE,
            title="Total",
        ),
        Figure(
            "amount.mean",
            Form.QUANTITY,
            "The mean capped amount of the users seen",
            Place.BESIDE_TREND,
            title="For each user",
        ),
        Figure(
            "amount.quantiles",
            Form.QUANTITY,
            "A quantile of the users' capped amounts",
            label="{item.q:.0%} of users had at most",
        ),
        Figure(
            "amount.at_cap",
            Form.COUNT,
            "Users whose amount reached the cap",
            label="users at the cap of {release.amount.cap:,.15g}",
        ),
    )
    title = "Amount for each user"
    note = "If many users are at the cap, the total is too low by what they had beyond it."

    def check(self, query: QueryConfig) -> None:
        if NAMES & {*query.statistics, *query.interim_statistics} and not query.amount:
            raise KeyedError(("amount",), "name the amounts, as in {field: price, cap: 100}")
        if query.amount and not NAMES & {*query.statistics}:
            raise KeyedError(("statistics",), "list amount or amount_quantiles, or drop `amount`")

    def fields(self, query: QueryConfig) -> Fields:
        return Fields(
            numbers=frozenset(query.amount.field if self.settings(query) and query.amount else ())
        )

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        if not (query.amount and NAMES & {*query.statistics}):
            return {}
        first, *later = query.amount.field
        paths = {"weight_path": first, "later_paths": tuple(later)}
        return paths | {"cap": query.amount.cap, "scale": query.amount.scale}

    def weigher(self, plan: Plan) -> Weigher | None:
        cap, caps = plan.questions.cap, (-_MOST_CAPS, _MOST_CAPS) if plan.masked else (0, 1)
        return partial(_in_units, cap, caps) if cap and NAMES & {*plan.statistics} else None

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterator[Wanted]:
        for place, count in enumerate(users):
            wanted = partial(Wanted, tables=((place, 1),), cells_per_user=_CELLS_PER_USER, bits=32)
            if "amount" in names:
                yield wanted(partial(CappedSum, cap=UNITS), variance=0.5 / (_TYPICAL * count) ** 2)
            if "amount_quantiles" in names:
                # Each bin adds noise to the running totals, so few users get few bins.
                bins = 16 if count < 2_000 else 32 if count < 20_000 else 64
                edges = (*range(UNITS // bins // 2, UNITS, UNITS // bins), UNITS)
                yield wanted(partial(Histogram, edges=edges, signed=True), variance=6 / count**2)

    def answer(self, seen: Observation) -> Answers:
        if not NAMES & {*seen.wanted}:
            return {}
        if seen.measurement.plan.masked:
            return {"amount": masked_amount(seen.measurement, Normal.of(seen.users))}
        read = seen.measurement.read(Amounts)
        return {"amount": _estimate(seen, *read[0])} if read else {}


def _in_units(cap: float, caps: tuple[int, int], amounts: Floats, entropy: Entropy) -> Indices:
    """Each amount in units of the cap, rounded at random, and held between so many caps."""
    np.nan_to_num(amounts, copy=False)
    np.clip(amounts, caps[0] * cap, caps[1] * cap, out=amounts)
    amounts *= UNITS / cap
    amounts += np.frombuffer(entropy(4 * amounts.size), "<u4") / 2**32
    units = np.floor(amounts, out=amounts).astype(np.intp)
    amounts.fill(0)
    return units


def _estimate(seen: Observation, sketch: Amounts, sums: NoisySums) -> Amount:
    plan, wanted, users = seen.measurement.plan, seen.wanted, Normal.of(seen.users)
    assert plan.questions.cap
    cap, bins, spread = plan.questions.cap, sketch.bins, plan.layout.spread(sketch)
    below = at_most(sketch, sums)
    # Cells with 1, 2, ... bins' worth, and with the cap last.
    steps = np.eye(bins, k=1) - np.eye(bins)
    cells = below.through(steps)
    cells.mean[-1] += 1
    per_slot, sizes = cells, np.arange(1, bins + 1) / bins
    full = not plan.layout.dense and below.mean[0] < 3 * below.errors[0] and users.value > spread
    if not plan.layout.dense:
        per_slot = undo_collisions(cells, monotone_histogram(cells, 0.95))
    histogram = per_slot.through(spread * np.eye(bins))

    value = float(sizes @ histogram.mean)
    likely = monotone_histogram(histogram, max(users.value, 1))
    squares = max(
        float(sizes**2 @ likely) - users.value / 4 / bins**2, value**2 / max(users.value, 1)
    )
    own = squares - plan.layout.dense * value**2 / spread
    variance = float(sizes @ histogram.covariance @ sizes)
    doubt = _DOUBT / bins * (value - spread * float(sizes @ cells.mean))
    variance = max(variance - own, 0.02 * variance) + doubt**2
    total = Normal(cap * min(value, users.value), BOUNDLESS if full else cap**2 * variance)

    digits = amount_digits(cap)
    together = -total.value * (1 - plan.layout.dense * users.value / spread)
    sums_wanted, spread_wanted = "amount" in wanted, "amount_quantiles" in wanted
    above = histogram.through(at_least_rows(bins))
    return Amount(
        cap=cap,
        total=around(total, cap * (users.value + users.margin), max(digits - 2, 0))
        if sums_wanted
        else None,
        mean=ratio(total, users, together, cap, digits) if sums_wanted else None,
        quantiles=_quantiles(above, users, cap, digits) if spread_wanted else None,
        at_cap=_at_cap(above, users) if spread_wanted else None,
    )


def _quantiles(above: Gaussian, users: Normal, cap: float, digits: int) -> list[Quantile]:
    """`above` has the users whose total is above the middle of each bin."""
    count = max(users.value, 1)
    shares = np.clip(above.mean / count, 0, 1)
    variances = np.diag(above.covariance) - count * shares * (1 - 2 * shares)
    errors = np.sqrt(np.maximum(variances + shares**2 * users.variance, 0))
    return quantiles(above.mean / count, _POOLING * ERRORS * errors / count, cap, digits)


def _at_cap(above: Gaussian, users: Normal) -> Estimate:
    """The users at the cap, by a line through the last two quarters: one bin is too noisy."""
    quarter = above.mean.size // 4
    third, fourth = np.repeat(np.eye(4)[2:], quarter, axis=1) / quarter
    fall = (third - fourth) / 2
    at_cap = above.through((fourth - fall)[None, :])
    value, variance = float(at_cap.mean[0]), float(at_cap.covariance[0, 0])
    # Prices come in steps, so the line is only roughly right.
    sure_fall = float(fall @ above.mean) ** 2 - float(fall @ above.covariance @ fall)
    variance = max(variance - max(value, 0), 0.02 * variance) + max(sure_fall, 0) / 4
    found = around(Normal(value, variance))
    return bounded(min(found.value, users.value), found.low, found.high, digits=0)
