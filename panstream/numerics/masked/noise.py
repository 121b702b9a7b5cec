"""Closed forms of the errors of masked tables. They are for `plan`; intervals do not use them."""

import math

from panstream.core.cells.masked import Masked
from panstream.core.epsilon import NANOS
from panstream.core.keeper.readings import Pattern, Reading
from panstream.core.plan import Layout


def reading_variance(reading: Reading) -> float:
    """The variance of the noise on each of its sums."""
    return reading.squared_sensitivity * NANOS / (2 * reading.rho_nanos)


class MaskedModel:
    """The errors of one group's readings, relative to so many users, in the main level."""

    def __init__(
        self, layout: Layout, users: float, crop: int, *, final: bool, step: int = 0
    ) -> None:
        self.users, self.crop = users, crop
        self._readings, self._step = layout.readings(final=final), step
        table = layout.of(Masked)[0]
        self.load = min(users / layout.spread(), 20)
        unseen = table.guard / (table.slots - table.guard)
        self.collisions = (math.expm1(self.load) * (1 + unseen) / self.load - 1) / users

    def noise(self, kind: type[Reading]) -> float:
        """That of one sum of the first such reading. A funnel's step adds up several."""
        reading = next(item for item in self._readings if isinstance(item, kind | Pattern))
        sums = reading.bins - self._step if isinstance(reading, Pattern) else 1
        return sums * reading_variance(reading) * math.exp(2 * self.load) / self.users**2
