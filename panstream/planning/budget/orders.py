"""The best order of the Rényi divergence, for choosing terms and for reports.

Every order that no release has chosen gives a true bound (see `core/budget/terms.py`), so floats
may pick it.
"""

import functools
import math

import numpy as np

from panstream.core.budget.spending import Cost
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.numerics.readings import Floats

_ORDERS = np.round(1 + np.geomspace(1e-2, 1e6, 2000), 4)
# Fixed for good, so that no release can choose them. They share delta evenly.
_RUNNING_ORDERS = 1 + np.geomspace(1 / 16, 1024, 16)


def best_order(limit: Limit, cost: Cost) -> float:
    """The order that leaves the most rho beside this state, exposure and pure epsilon.

    It must follow from the config, so `limit` is taken as it is, whatever has been surveyed.
    """
    left_nanos = limit.epsilon_nanos - limit.breaches * (cost.state_nanos + cost.pure_nanos)
    offsets = _offsets(limit.delta, limit.breaches * cost.exposure_nanos)
    return float(_ORDERS[np.argmax((left_nanos / NANOS - offsets) / _ORDERS)])


def released(limit: Limit, cost: Cost) -> float:
    """The epsilon of the readings alone."""
    delta, rho_nanos = cost.converted_by(limit).delta, cost.rho_nanos
    offsets = _offsets(delta, limit.breaches * cost.exposure_nanos)
    return max(float(np.min(_ORDERS * rho_nanos / NANOS + offsets)), 0) if rho_nanos else 0


def running_total(limit: Limit, cost: Cost) -> float:
    """The same, as a bound that holds even where the releases decided the cost (step 15)."""
    delta = limit.delta / len(_RUNNING_ORDERS)
    offsets = _offsets_at(_RUNNING_ORDERS, delta, limit.breaches * cost.exposure_nanos)
    return max(float(np.min(_RUNNING_ORDERS * cost.rho_nanos / NANOS + offsets)), 0)


@functools.lru_cache(64)
def _offsets(delta: float, exposure_nanos: int) -> Floats:
    return _offsets_at(_ORDERS, delta, exposure_nanos)


def _offsets_at(orders: Floats, delta: float, exposure_nanos: int) -> Floats:
    odds = exposure_nanos / NANOS - math.log(delta)
    offsets: Floats = (odds - np.log(orders)) / (orders - 1) + np.log1p(-1 / orders)
    return offsets
