"""Coverage, error and speed of `smooth`, beside clipping and a factorisation that ignores noise."""

import csv
import gzip
import os
import time
from collections import Counter
from datetime import date
from pathlib import Path

import numpy as np

from panstream.tools.smoothing.chain import Chain
from panstream.tools.smoothing.matrix import from_array
from panstream.tools.smoothing.noise import Counts, Floats
from panstream.tools.smoothing.sampler import smooth

RETAIL = Path(os.environ.get("PANSTREAM_TEST_DATA", "../shared/data")) / "onlineretail.csv.gz"


def from_the_model(rows: int, columns: int, random: np.random.Generator) -> Counts:
    """Three patterns, and counts of about 5."""
    return random.poisson(random.gamma(1, 5 / 3, (rows, 3)) @ random.gamma(1, 1, (3, columns)))


def country_by_week(path: Path) -> Counts:
    with gzip.open(path, "rt") as file:
        lines = Counter((row["country"], row["timestamp"][:10]) for row in csv.DictReader(file))
    countries = sorted({country for country, _ in lines})
    weeks = {day: (date.fromisoformat(day).toordinal() - 1) // 7 for _, day in lines}
    first = min(weeks.values())
    counts = np.zeros((len(countries), max(weeks.values()) - first + 1), np.int64)
    for (country, day), count in lines.items():
        counts[countries.index(country), weeks[day] - first] += count
    return counts


def with_noise(counts: Counts, rates: list[float], random: np.random.Generator) -> Counts:
    for rate in rates:
        up, down = random.geometric(-np.expm1(-rate), (2, *counts.shape))
        counts = counts + up - down
    return counts


def error(estimate: Floats | Counts, truth: Counts) -> float:
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def error_as_if_exact(noisy: Counts, truth: Counts) -> float:
    """The same model on the clipped counts. Its rates are tried with and without the bursts."""
    chain = Chain(from_array(np.maximum(noisy, 0), [np.inf]), 5, np.random.default_rng(0))
    sums = np.zeros((2, *truth.shape))
    for iteration in range(300):
        chain.step()
        if iteration >= 150:
            sums += [chain.factors.trend, chain.factors.rates]
    return min(error(total / 150, truth) for total in sums)


def _clocks() -> Floats:
    return np.array([time.perf_counter(), time.process_time()])


def main() -> None:
    random = np.random.default_rng(0)
    cases = [("model, 100 x 365", from_the_model(100, 365, random), [0.5, 0.25])]
    cases += [("model, 30 x 60", from_the_model(30, 60, random), [rate]) for rate in (1, 0.1)]
    if RETAIL.exists():
        retail = country_by_week(RETAIL)
        name = f"Online Retail, {retail.shape[0]} x {retail.shape[1]}"
        cases += [(name, retail, rates) for rates in ([0.5, 0.25], [0.1], [0.03])]
    print(
        "| Data | Noise rates | Covered | smooth | Clipped | As if exact | R-hat > 1.1 | Seconds |"
    )
    print("|---" * 8 + "|")
    for name, truth, rates in cases:
        noisy, start = with_noise(truth, rates, random), _clocks()
        result = smooth(noisy, rates)
        seconds, processor = _clocks() - start
        covered = np.mean((result.low <= truth) & (truth <= result.high))
        print(
            f"| {name} | {', '.join(map(str, rates))} | {covered:.1%} "
            f"| {error(result.mean, truth):.2f} | {error(np.maximum(noisy, 0), truth):.2f} "
            f"| {error_as_if_exact(noisy, truth):.2f} | {np.mean(result.rhat > 1.1):.1%} "
            f"| {seconds:.0f} ({processor:.0f} of processor) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
