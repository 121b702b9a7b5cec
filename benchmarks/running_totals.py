"""The error of a running total of events over 10,000 steps, beside adding up noisy steps."""

import argparse
import os
from fractions import Fraction

import numpy as np

from panstream.config.query import QueryConfig
from panstream.core.samplers import two_sided_geometrics
from panstream.questions.releasing.record import make_release
from panstream.windows.batch import Batch
from panstream.windows.engine import Engine

STEPS, EVENTS_PER_STEP = 10_000, 200
QUERY = {"name": "q", "unit": "event", "window": f"{STEPS}s", "publish_every": "1s", "epsilon": 1}
# Each row is about the steps since the one before.
ENDS = [10, 100, 300, 1000, 3000, 10_000]


def tree_errors() -> tuple[list[float], list[bool]]:
    engine, events = Engine([QueryConfig.model_validate(QUERY)]), STEPS * EVENTS_PER_STEP
    times_ms = 1000 * np.repeat(np.arange(STEPS), EVENTS_PER_STEP)
    engine.add(Batch(np.zeros(events, np.uint8), times_ms, np.zeros(events, np.uint64)))
    errors, covered = [], []
    for step, measurement in enumerate(engine.close_all(), 1):
        found, truth = make_release(measurement).events, step * EVENTS_PER_STEP
        assert found is not None
        errors.append(found.total.value - truth)
        covered.append(found.total.low <= truth <= found.total.high)
    return errors, covered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    errors, covered = np.array([tree_errors() for _ in range(runs)]).transpose(1, 0, 2)
    # The peer gives the steps the whole epsilon, again half for the state and half for the release.
    noise = two_sided_geometrics(Fraction(1, 2), 2 * runs * STEPS, os.urandom)
    added = noise.reshape(2, runs, STEPS).sum(axis=0).cumsum(axis=1)
    print("| Steps | RMS error of the total | Coverage | Without a tree |\n|---|---|---|---|")
    for first, end in zip([0, *ENDS], ENDS, strict=False):
        ours, theirs = (np.sqrt(np.mean(item[:, first:end] ** 2.0)) for item in (errors, added))
        held = covered[:, first:end].mean()
        print(f"| {first + 1:,} to {end:,} | {ours:.0f} | {held:.1%} | {theirs:.0f} |")


if __name__ == "__main__":
    main()
