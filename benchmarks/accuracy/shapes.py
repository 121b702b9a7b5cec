"""Distributions of events per user. Entry k is the share of the users who have k events."""

import csv
import gzip
from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from panstream.numerics.readings import Floats
from tests.support.system import DATA

SIX_COINS = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1)
_COUNTS = np.arange(10_001)


def seen(masses: Floats) -> Floats:
    """Conditional on at least one event."""
    masses = np.trim_zeros(np.where(masses > 1e-12, masses, 0.0), "b")
    masses[0] = 0
    return masses / float(masses.sum())


def coins(probabilities: tuple[float, ...]) -> Floats:
    masses = np.ones(1)
    for probability in probabilities:
        masses = np.convolve(masses, [1 - probability, probability])
    return seen(masses)


def constant(count: int) -> Floats:
    return np.eye(1, count + 1, count).ravel()


def poisson(mean: float) -> Floats:
    return seen(stats.poisson.pmf(_COUNTS, mean))


ZIPF = seen(stats.zipf.pmf(_COUNTS, 2))


def of_counts(counts: NDArray[np.int64]) -> Floats:
    return seen(np.bincount(counts).astype(float))


@cache
def real_logs() -> dict[str, NDArray[np.int64]]:
    """Each user's number of events, in the logs that are present."""
    logs = {}
    for label, name in (("MovieTweetings", "movietweetings"), ("Online Retail", "onlineretail")):
        if (path := DATA / f"{name}.csv.gz").exists():
            with gzip.open(path, "rt") as file:
                users = Counter(row["user_id"] for row in csv.DictReader(file) if row["user_id"])
            logs[label] = np.array(list(users.values()))
    return logs


def all_shapes() -> dict[str, Floats]:
    return {
        "Zipf(2)": ZIPF,
        "Poisson(2)": poisson(2),
        "Gamma-Poisson": seen(stats.nbinom.pmf(_COUNTS, 0.5, 0.1)),
        "constant 3": constant(3),
    } | {label: of_counts(counts) for label, counts in real_logs().items()}
