"""The card of growth: retained and gained users as bars above the line, and lost ones below."""

import math

from panstream.clock import UNIT_MS
from panstream.config.values import Span
from panstream.report import words
from panstream.report.cards.parts import CardRow, CardTable, Fact, Part, numbers_behind
from panstream.report.cards.periods import Periods
from panstream.report.charts.canvas import SIDE, Chart, Scale, Tick, Tooltip, box, compact
from panstream.report.charts.dates import TimeAxis
from panstream.report.history import Series, has_value
from panstream.report.measures import RETURNING

_MOST_BARS = 400
_MOST_TOOLTIPS = 120


def growth_chart(series: Series) -> Chart | None:
    """The bars of a series, or of its last windows if it has very many."""
    windows = series.windows[-_MOST_BARS:]
    drawn = [(w, w.newest.growth) for w in windows if w.newest.growth and has_value(w.newest)]
    if not drawn:
        return None
    above = max(growth.retained.value + growth.gained.value for _, growth in drawn)
    below = max(growth.lost.value for _, growth in drawn)
    step = Scale.reaching(above + below).step
    steps = range(-math.ceil(below / step), max(math.ceil(above / step), 1) + 1)

    def y(users: float) -> int:
        return round(SIDE * (steps[-1] - users / step) / (len(steps) - 1))

    axis = TimeAxis(windows[0].span.start_ms, windows[-1].span.end_ms)
    dates = words.window(Span(axis.start_ms, axis.end_ms))
    length_ms = windows[-1].span.end_ms - windows[-1].span.start_ms
    chart = Chart(
        description=f"Gained, retained and lost users, {dates}",
        x_ticks=axis.ticks(min(length_ms, UNIT_MS["d"])),
        y_ticks=[Tick(y(count * step), compact(abs(count) * step)) for count in steps],
        x_title=dates,
    )
    for window, growth in drawn:
        left, right = map(axis.x, window.span)
        gap, kept = (right - left) // 8, growth.retained.value
        heights = {
            "gained": (kept + growth.gained.value, kept),
            "retained": (kept, 0),
            "lost": (0, -growth.lost.value),
        }
        for kind, (top, bottom) in heights.items():
            chart.draw(kind, [box(left + gap, right - gap, y(top), y(bottom))], kind)
        if RETURNING.flags(window.newest):
            chart.draw("flagged", [f"M{left},{SIDE}H{right}"], "flagged")
        if len(windows) <= _MOST_TOOLTIPS:
            counts = (f"{k} {words.in_full(words.plain(getattr(growth, k)))}" for k in heights)
            text = f"{words.window(window.span)}: {', '.join(counts)}"
            chart.tooltips.append(Tooltip(left, right, text))
    return chart


def growth(whole: Series, periods: Periods) -> Part | None:
    series = Series(whole.group, [window for window in whole.dated if window.newest.growth])
    if not series.windows:
        return None
    rows = []
    for window, hidden in periods.newest_first(series):
        release = window.newest
        assert release.growth
        counts = release.growth.gained, release.growth.retained, release.growth.lost
        cells = [*map(words.plain, counts), words.figure(release, RETURNING)]
        flags = RETURNING.flags(release)
        rows.append(CardRow(words.covered(release), cells, flags, periods=hidden))
    table = CardTable(["Window", "Gained", "Retained", "Lost", RETURNING.label], rows)
    return Part(
        title="Growth",
        kind="growth",
        when=rows[0].label,
        flags=rows[0].flags,
        facts=[Fact(*pair) for pair in zip(table.headings[1:], rows[0].cells, strict=True)],
        plots=periods.plots(series, growth_chart),
        folds=[numbers_behind(table, len(series.windows) - len(rows))],
    )
