"""How often users came, where the noise lets it be seen."""

from panstream.report import words
from panstream.report.cards.parts import CardRow, CardTable, Part, Plot, numbers_behind
from panstream.report.charts.histogram import has_histogram, histogram
from panstream.report.history import Series

_MOST_ROWS = 100
_TOO_NOISY = (
    "Too noisy to show. Telling users apart by their number of events takes more users, "
    "a longer window or more of the privacy budget than counting them does."
)


def frequency(series: Series) -> Part | None:
    finals = (window.final for window in reversed(series.windows))
    candidates = [series.closed, series.current, *finals]
    release = next((item for item in candidates if item and has_histogram(item)), None)
    if not release:
        return None
    chart = histogram(release)
    columns = {"Exactly": release.incidence, "At least": release.heavy_hitters}
    given = {heading: column for heading, column in columns.items() if column}
    rows = [
        CardRow(words.counted(items[0].k, "event"), [*map(words.plain, items)])
        for items in zip(*given.values(), strict=False)
    ]
    table = CardTable(["Users with", *given], rows[:_MOST_ROWS])
    if not rows and release.pbd:
        rows = [
            CardRow(words.counted(mass.k, "event"), [words.Value(words.percent(mass.p), "")])
            for mass in release.pbd.pmf
        ]
        table = CardTable(["Users with", "Share, by the PBD"], rows[:_MOST_ROWS])
    return Part(
        title="How often users came",
        kind="frequency",
        when=words.covered(release),
        flags=release.flags,
        instead="" if chart else _TOO_NOISY,
        plots=[Plot(chart)] if chart else [],
        notes=[words.fit(release.pbd)] if chart and release.pbd else [],
        folds=[numbers_behind(table, len(rows) - _MOST_ROWS)] if chart else [],
    )
