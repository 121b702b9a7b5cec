"""Users' capped totals, from noisy amount counters.

The counters' values are pooled into bins. A bin's sum averages over its values, which is as if
every total were rounded at random to the edge of a bin. So the sums are read like counts of events.
"""

import math

import numpy as np

from panstream.core.cells.amounts import Amounts
from panstream.core.plan import Layout
from panstream.core.prices import NoisySums
from panstream.numerics.amounts.at_cap import counted_at_cap
from panstream.numerics.amounts.quantiles import falling
from panstream.numerics.amounts.totals import Bracket, Shares, Totals
from panstream.numerics.intervals import BOUNDLESS, ERRORS, Normal
from panstream.numerics.lp import at_least_rows, monotone_histogram
from panstream.numerics.readings import Gaussian, at_most
from panstream.numerics.users import undo_collisions

# Amounts that share a cell add up before they are rounded, and not after as the correction for
# collisions assumes. This much of the correction, over the number of bins, is taken as error.
_DOUBT = 0.3
# Collisions are undone along a tangent, which is taken at no fuller a table than this.
_MOST_FIRED = 0.95


def counted_totals(layout: Layout, sketch: Amounts, sums: NoisySums, users: Normal) -> Totals:
    bins, spread = sketch.bins, layout.spread(sketch)
    # The variances are set from all bins together, since one may have a cell or two.
    unfired = np.zeros(bins)
    unfired[0] = np.clip(0.5 - sum(sums.values) / sketch.size / (2 * sketch.contrast), 0, 1)
    below = at_most(sketch, sums, expected=unfired)
    # Cells with 1, 2, ... bins' worth, and with the cap last.
    cells = below.through(np.eye(bins, k=1) - np.eye(bins))
    cells.mean[-1] += 1
    # The share of the counters that have fired, which is the mean of the cells' capped totals.
    fired = Normal(1 - float(below.mean.mean()), float(below.covariance.mean()))
    per_slot, sizes, widening = cells, np.arange(1, bins + 1) / bins, 1.0
    if not layout.dense:
        most_load = (users.value + users.margin) / spread
        # A running minimum of noisy shares would lie too low, and so undo too few collisions.
        possible = np.minimum(falling(1 - below.mean), min(-math.expm1(-most_load), _MOST_FIRED))
        per_slot = undo_collisions(cells, -np.diff(possible, append=0))
        is_full = below.mean[0] < 3 * below.errors[0] and users.value > spread
        widening = math.inf if is_full else _widening(fired, most_load)
    histogram = per_slot.through(spread * np.eye(bins))
    value = float(sizes @ histogram.mean)
    if math.isinf(widening):
        return _unbounded(value, users)
    histogram = Gaussian(histogram.mean, widening**2 * histogram.covariance)

    likely = monotone_histogram(histogram, max(users.value, 1))
    squares = max(
        float(sizes**2 @ likely) - users.value / 4 / bins**2, value**2 / max(users.value, 1)
    )
    own = squares - layout.dense * value**2 / spread
    variance = float(sizes @ histogram.covariance @ sizes)
    doubt = _DOUBT / bins * (value - spread * float(sizes @ cells.mean))
    variance = max(variance - own, 0.02 * variance)
    total = Normal(value, variance + doubt**2)
    together = -min(value, users.value) * (1 - layout.dense * users.value / spread)

    above = histogram.through(at_least_rows(bins))
    bracket, near_cap = counted_at_cap(above, total, users, doubt, dense=layout.dense)
    # One bin gives only the mean, which says next to nothing of who is at the cap.
    at_cap = bracket if bins > 1 else None
    # Were there no amounts, only noise would fire a counter, and so the variance would be less.
    noise = at_most(sketch, sums, expected=np.eye(bins)[0]).covariance.mean()
    any_fired = Normal(spread * fired.value, spread**2 * float(noise))
    grain = spread / sketch.size
    shares = _shares(above, users)
    return Totals(total, together, at_cap, near_cap, shares, any_fired, grain, abs(doubt))


def _widening(fired: Normal, most_load: float) -> float:
    """How much further an interval reaches up the curve of collisions than along its tangent."""
    share, highest = min(max(fired.value, 0), _MOST_FIRED), fired.value + fired.margin
    load = -math.log1p(-share)
    high_load = min(-math.log1p(-highest) if highest < 1 else math.inf, most_load)
    if high_load <= load:
        return 1
    return (high_load - load) / -math.expm1(load - high_load)


def _unbounded(total: float, users: Normal) -> Totals:
    """For counters so crowded that all may have fired, which leaves any totals possible."""
    anyone = Bracket(Normal(0, 0), max(total, 0) / 2, Normal(users.value, BOUNDLESS))
    any_shares = Shares(np.array([0.5]), margins=np.array([1.0]), blur=0.5)
    return Totals(Normal(total, BOUNDLESS), at_cap=anyone, above=any_shares)


def _shares(above: Gaussian, users: Normal) -> Shares:
    count = max(users.value, 1)
    shares = np.clip(above.mean / count, 0, 1)
    variances = np.diag(above.covariance) - count * shares * (1 - 2 * shares)
    errors = np.sqrt(np.maximum(variances + shares**2 * users.variance, 0))
    return Shares(above.mean / count, ERRORS * errors / count, blur=0.5 / errors.size)
