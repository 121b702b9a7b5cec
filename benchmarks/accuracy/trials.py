"""Repeats a release, and scores it against the truth."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.accuracy.simulation import Counts, Generator, Run, simulate
from panstream.core.plan import Measurement, Plan
from panstream.numerics.readings import Floats
from panstream.questions.releasing.record import make_release
from panstream.release import Estimate, Release

USERS, ONE_BIN, HEAVY, MEAN = "distinct users", "users with 1 event", "3 or more", "cropped mean"
SIZES = (1000, 30_000, 1_000_000)
# A table, as rows of text. The first row is the header.
Rows = Iterator[list[str]]


class Score(NamedTuple):
    """Errors are relative to all users; that of the cropped mean is relative to itself."""

    rms: float
    bias: float
    coverage: float
    # The truth lies within two errors of the least or the most that is possible.
    near_edge: bool


def score(results: Iterable[tuple[Release, Counts]]) -> dict[str, Score]:
    rows: dict[str, list[tuple[float, bool, float]]] = {}
    for release, truth in results:
        users = max(float(truth.sum()), 1)
        compared: list[tuple[str, Estimate | None, float, float, float]]
        compared = [(USERS, release.distinct_users, float(truth.sum()), users, users)]
        if release.incidence:
            once = int(truth[1])
            compared.append((ONE_BIN, release.incidence[0], once, users, min(once, users - once)))
        if release.heavy_hitters:
            heavy = int(truth[3:].sum())
            room = min(heavy, users - heavy)
            compared.append((HEAVY, release.heavy_hitters[2], heavy, users, room))
        if (cropped := release.cropped_mean) and truth.sum():
            mean = float(truth @ np.minimum(np.arange(truth.size), cropped.crop)) / users
            compared.append((MEAN, cropped, mean, mean, min(mean - 1, cropped.crop - mean)))
        for name, estimate, true, scale, room in compared:
            if estimate:
                row = ((estimate.value - true) / scale, estimate.low <= true <= estimate.high)
                rows.setdefault(name, []).append((*row, room / scale))
    scores = {}
    for name, table in rows.items():
        errors, covered, rooms = np.array(table).T
        rms = float(np.sqrt(np.mean(errors**2)))
        scores[name] = Score(rms, errors.mean(), covered.mean(), bool(rooms.mean() < 2 * rms))
    return scores


def without_fit(measurement: Measurement) -> Measurement:
    """The fit of the PBD changes no other number, and takes most of the time."""
    plan = measurement.plan
    plan = replace(plan, statistics=tuple(name for name in plan.statistics if name != "pbd"))
    return replace(measurement, plan=plan)


def without_pbd(run: Run) -> tuple[Release, Counts]:
    return make_release(without_fit(run.measurement)), run.truth


def trials(
    plan: Plan, users: float, shape: Floats, runs: int, generator: Generator
) -> dict[str, Score]:
    return score(without_pbd(simulate(plan, users, shape, generator)) for _ in range(runs))
