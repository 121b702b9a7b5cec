"""A budget, its split between state and releases, and the conversion of rho to epsilon.

The conversion is Corollary 13 of Canonne, Kamath and Steinke, "The Discrete Gaussian for
Differential Privacy" (2020). For any order a > 1, rho-zCDP implies (epsilon, delta)-privacy with

    epsilon = a * rho + (ln(1 / delta) - ln(a)) / (a - 1) + ln(1 - 1 / a).
"""

import functools
import math
from decimal import Decimal, localcontext

import msgspec

from panstream.core.epsilon import NANOS


class Limit(msgspec.Struct, frozen=True, kw_only=True):
    """The most that one id may lose in a period, as the config's `budget` gives it."""

    epsilon_nanos: int
    period_ms: int
    delta: float
    breaches: int
    # The period in the config's words, for releases to repeat.
    period: str = ""

    @property
    def beside_surveys(self) -> "Limit":
        """What is left to convert rho by, in a period whose surveys have half of delta."""
        return msgspec.structs.replace(self, delta=self.delta / 2)

    def most_rho_nanos(
        self, state_nanos: int, pure_nanos: int, exposure_nanos: int, order: float
    ) -> int:
        """What is left for readings after the state and the pure epsilons. Below 0 if overdrawn."""
        left_nanos = self.epsilon_nanos - self.breaches * (state_nanos + pure_nanos)
        if left_nanos <= 0:
            return left_nanos
        return _most_rho_nanos(left_nanos, self.delta, self.breaches * exposure_nanos, order)


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """How a limit is split. A window keeps the terms that it was opened under."""

    limit: Limit
    # It gives every id its point.
    salt: int
    # At each point, the tables that exist at once add up to no more than these two. A table's
    # exposure is ln(1 / w) if it is read while open, with w its cells' smallest probability.
    state_nanos: int
    exposure_nanos: int
    # The planner's pace, which the proof does not rely on: a period's rho, shared by so many laps.
    rho_nanos: int
    laps: int
    # Of the Rényi divergence. Were it picked after the spending, it could depend on releases.
    order: float = 2
    # Whether the config has lists, so that half of delta is kept for surveys even before any runs.
    has_lists: bool = False
    # Set in the terms of surveys alone: the rho that comes with the whole of their half of delta.
    survey_nanos: int = 0


@functools.lru_cache(4096)
def _most_rho_nanos(epsilon_nanos: int, delta: float, exposure_nanos: int, at: float) -> int:
    with localcontext(prec=60):
        order = Decimal(at)
        odds = Decimal(exposure_nanos) / NANOS - Decimal(delta).ln()
        offset = (odds - order.ln()) / (order - 1) + (1 - 1 / order).ln()
        # Sixty digits err by far less than the billionth that is taken off.
        return max(math.floor((epsilon_nanos - offset * NANOS) / order) - 1, 0)
