"""One group's noisy counts, beside what is inferred of the true ones."""

import itertools
import math
from datetime import datetime

import numpy as np

from panstream.clock import UNIT_MS
from panstream.report import words
from panstream.report.charts.canvas import SIDE, Chart, Scale, Tick, Tooltip, box, dot, level
from panstream.report.charts.dates import TimeAxis
from panstream.report.history import instant_ms
from panstream.tools.smoothing.sampler import Smoothed

_MOST_STEPS = 400
_MOST_TOOLTIPS = 120
_LONGEST_LABEL = 10


def smoothed_chart(result: Smoothed, row: int) -> Chart:
    """Of very many steps, the last."""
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
    """None unless the steps are rising times."""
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
