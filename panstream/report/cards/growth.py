"""The users who were gained, kept and lost from each window to the next."""

from panstream.report import words
from panstream.report.cards.parts import Fact, Part, Row, Table, numbers_behind
from panstream.report.cards.periods import Periods
from panstream.report.charts.growth import growth_chart
from panstream.report.history import Series
from panstream.report.measures import RETURNING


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
        rows.append(Row(words.covered(release), cells, release.flags, periods=hidden))
    table = Table(["Window", "Gained", "Retained", "Lost", RETURNING.label], rows)
    return Part(
        title="Growth",
        kind="growth",
        when=rows[0].label,
        flags=rows[0].flags,
        facts=[Fact(*pair) for pair in zip(table.headings[1:], rows[0].cells, strict=True)],
        plots=periods.plots(series, growth_chart),
        folds=[numbers_behind(table, len(series.windows) - len(rows))],
    )
