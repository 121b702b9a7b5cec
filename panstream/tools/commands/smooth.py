"""`panstream smooth`: its result in the terminal, as JSON, and as a page of charts."""

import itertools
import math
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from panstream.clock import UNIT_MS
from panstream.errors import ConfigError
from panstream.report import words
from panstream.report.charts.canvas import SIDE, Chart, Scale, Tick, Tooltip, box, dot, level
from panstream.report.charts.dates import TimeAxis
from panstream.report.days import instant_ms
from panstream.report.html import render
from panstream.report.terminal import number, printable, progress_bar, table
from panstream.tools.commands.inputs import print_result, releases_in, say, warn
from panstream.tools.smoothing.matrix import Matrix, from_releases, from_table
from panstream.tools.smoothing.sampler import MOST_RHAT, Smoothed, iterations_for, posterior
from panstream.tools.tables import File, holds_releases, read_table

_MOST_ROWS = 40

_MOST_CHARTS = 48

_MOST_STEPS = 400
_MOST_TOOLTIPS = 120
_LONGEST_LABEL = 10


def print_posterior(
    matrix: Matrix,
    rank: int,
    confidence: float,
    iterations: int | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    iterations = iterations_for(matrix, iterations)
    with progress_bar("sampling", iterations) as on_iterations:
        result = posterior(matrix, rank, confidence, iterations, on_iterations)
    if plot:
        plot.write_bytes(_page(result).encode(errors="backslashreplace"))
    print_result(_cells(result), _last_step(result), as_json)
    if result.converged:
        say(_convergence(result))
    else:
        warn(f"{_convergence(result)}; try --iterations {4 * iterations}")


def matrix_in(file: File, noise_rates: list[float], query: str | None) -> Matrix:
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


def _last_step(result: Smoothed) -> Iterator[RenderableType]:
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
    yield Text(printable(f"The last of {len(result.steps):,} steps: {result.steps[-1]}"))
    yield rows
    yield Text(f"--json prints all {result.mean.size:,} cells, and --plot draws them.", "dim")


def _page(result: Smoothed) -> str:
    rows = np.argsort(-result.mean.sum(axis=1), kind="stable")[:_MOST_CHARTS].tolist()
    return render(
        "tools/commands/smooth.html",
        result=result,
        convergence=_convergence(result),
        charts=[(words.group(result.groups[row]), _chart(result, row)) for row in rows],
    )


def _convergence(result: Smoothed) -> str:
    return (
        f"the chains {'agree' if result.converged else 'do not agree yet'}: R-hat is above "
        f"{MOST_RHAT} in {np.mean(result.rhat > MOST_RHAT):.1%} of cells, and 1% is allowed"
    )


def _chart(result: Smoothed, row: int) -> Chart:
    """Draw one group, or its last steps if there are very many."""
    steps = result.steps[-_MOST_STEPS:]
    arrays = result.noisy_count, result.mean, result.low, result.high
    noisy, mean, low, high = (array[row, -_MOST_STEPS:] for array in arrays)
    scale = Scale.reaching(float(np.nanmax([*noisy, *high])))
    edges, ticks = _dated(steps) or _named(steps)
    chart = Chart(
        description=f"Counts of {words.group(result.groups[row]) or 'all groups'} by step",
        x_ticks=ticks,
        y_ticks=scale.ticks(),
        x_title="",
        dense=len(steps) > _MOST_TOOLTIPS,
    )
    spans = list(enumerate(itertools.pairwise(edges)))
    bands = (box(*span, scale.y(high[at]), scale.y(low[at])) for at, span in spans)
    chart.draw("band", bands, f"{words.percent(result.confidence)} credible interval")
    seen = [(span, scale.y(noisy[at])) for at, span in spans if not math.isnan(noisy[at])]
    marks = (level(*span, y) if chart.dense else dot(sum(span) // 2, y) for span, y in seen)
    chart.draw("fit" if chart.dense else "fit-dots", marks, "noisy count, at 0 if it is negative")
    path = "".join(f"V{scale.y(mean[at])}H{right}" for at, (_, right) in spans)
    chart.draw("final", [f"M0,{scale.y(mean[0])}{path}"], "posterior mean")
    for at, span in [] if chart.dense else spans:
        was = "missing" if math.isnan(noisy[at]) else f"noisy {noisy[at]:,.0f}"
        text = f"{steps[at]}: {mean[at]:,.1f} ({low[at]:,} to {high[at]:,}); {was}"
        chart.tooltips.append(Tooltip(*span, text))
    if len(steps) < len(result.steps):
        chart.notes.append(f"Of {len(result.steps):,} steps, the last {len(steps)} are drawn.")
    return chart


def _dated(steps: list[str]) -> tuple[list[int], list[Tick]] | None:
    """The edges and ticks of a time axis, if the steps are rising times."""
    try:
        years = [datetime.fromisoformat(step).year for step in steps]
        starts = list(map(instant_ms, steps))
    except (ValueError, OverflowError):
        return None
    if len(starts) < 2 or min(lengths := np.diff(starts).tolist()) <= 0 or max(years) > 3000:
        return None
    axis = TimeAxis(starts[0], starts[-1] + lengths[-1])
    return [*map(axis.x, starts), SIDE], axis.ticks(min(*lengths, UNIT_MS["d"]))


def _named(steps: list[str]) -> tuple[list[int], list[Tick]]:
    edges = [round(SIDE * at / len(steps)) for at in range(len(steps) + 1)]
    every = math.ceil(len(steps) / 4)
    return edges, [
        Tick((edges[at] + edges[at + 1]) // 2, steps[at][:_LONGEST_LABEL], minor=place % 2 == 1)
        for place, at in enumerate(range(0, len(steps), every))
    ]
