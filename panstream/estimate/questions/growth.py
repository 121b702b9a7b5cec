"""Gained, retained and lost users, from two windows and the table that spans them."""

import math

import numpy as np

from panstream.core.plan import Measurement
from panstream.core.sketches import Density
from panstream.estimate.questions.figures import Figure, Lost
from panstream.estimate.questions.intervals import Normal, around, bounded, quotient
from panstream.estimate.readings import empty_share
from panstream.release import Estimate, Growth


def read_lost(measurement: Measurement) -> Lost:
    plan, (sums, *_) = measurement.plan, measurement.sums
    layout, sketch = plan.layout, plan.layout.sketches[0]
    assert isinstance(sketch, Density)
    assert sums
    empty, error = empty_share(sketch, sums)
    figure = Figure.of(plan, Normal(1 - empty, error**2), measurement.flags)
    return Lost(figure, layout.spread(), layout.dense, plan.questions.clears)


def estimate_growth(before: Figure, now: Figure, table: Lost) -> Growth | None:
    """The values add up: gained and retained to this window's users, retained and lost to those
    of the one before. None where the table is saturated.
    """
    if not (found := _lost(table, now.value)):
        return None
    lost, own_variance, by_now = found
    most = min(before.value, now.value)
    retained = round(min(max(before.value - lost, 0), most))
    in_before, in_now = (before.value - retained, 0) if table.clears else (before.value, now.value)
    between = before.covariance(now, retained)
    on_before, on_now = (
        table.figure.covariance(before, in_before),
        table.figure.covariance(now, in_now),
    )
    covariance = np.array(
        [
            [before.variance, between, on_before],
            [between, now.variance, on_now],
            [on_before, on_now, own_variance],
        ]
    )
    lost_row, before_row, now_row = np.array([[0, by_now, 1], [1, 0, 0], [0, 1, 0]])

    def users(value: float, row: np.ndarray) -> Estimate:
        return around(Normal(value, float(row @ covariance @ row)))

    share, low, high = quotient(
        Normal(lost, float(lost_row @ covariance @ lost_row)),
        before.users,
        float(lost_row @ covariance @ before_row),
    )
    retention = retained / before.value if before.value else 0
    shift = retention - (1 - share) if math.isfinite(high) else 0
    return Growth(
        gained=users(now.value - retained, now_row - before_row + lost_row),
        retained=users(retained, before_row - lost_row),
        lost=users(before.value - retained, lost_row),
        retention=bounded(retention, 1 - high + min(shift, 0), 1 - low + max(shift, 0), most=1),
    )


def _lost(table: Lost, users_now: float) -> tuple[float, float, float] | None:
    """The lost users; the variance that the table gives them; and their slope in `users_now`.

    The variation of the users' own numbers is in the table's error, but is no error here.
    None where the table cannot be told from a full one, so that nothing bounds them.
    """
    share, variance, spread = table.figure.value, table.figure.variance, table.spread
    # A cell ends up set if it has a lost user, and none of this window's to clear it.
    uncleared = math.exp(-min(users_now / spread, 30)) if table.clears and not table.dense else 1
    hit = share / uncleared
    if table.dense:
        users, slope, own = hit * spread, spread, max(hit * (1 - hit), 0) * spread
    elif 1 - hit < 3 * math.sqrt(variance) / uncleared:
        return None
    else:
        users, slope = -spread * math.log1p(-hit), spread / uncleared / (1 - hit)
        own = max(users, 0)
    by_now = -1 if not table.clears else 0 if table.dense else hit / (1 - hit)
    own += by_now**2 * users_now * table.clears
    variance = max(slope**2 * variance - own, 0.01 * slope**2 * variance * (not table.dense))
    return users - users_now * (not table.clears), variance, by_now
