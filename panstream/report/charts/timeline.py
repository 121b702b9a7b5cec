"""A figure over time. A final release spans its window; an interim one is a point in it."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from panstream.clock import NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.release import Estimate, Release
from panstream.report import words
from panstream.report.charts.canvas import SIDE, Chart, Scale, Tooltip, box, dot, level, line
from panstream.report.charts.dates import TimeAxis
from panstream.report.history import Series, as_of_ms, has_value, span_of
from panstream.report.measures import Measure
from panstream.report.terminal import number, percent

_MOST_STEPS = 400
_MOST_INTERIMS = 200
_MOST_DOTS = 60
_MOST_TOOLTIPS = 120
_BEYOND = "range goes higher"


class _Step(NamedTuple):
    span: Span
    releases: list[Release]
    estimate: Estimate | None
    has_value: bool


def timeline(series: Series, measure: Measure) -> Chart | None:
    """Draw a figure over time, or return None if there are not two to compare."""
    steps, runs = _steps(series, measure), _runs(series, measure)
    interims = [release for run in runs for release in run]
    releases = [*interims, *(release for step in steps for release in step.releases)]
    if not any(map(measure.of, releases)) or len(steps) + len(interims) < 2:
        return None

    instants = _extent(series, steps, runs)
    axis = TimeAxis(min(instants), max(instants))
    write = measure.writer(series.leading)
    is_share = write is percent
    scale = Scale.of_releases(releases, measure.of, least_step=1 if write is number else 1e-4)
    shortest_ms = min(step.span.end_ms - step.span.start_ms for step in steps) if steps else 0
    dates = words.window(Span(axis.start_ms, axis.end_ms))
    chart = Chart(
        description=f"{measure.label} over time, {dates}",
        x_ticks=axis.ticks(least_step_ms=0 if interims else min(shortest_ms, UNIT_MS["d"])),
        y_ticks=scale.ticks(percent if is_share else None),
        x_title=dates,
        dense=len(steps) > _MOST_TOOLTIPS,
    )
    _draw_steps(chart, steps, axis, scale, measure)
    _draw_runs(chart, runs, axis, scale, measure)
    if final := chart.paths.pop("final", None):
        chart.paths["final"] = final  # in front of the interim releases
    if series.overlapping:
        chart.notes.append("The windows overlap, so each is drawn where it ends.")
    if series.gaps:
        chart.notes.append("In a gap it was not on the list, and so was not counted.")
    if (size := max((len(step.releases) for step in steps), default=0)) > 1:
        chart.notes.append(
            f"Each step is the mean of {size:,} windows, and its band holds all their ranges."
        )
    return chart


def _extent(series: Series, steps: list[_Step], runs: list[list[Release]]) -> list[int]:
    instants = [instant_ms for step in steps for instant_ms in step.span]
    for run in runs:
        instants += map(as_of_ms, run)
        if not series.overlapping:
            instants += span_of(run[0])
    return instants


def _steps(series: Series, measure: Measure) -> list[_Step]:
    windows = series.dated
    closed = [(window.span, window.final) for window in windows if window.final]
    if series.overlapping:
        ends = sorted({span.end_ms for span in (*(item.span for item in windows), *series.gaps)})
        slide_ms = min((b - a for a, b in itertools.pairwise(ends)), default=NEVER_MS)
        closed = [
            (Span(max(start_ms, end_ms - slide_ms), end_ms), release)
            for (start_ms, end_ms), release in closed
        ]
    size = max(math.ceil(len(closed) / _MOST_STEPS), 1)
    gap_ends = [span.end_ms for span in series.gaps]
    unbroken = itertools.groupby(closed, lambda item: bisect.bisect(gap_ends, item[0].end_ms))
    return [
        _step(members[first : first + size], measure)
        for members in (list(run) for _, run in unbroken)
        for first in range(0, len(members), size)
    ]


def _step(members: list[tuple[Span, Release]], measure: Measure) -> _Step:
    if len(members) == 1:
        ((span, only),) = members
        estimate = measure.of(only)
        return _Step(span, [only], estimate, bool(estimate) and has_value(only))
    span = Span(members[0][0].start_ms, members[-1][0].end_ms)
    releases = [release for _, release in members]
    estimates = [estimate for release in releases if (estimate := measure.of(release))]
    if not estimates:
        return _Step(span, releases, None, has_value=False)
    low, high = min(item.low for item in estimates), max(item.high for item in estimates)
    values = [x.value for release in releases if has_value(release) and (x := measure.of(release))]
    mean = Estimate(value=statistics.fmean(values or [0]), low=low, high=high)
    return _Step(span, releases, mean, bool(values))


def _runs(series: Series, measure: Measure) -> list[list[Release]]:
    """The interim releases of each window; of the unfinished alone, where all would crowd."""
    windows = series.dated
    if series.overlapping:
        windows = [window for window in windows if window.newest is series.current]
    elif sum(len(window.interims) for window in windows) > _MOST_INTERIMS:
        windows = [window for window in windows if not window.final][-_MOST_INTERIMS:]
    runs = [[release for release in window.interims if measure.of(release)] for window in windows]
    every = max(math.ceil(sum(map(len, runs)) / _MOST_INTERIMS), 1)
    return [run[::-every][::-1] for run in runs if run]


def _draw_steps(
    chart: Chart, steps: Sequence[_Step], axis: TimeAxis, scale: Scale, measure: Measure
) -> None:
    values: list[str] = []
    joins_at = None
    name = words.range_name(steps[0].releases[0]) if steps else ""
    for step in steps:
        left, right = axis.x(step.span.start_ms), axis.x(step.span.end_ms)
        flags = {flag for release in step.releases for flag in measure.flags(release)}
        if step.estimate:
            top, bottom = scale.y(step.estimate.high), scale.y(step.estimate.low)
            chart.draw("band", [box(left, right, top, bottom)], name)
            if step.estimate.high > scale.top:
                chart.draw("beyond", [level(left, right, 0)], _BEYOND)
        elif "withheld" in flags:
            chart.draw("withheld", [box(left, right, 0, SIDE)], "withheld")
        if step.estimate and step.has_value:
            y = scale.y(step.estimate.value)
            values.append(f"V{y}H{right}" if joins_at == left else level(left, right, y))
            joins_at = right
        if flags - {"withheld"}:
            chart.draw("flagged", [level(left, right, SIDE)], "flagged")
        if len(steps) <= _MOST_TOOLTIPS:
            chart.tooltips.append(Tooltip(left, right, words.summary(step.releases[0], measure)))
    chart.draw("final", values, "estimate")


def _draw_runs(
    chart: Chart, runs: list[list[Release]], axis: TimeAxis, scale: Scale, measure: Measure
) -> None:
    few = sum(map(len, runs)) <= _MOST_DOTS
    dots = []
    for run in runs:
        lows, highs, values = [], [], []
        for release in run:
            estimate, x = measure.of(release), axis.x(as_of_ms(release))
            assert estimate
            lows.append((x, scale.y(estimate.low)))
            highs.append((x, scale.y(estimate.high)))
            if has_value(release):
                values.append((x, scale.y(estimate.value)))
            if estimate.high > scale.top:
                chart.draw("beyond", [level(x - 8, x + 8, 0)], _BEYOND)
            if few or release is run[-1]:
                chart.tooltips.append(Tooltip(x - 10, x + 10, words.summary(release, measure)))
        chart.draw("interim-band", [line([*highs, *reversed(lows)]), "Z"])
        chart.draw("interim", [line(values)], "so far")
        dots += [dot(*point) for point in (values if few else values[-1:])]
    chart.draw("interim-dots", dots)
