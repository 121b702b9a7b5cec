"""`panstream smooth`."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.text import Text

from panstream.config.values import DecimalMark, Dialect
from panstream.errors import ConfigError
from panstream.report import words
from panstream.report.terminal import number, printable, progress_bar, table, wants_table
from panstream.tools.commands.inputs import load, print_json, refuse_overwriting, releases_in, say
from panstream.tools.smoothing.matrix import Matrix, from_releases, from_table
from panstream.tools.smoothing.page import convergence, render_smoothed
from panstream.tools.smoothing.sampler import Smoothed, iterations_for, posterior
from panstream.tools.tables.reading import File, holds_releases, read_table

_MOST_ROWS = 40


def smooth_file(
    name: str,
    noise_rates: list[float],
    *,
    query: str | None,
    rank: int,
    confidence: float,
    iterations: int | None,
    plot: Path | None,
    dialect: Dialect | None,
    mark: DecimalMark | None,
    as_json: bool,
) -> None:
    if plot:
        refuse_overwriting("--plot", plot, [name])
        if not plot.parent.is_dir():
            raise ConfigError(f"--plot: there is no folder {plot.parent}")
    matrix = _matrix(load(name, dialect, mark), noise_rates, query)
    iterations = iterations_for(matrix, iterations)
    with progress_bar("sampling", iterations) as on_iterations:
        result = posterior(matrix, rank, confidence, iterations, on_iterations)
    if plot:
        plot.write_bytes(render_smoothed(result).encode(errors="backslashreplace"))
    if wants_table(as_json=as_json):
        _print_last_step(result)
    else:
        print_json(_cells(result))
    if result.converged:
        say(convergence(result))
    else:
        say(f"warning: {convergence(result)}; try --iterations {4 * iterations}")


def _matrix(file: File, noise_rates: list[float], query: str | None) -> Matrix:
    if not holds_releases(file):
        if not noise_rates:
            raise ConfigError("--noise-rate: a matrix does not say what noise it holds")
        return from_table(read_table(file), noise_rates)
    if noise_rates:
        raise ConfigError("--noise-rate: releases give their own")
    return from_releases(releases_in(file), query)


def _cells(result: Smoothed) -> Iterator[dict[str, object]]:
    for at, noisy in np.ndenumerate(result.noisy_count):
        yield {
            "group": result.groups[at[0]],
            "step": result.steps[at[1]],
            "noisy_count": None if math.isnan(noisy) else int(noisy),
            "mean": round(float(result.mean[at]), 2),
            "low": int(result.low[at]),
            "high": int(result.high[at]),
            "rhat": round(float(result.rhat[at]), 3),
        }


def _print_last_step(result: Smoothed) -> None:
    interval = f"{words.percent(result.confidence)} interval"
    rows = table("group", "noisy", "mean", interval, "mean of all steps")
    for row, group in enumerate(result.groups[:_MOST_ROWS]):
        noisy = result.noisy_count[row, -1]
        rows.add_row(
            Text(printable(words.group(group) or "total")),
            "missing" if math.isnan(noisy) else number(noisy),
            Text(f"{result.mean[row, -1]:,.1f}", "bold"),
            f"{result.low[row, -1]:,} to {result.high[row, -1]:,}",
            f"{result.mean[row].mean():,.1f}",
        )
    Console().print(
        Text(printable(f"The last of {len(result.steps):,} steps: {result.steps[-1]}")),
        rows,
        Text(f"--json prints all {result.mean.size:,} cells, and --plot draws them.", "dim"),
    )
