"""The linear programme that turns a noisy histogram into a possible one."""

from collections.abc import Callable

import numpy as np
import scipy

from panstream.numerics.readings import Floats, Gaussian

_MOST_SECONDS = 2.0

# Makes a noisy histogram a possible one, of total at most the number given.
Projection = Callable[[Gaussian, float | None], Floats]


class SolverError(RuntimeError):
    pass


def at_least_rows(size: int) -> Floats:
    """Row i adds up a histogram from entry i on."""
    return np.triu(np.ones((size, size)))


def nearest_histogram(noisy: Gaussian, most: float | None) -> Floats:
    """The non-negative histogram, of total at most `most`, that is nearest to `noisy`.

    Nearness is the sum of absolute differences, in standard errors, over the bins and over their
    running totals. Bins alone would not do: every empty one whose noise is negative would be
    rounded up, and nothing would take the surplus off again.
    """
    size = noisy.mean.size
    is_possible = noisy.mean.min() >= 0 and (most is None or noisy.mean.sum() <= most)
    if np.isfinite(noisy.mean).all() and (is_possible or size == 1):
        return np.clip(noisy.mean, 0, most)
    rows = np.vstack([at_least_rows(size), np.eye(size)])
    targets = noisy.through(rows)
    unit = max(float(targets.errors.max()), 1e-9 * float(np.abs(noisy.mean).sum()), 1e-12)
    weights = 1 / np.maximum(targets.errors / unit, 1e-3)
    weights[0] = weights.sum()  # the total, distinct users, gives way last

    # The unknowns are the changes to the bins, then each row's excess and shortfall.
    slack = np.eye(len(rows))
    total = np.concatenate([np.ones(size), np.zeros(2 * len(rows))])
    result = scipy.optimize.linprog(
        c=np.concatenate([np.zeros(size), weights, weights]),
        A_eq=np.hstack([rows, -slack, slack]),
        b_eq=np.zeros(len(rows)),
        A_ub=None if most is None else total[None, :],
        b_ub=None if most is None else [(most - noisy.mean.sum()) / unit],
        bounds=[(-value / unit, None) for value in noisy.mean] + [(0, None)] * 2 * len(rows),
        method="highs",
        options={"time_limit": _MOST_SECONDS},
    )
    if result.x is None or not result.success:
        raise SolverError(result.message)
    return np.maximum(noisy.mean + unit * result.x[:size], 0)


def monotone_histogram(noisy: Gaussian, most: float | None) -> Floats:
    """A non-negative histogram without a solver, made by forcing the running totals to fall."""
    at_least = np.minimum.accumulate(np.clip(at_least_rows(noisy.mean.size) @ noisy.mean, 0, most))
    return -np.diff(at_least, append=0)
