"""The choice of period. The page holds every choice, so that it needs no script or server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from panstream.clock import MIN_MS, UNIT_MS
from panstream.report.cards.parts import Plot
from panstream.report.charts.canvas import Chart
from panstream.report.history import QueryHistory, Series, WindowHistory, as_of_ms

_DAYS = {"24 hours": 1, "7 days": 7, "30 days": 30, "90 days": 90, "12 months": 366}
# page.css has a rule for each.
_MOST_CHOICES = 4
_FEWEST_WINDOWS = 2


class PagePeriod(NamedTuple):
    label: str
    since_ms: int


@dataclass(frozen=True)
class Periods:
    """The periods that a reader can choose, shortest first. All end with the newest release."""

    choices: list[PagePeriod]
    most_rows: int

    @classmethod
    def spanning(cls, queries: Sequence[QueryHistory], most_rows: int) -> Self:
        dated = [series.dated for query in queries for series in query.series if series.dated]
        choices = []
        if dated:
            first_ms = min(windows[0].span.end_ms for windows in dated)
            last_ms = max(as_of_ms(w.newest) for windows in dated for w in windows[-2:])
            shortest_ms = min(w[-1].span.end_ms - w[-1].span.start_ms for w in dated)
            for label, days in _DAYS.items():
                if _FEWEST_WINDOWS * shortest_ms < days * UNIT_MS["d"] <= last_ms - first_ms:
                    choices.append(PagePeriod(label, last_ms - days * UNIT_MS["d"]))
        return cls([*choices[1 - _MOST_CHOICES :], PagePeriod("All", MIN_MS)], most_rows)

    def plots(self, series: Series, draw: Callable[[Series], Chart | None]) -> list[Plot]:
        """A chart for each period. Periods that hold the same windows share one."""
        counts = self._counts(series)
        plots = []
        for count in dict.fromkeys(counts):
            windows = series.windows[-count:]
            gaps = [span for span in series.gaps if span.end_ms > windows[0].span.end_ms]
            if chart := draw(Series(series.group, windows, gaps)):
                plots.append(Plot(chart, _classes([other == count for other in counts])))
        return plots

    def newest_first(self, series: Series) -> list[tuple[WindowHistory, str]]:
        """The windows that a table lists, each with the periods that hide it."""
        counts = self._counts(series)
        return [
            (window, _classes([place < count for count in counts]))
            for place, window in enumerate(series.windows[: -self.most_rows - 1 : -1])
        ]

    def _counts(self, series: Series) -> list[int]:
        """How many windows each period shows. Even a short one has a window to compare with."""
        ends = [window.span.end_ms for window in series.windows]
        inside = (sum(end_ms > period.since_ms for end_ms in ends) for period in self.choices)
        return [min(max(count, _FEWEST_WINDOWS), len(ends)) for count in inside]


def _classes(shown: Sequence[bool]) -> str:
    return " ".join(f"not-{place}" for place, yes in enumerate(shown) if not yes)
