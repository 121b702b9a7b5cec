"""The users at the cap, whom no amount counter tells from those just under it.

The cap is cut into equal stretches, as many as the noise allows. The users at the cap are at most
those above a typical point of the last stretch. They are at least where a line through the last two
stretches ends, if totals thin out towards the cap.
"""

import numpy as np

from panstream.numerics.amounts.totals import Bracket
from panstream.numerics.intervals import Normal
from panstream.numerics.readings import Floats, Gaussian

# A stretch of the cap is narrow enough for a line once the line's noise, as a share of the total,
# is over this many times the square of its width.
_NOISE_FOR_WIDTH = 2
# A price just under the cap makes the last stretch fall faster than the one before. This many
# times the excess comes off the line, which then ends at 0 unless the price is in its last fifth.
_BEND = 3.5
# With less noise than this share of the users, a count shows clearly that nearly all are in it.
_TELLING = 0.19


def counted_at_cap(
    above: Gaussian, total: Normal, users: Normal, doubt: float, *, dense: bool
) -> tuple[Bracket, Normal]:
    """The users at the cap, and the fewest who are at it or near it.

    The first counts on the line only where totals clearly thin out, and the second unless they
    clearly do not. `above` has the users above each bin, and `doubt` is a further standard error.
    """
    bins = above.mean.size

    def combined(count: int, *weights: float) -> Normal:
        """A weighted sum of the means of the last of so many stretches, the last one first."""
        row: Floats = np.zeros(count)
        row[: len(weights)] = weights
        row = np.repeat(row[::-1], bins // count) * count / bins
        return Normal(float(row @ above.mean), float(row @ above.covariance @ row) + doubt**2)

    count = min(bins, 2)
    while count < bins:
        allowed = _NOISE_FOR_WIDTH * max(total.value, 0) / (2 * count) ** 2
        if combined(2 * count, 1.5, -0.5).variance >= allowed**2:
            break
        count *= 2
    # The total limits them too. Its variance is doubled, lest the misses of two limits add up.
    limits = combined(count, 1), Normal(total.value, 2 * total.variance)
    most = min(limits, key=lambda limit: limit.value + limit.margin)

    # A wide part passes high prices for the cap, so it is taken only where the line is too noisy.
    # Dense cells that have all fired leave next to no noise, and never need one.
    parts, telling = 2 * max(count, 2), (_TELLING * users.value) ** 2
    if not dense and (count == 1 or combined(count, 1.5, -0.5).variance > telling):
        while parts > 2 and _within(parts, total, users).variance > telling:
            parts -= 1
    at, near = [_within(5 * max(count, 2), total, users)], [_within(parts, total, users)]
    if count > 1:
        line, earlier = combined(count, 1.5, -0.5), 1 / (count - 1.5)
        # The last fall, less the mean one before it. All users are above the start.
        value, variance = combined(count, -1, 1 + earlier)
        bend = Normal(value - earlier * users.value, variance + earlier**2 * users.variance)
        at.append(Normal(line.value - _BEND * max(bend.value + bend.margin, 0), line.variance))
        near.append(Normal(line.value - _BEND * max(bend.value - bend.margin, 0), line.variance))
    near_cap = _surest(near, most)
    return Bracket(_surest(at, most), (max(near_cap.value, 0) + most.value) / 2, most), near_cap


def _within(parts: int, total: Normal, users: Normal) -> Normal:
    """The fewest users in the last of so many parts of the cap who can make up the total."""
    variance = parts**2 * total.variance + (parts - 1) ** 2 * users.variance
    return Normal(parts * total.value - (parts - 1) * users.value, variance)


def _surest(floors: list[Normal], most: Normal) -> Normal:
    held = (Normal(min(value, most.value), variance) for value, variance in floors)
    return max(held, key=lambda floor: floor.value - floor.margin)
