"""Users' capped totals, from the keeper's sums of cells that users may share."""

import math

import numpy as np
import scipy
from msgspec.structs import replace

from panstream.core.keeper.readings import CappedSum, Histogram
from panstream.core.plan import Layout, Measurement
from panstream.core.prices import NoisySums
from panstream.numerics.intervals import BOUNDLESS, ERRORS, Normal, around, ratio
from panstream.numerics.lp import at_least_rows, monotone_histogram
from panstream.numerics.quantiles import quantiles
from panstream.numerics.readings import Gaussian
from panstream.numerics.users import undo_collisions
from panstream.release import Amount

_MOST_SHARERS = 60
# The standard error that collisions leave, as a share of the range that their loss can have.
_DOUBT = 0.3


def amount_digits(cap: float) -> int:
    return max(4 - math.floor(math.log10(cap)), 0)


def masked_amount(measurement: Measurement, users: Normal) -> Amount:
    """Each figure of the amounts that the keeper read, at one level."""
    layout, cap = measurement.plan.layout, measurement.plan.questions.cap
    assert cap
    amount, digits = Amount(cap=cap), amount_digits(cap)
    for reading, sums in measurement.answered(CappedSum):
        caps = _capped_total(layout, reading, sums, users.value)
        total = Normal(cap * caps.value, min(cap**2 * caps.variance, BOUNDLESS))
        found = around(total, cap * (users.value + users.margin), max(digits - 2, 0))
        amount = replace(amount, total=found, mean=ratio(total, users, 0, cap, digits))
    for sums in (sums for reading, sums in measurement.answered(Histogram) if reading.signed):
        above, at_cap = _spread_of_totals(layout, sums)
        count = max(users.value, 1)
        shares = above.mean / count
        errors = np.sqrt(above.errors**2 + np.clip(shares, 0, 1) ** 2 * users.variance) / count
        found_quantiles = quantiles(shares, ERRORS * errors, cap, digits)
        amount = replace(amount, quantiles=found_quantiles, at_cap=around(at_cap))
    return amount


def _spread_of_totals(layout: Layout, sums: NoisySums) -> tuple[Gaussian, Normal]:
    """The users above the middle of each bin, and those at the cap, which has the last sum."""
    size, spread, bins = layout.sketches[0].size, layout.spread(), len(sums.values) - 1
    pool = np.eye(bins, bins + 1)
    pool[-1, -1] = 1
    noise = sums.noise_variance * np.eye(bins + 1) / size**2
    cells = Gaussian(np.array(sums.values) / size, noise).through(pool)
    histogram = undo_collisions(cells, monotone_histogram(cells, 0.95))
    above = histogram.through(spread * at_least_rows(bins))
    moved = above.mean - spread * at_least_rows(bins) @ cells.mean
    # Chance decides who has a cell at this level, and who shares one.
    counts, load = np.maximum(above.mean, 0), max(above.mean[0], 0) / spread
    doubt = counts * (spread / size * (1 + 2 * load) - 1) + spread / size * np.abs(moved)
    doubt += (_DOUBT / bins * moved) ** 2
    above = Gaussian(above.mean, above.covariance + np.diag(doubt))
    at_cap = spread / size * sums.values[-1] + moved[-1]
    gain = (spread / size * math.exp(load)) ** 2
    return above, Normal(at_cap, gain * sums.noise_variance + doubt[-1] + (moved[-1] / bins) ** 2)


def _capped_total(layout: Layout, reading: CappedSum, sums: NoisySums, users: float) -> Normal:
    """The sum of the users' capped totals, in caps.

    Users in one cell share its cap. That loses the most if all totals are nothing or the cap, and
    the least if they are all equal. The estimate lies between the two.
    """
    size, spread = layout.sketches[0].size, layout.spread()
    filled, load = sums.values[0] / reading.cap / size, max(users, 1) / spread
    error = math.sqrt(sums.noise_variance) / reading.cap / size
    if 1 - filled < 3 * error + 1 / size:
        return Normal(users, BOUNDLESS)
    most = -math.log1p(-filled)
    least = load * _equal_total(filled, load) if 0 < filled < -math.expm1(-load) else most
    per_slot = (least + most) / 2
    # Chance decides who shares a cell, and who has a cell at this level.
    squares = max(per_slot, 0) * min(max(per_slot / load, 0) + 1, 2) / 2
    by_chance = spread * (squares * (spread / size - 1) + spread / size * per_slot**2 / 2)
    variance = (spread * error / (1 - filled)) ** 2 + (_DOUBT * spread * (most - least)) ** 2
    return Normal(spread * per_slot, variance + by_chance)


def _equal_total(filled: float, load: float) -> float:
    """The one total, for every user, that would fill so much of the cells' caps."""
    sharers = np.arange(1, _MOST_SHARERS)
    chances = np.exp(sharers * math.log(load) - load - scipy.special.gammaln(sharers + 1))
    # What is filled rises in straight pieces, which bend where so many users just reach the cap.
    totals = np.concatenate([[0], 1 / sharers[::-1]])
    return float(np.interp(filled, np.minimum(np.outer(totals, sharers), 1) @ chances, totals))
