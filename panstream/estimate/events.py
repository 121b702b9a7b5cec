"""A step's count of events and their running total, from the counters' noisy values."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from panstream.clock import to_text
from panstream.core.counters import Counters
from panstream.core.epsilon import NANOS
from panstream.core.plan import Measurement
from panstream.core.sums import noise_variance
from panstream.release import CONFIDENCE, Estimate, Events, Window

_ERRORS = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
# From this many steps on, the noise of a total is as good as normal.
_NORMAL_FROM = 32


def estimate_events(measurement: Measurement, counters: Counters) -> Events:
    plan, step, (sums,) = measurement.plan, measurement.sequence, measurement.sums
    assert sums is not None
    count, total, *pairs = map(float, sums.values)
    weights, variance = total_weights(counters, sums.epsilon_nanos, step)
    for weight, node, steps in zip(weights, pairs[::2], pairs[1::2], strict=True):
        total += weight * node + (1 - weight) * steps

    rates = _rates(counters, sums.epsilon_nanos, counters.step_divisor)
    # A total of few nodes has heavier tails than a normal one, but never than a single counter.
    errors = _margin(rates, 1) / math.sqrt(max(_variance(rates), 1e-300))
    margin = (
        _margin(rates, step)
        if step < _NORMAL_FROM
        else math.sqrt(variance) * (max(errors, _ERRORS) if weights else _ERRORS)
    )
    start_ms = plan.start_ms + (step - 1) * (plan.publish_every_ms or 0)
    end_ms = min(start_ms + (plan.publish_every_ms or plan.end_ms - start_ms), plan.end_ms)
    return Events(
        step=Window(start=to_text(start_ms), end=to_text(end_ms)),
        count=_estimate(count, _margin(rates, 1)),
        total=_estimate(total, margin),
        noisy_count=int(count),
        noise_rates=list(rates),
    )


def total_weights(counters: Counters, released_nanos: int, step: int) -> tuple[list[float], float]:
    """How far to trust each node over the sum of its steps, and the variance of the total."""
    of_step, of_node = (
        max(_variance(_rates(counters, released_nanos, divisor)), 1e-300)
        for divisor in (counters.step_divisor, counters.node_divisor)
    )
    lengths = [len(run) for run in counters.covering(step)]
    weights = [length * of_step / (length * of_step + of_node) for length in lengths]
    return weights, (step - sum(lengths)) * of_step + sum(weights) * of_node


def _rates(counters: Counters, released_nanos: int, divisor: int) -> tuple[float, ...]:
    parts = [counters.nanos] * (1 + counters.intrusions) + [released_nanos]
    return tuple(nanos / NANOS / divisor for nanos in parts)


def _variance(rates: tuple[float, ...]) -> float:
    return sum(map(noise_variance, rates))


@lru_cache(maxsize=1024)
def _margin(rates: tuple[float, ...], counters: int) -> int:
    """The least whole margin that holds the noise of so many counters often enough."""
    deviation = math.sqrt(counters * _variance(rates))
    unit = max(int(deviation / 100), 1)  # wide noise is worked out on a coarser grid
    cosines = np.cos(np.linspace(0, np.pi, 2049) / unit)
    spectrum = np.ones(cosines.size)
    for rate in rates:
        spectrum /= (1 + noise_variance(rate) * (1 - cosines)) ** counters
    masses = np.fft.irfft(spectrum)[: cosines.size]
    within = int(np.searchsorted(2 * np.cumsum(masses) - masses[0], CONFIDENCE))
    return within * unit + unit // 2


def _estimate(value: float, margin: float) -> Estimate:
    low, high = math.floor(value - margin), math.ceil(max(value, 0) + margin)
    return Estimate(value=max(round(value), 0), low=max(low, 0), high=high)
