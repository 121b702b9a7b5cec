"""Closed forms of the errors of masked tables. They are for `plan`; intervals do not use them."""

import math
from collections.abc import Sequence

from panstream.core.cells.masked import Masked
from panstream.core.epsilon import NANOS
from panstream.core.keeper.readings import CappedSum, Occupied, Pattern, Reading
from panstream.core.plan import Layout


def reading_variance(reading: Reading) -> float:
    """The variance of the noise on each of its sums."""
    return reading.squared_sensitivity * NANOS / (2 * reading.rho_nanos)


def reads_events(reading: Reading, beside: Sequence[Reading]) -> bool:
    """Whether it reads the table that counts a group's events, and not that of their amounts."""
    return any(isinstance(item, Occupied) and item.tables == reading.tables for item in beside)


def capped_sum(readings: Sequence[Reading], *, of_events: bool) -> CappedSum | None:
    """The one among a group's readings that adds up its events, or else its amounts."""
    sums = (item for item in readings if isinstance(item, CappedSum))
    return next((item for item in sums if reads_events(item, readings) == of_events), None)


class MaskedModel:
    """The errors of one group's readings, relative to so many users, in the main level."""

    def __init__(
        self, layout: Layout, users: float, crop: int, *, final: bool, step: int = 0
    ) -> None:
        self.users, self.crop = users, crop
        self.readings, self._step = layout.readings(final=final), step
        table = layout.of(Masked)[0]
        self.load = min(users / layout.spread(), 20)
        unseen = table.guard / (table.slots - table.guard)
        self.collisions = (math.expm1(self.load) * (1 + unseen) / self.load - 1) / users

    def noise(self, kind: type[Reading]) -> float:
        """That of one sum of the first such reading. A funnel's step adds up several."""
        return self.noise_of(next(r for r in self.readings if isinstance(r, kind | Pattern)))

    def noise_of(self, reading: Reading) -> float:
        sums = reading.bins - self._step if isinstance(reading, Pattern) else 1
        return sums * reading_variance(reading) * math.exp(2 * self.load) / self.users**2
