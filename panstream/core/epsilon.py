"""Exact arithmetic on privacy loss.

Epsilons are whole numbers of billionths ("nanos"), so budgets add up without rounding. Where an
exponential or a logarithm is needed, it is rounded against us: toward more noise, or a higher bill.
"""

import functools
import math
from decimal import Context, Decimal
from fractions import Fraction

NANOS = 10**9

# The heaviest weight in a cell's distribution. A thousand of them still fit in one 64-bit draw.
HEAVY = 2**52
# Here a cell errs once in 10^13 draws, and the light weight still has three digits.
MOST_STATE_NANOS = 30 * NANOS

# exp and ln are correctly rounded in `decimal`, so one step from the result is a true bound.
_EXACT = Context(prec=60)


def to_nanos(epsilon: float) -> int:
    return math.floor(Decimal(repr(epsilon)).scaleb(9, _EXACT))


@functools.lru_cache(1024)
def light_weight(state_nanos: int) -> int:
    """The least whole weight with HEAVY / weight <= e^state."""
    below = _EXACT.next_minus(_EXACT.exp(Decimal(state_nanos).scaleb(-9, _EXACT)))
    return math.ceil(HEAVY / Fraction(below))


@functools.lru_cache(1024)
def log_ratio_nanos(larger: int, smaller: int) -> int:
    """An upper bound on ln(larger / smaller)."""
    above = _EXACT.next_plus(_EXACT.ln(larger))
    below = _EXACT.next_minus(_EXACT.ln(smaller))
    return math.ceil((Fraction(above) - Fraction(below)) * NANOS)
