"""Roughly how many users a day, a week and a month have, from noisy counts.

Privacy. As in a release, neighbours differ in which of one id's records are blanks, so the records'
times and rejections are public. Those alone decide which records are read, where the windows lie,
how many counts are taken and how far each is scaled. One id changes a window's distinct users by at
most 1, and so too the largest of several windows' counts. Each count gets two-sided geometric
noise, once, at an equal share of `SAMPLE_EPSILON`. All that follows is post-processing.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.clock import UNIT_MS
from panstream.core.samplers import Entropy, two_sided_geometric
from panstream.windows.batch import Batch, Tally, Times

SAMPLE_EPSILON = Fraction(1, 10)
DAYS = {"1d": 1, "1w": 7, "1mo": 30}
_MOST_RECORDS = 10_000_000
_LATEST_WINDOWS = 12
# Users grow about as the square root of a window's length, as people come back. Within a day they
# grow nearly with its length.
_GROWTH_OVER_DAYS, _GROWTH_IN_A_DAY = 0.5, 0.8
_LEAST_SPAN_MS = UNIT_MS["m"]
# Noise alone reaches this about once in 2,000 runs.
_FEWEST_TO_SCALE_TO_A_DAY = 7 / SAMPLE_EPSILON
_FEWEST = 100


class Size(NamedTuple):
    users: int
    # The sample is shorter than the window.
    guessed: bool


class SampleCounts(NamedTuple):
    """The exact counts of a sample. Only `noisy_sizes` may look past the tally."""

    tally: Tally
    span_ms: int
    # The busiest window of each length that the sample spans.
    busiest: dict[str, int]
    users: int


def survey(batches: Iterable[Batch]) -> SampleCounts:
    tally, users, times = Tally(), [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    for batch in batches:
        tally.count(batch)
        kept = batch.reasons == 0
        users.append(batch.hashes[kept])
        times.append(batch.times_ms[kept])
        batch.wipe()
        if tally.records >= _MOST_RECORDS:
            break
    if tally.records == tally.rejected.total():
        return SampleCounts(tally, 0, {}, 0)
    hashes, times_ms = np.concatenate(users), np.concatenate(times)
    # A few stray clocks do not stretch the sample.
    first_ms, last_ms = map(int, np.quantile(times_ms, [0.005, 0.995], method="nearest"))
    busiest = {}
    for name, days in DAYS.items():
        length_ms = days * UNIT_MS["d"]
        if whole := min((last_ms - first_ms) // length_ms, _LATEST_WINDOWS):
            busiest[name] = _busiest(hashes, (last_ms - times_ms) // length_ms, whole)
    return SampleCounts(tally, last_ms - first_ms, busiest, np.unique(hashes).size)


def _busiest(hashes: NDArray[np.uint64], ages: Times, windows: int) -> int:
    # A median would have to skip empty windows, and one id can make a window not empty.
    return max(np.unique(hashes[ages == age]).size for age in range(windows))


def noisy_sizes(seen: SampleCounts, entropy: Entropy) -> dict[str, Size]:
    """Estimate each window's users, for `SAMPLE_EPSILON`. Those past the sample share a count."""
    longer = [name for name in DAYS if name not in seen.busiest]
    rate = SAMPLE_EPSILON / (len(seen.busiest) + bool(longer))
    sizes = {
        name: Size(_rough(users + two_sided_geometric(rate, entropy)), guessed=False)
        for name, users in seen.busiest.items()
    }
    if longer:
        users = seen.users + two_sided_geometric(rate, entropy)
        for name in longer:
            sizes[name] = Size(_rough(_scaled(users, seen.span_ms, DAYS[name])), guessed=True)
    return sizes


def _scaled(users: int, span_ms: int, days: int) -> float:
    # A count that may be all noise is not multiplied by the hundreds that a minute would need.
    # Where all times are one, they are dates or there are none, and the sample stands for a day.
    span_days = (max(span_ms, _LEAST_SPAN_MS) if span_ms else UNIT_MS["d"]) / UNIT_MS["d"]
    to_a_day = (
        max(1 / span_days, 1) ** _GROWTH_IN_A_DAY if users >= _FEWEST_TO_SCALE_TO_A_DAY else 1
    )
    return float(users * to_a_day * (days / max(span_days, 1)) ** _GROWTH_OVER_DAYS)


def _rough(users: float) -> int:
    # One digit is all that sizing needs.
    return int(round(max(users, _FEWEST), -math.floor(math.log10(max(users, _FEWEST)))))
