"""Roughly how many users a day, a week and a month have."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.clock import UNIT_MS
from panstream.windows.batch import Batch, Tally, Times

DAYS = {"1d": 1, "1w": 7, "1mo": 30}
_MOST_RECORDS = 10_000_000
_LATEST_WINDOWS = 12
# Users grow about as the square root of a window's length, as people come back. Within a day they
# grow nearly with its length.
_GROWTH_OVER_DAYS, _GROWTH_IN_A_DAY = 0.5, 0.8
_LEAST_SPAN_MS = UNIT_MS["m"]
_FEWEST = 100


class Size(NamedTuple):
    users: int
    # The sample is shorter than the window.
    guessed: bool


class Survey(NamedTuple):
    tally: Tally
    sizes: dict[str, Size]


def survey(batches: Iterable[Batch]) -> Survey:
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
        return Survey(tally, {})
    hashes, times_ms = np.concatenate(users), np.concatenate(times)
    sizes = {name: _size(hashes, times_ms, days * UNIT_MS["d"]) for name, days in DAYS.items()}
    return Survey(tally, sizes)


def _size(hashes: NDArray[np.uint64], times_ms: Times, length_ms: int) -> Size:
    """A few stray clocks do not stretch the sample."""
    first_ms, last_ms = map(int, np.quantile(times_ms, [0.005, 0.995], method="nearest"))
    if whole := min((last_ms - first_ms) // length_ms, _LATEST_WINDOWS):
        ages = (last_ms - times_ms) // length_ms
        counts = (np.unique(hashes[ages == age]).size for age in range(whole))
        return Size(_rough(statistics.median(filter(None, counts))), guessed=False)
    # Where all times are one, they are dates or there are none, and the sample stands for a day.
    span_ms = max(last_ms - first_ms, _LEAST_SPAN_MS) if last_ms > first_ms else UNIT_MS["d"]
    to_a_day = max(UNIT_MS["d"] / span_ms, 1) ** _GROWTH_IN_A_DAY
    beyond = (length_ms / max(span_ms, UNIT_MS["d"])) ** _GROWTH_OVER_DAYS
    return Size(_rough(np.unique(hashes).size * to_a_day * beyond), guessed=True)


def _rough(users: float) -> int:
    """One digit, so that the config gives away little of the true count."""
    return int(round(max(users, _FEWEST), -math.floor(math.log10(max(users, _FEWEST)))))
