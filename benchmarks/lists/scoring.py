"""Holds a method's lists and daily figures against the site's true ones."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from benchmarks.lists.site import LISTS, VISITORS, Site, leading_version
from benchmarks.scores import Score
from panstream.release import Estimate

# By list and week, its entries.
Lists = Mapping[tuple[str, int], Mapping[str, Estimate]]


class Scores:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.found: dict[str, list[int]] = defaultdict(list)
        self.errors: dict[str, Score] = defaultdict(Score)
        # For each new leader, in which window it was first listed. The one that it came in is 1.
        self.delays: list[float] = []

    def add_day(self, day: int, visitors: Estimate, views: Estimate) -> None:
        self.errors["visitors"].add(visitors, VISITORS)
        self.errors["views"].add(views, self._site.days[day].views)

    def add_lists(self, lists: Lists) -> None:
        for (name, week), truth in self._site.top_tens.items():
            if week:
                entries = lists.get((name, week), {})
                self.found[name].append(len(truth.keys() & entries.keys()))
                for value in truth.keys() & entries.keys():
                    self.errors[name].add(entries[value], truth[value])
        leaders = [leading_version(day.start_ms) for day in self._site.days]
        for day in np.flatnonzero(np.diff(leaders)).tolist():
            name, weeks = (
                LISTS["versions"].name(leaders[day + 1]),
                self._site.weeks[(day + 1) // 7 :],
            )
            listed = [name in lists.get(("versions", week), {}) for week in weeks]
            self.delays.append(listed.index(True) + 1 if any(listed) else np.inf)

    def cells(self) -> list[str]:
        """In the order of `FIGURES`."""
        found = (f"{np.mean(self.found[name]):.1f} ({min(self.found[name])})" for name in LISTS)
        errors = [self.errors[name] for name in (*LISTS, "visitors", "views")]
        texts = [f"{item.text()} ({item.coverage:.0%})" if item.held else "none" for item in errors]
        return [*found, *texts[:-2], f"{max(self.delays):g}", *texts[-2:]]


# Each with its targets, with a keeper and without.
FIGURES = [
    *((f"Found of the top 10 {name} (worst week)", "9", "") for name in LISTS),
    *((f"Error of those {name} (coverage)", "2.5%", "") for name in LISTS),
    ("Windows until a new leading version is listed, at most", "2", "2"),
    ("Error of daily visitors (coverage)", "0.8%", "3%"),
    ("Error of daily page views (coverage)", "2.5%", ""),
]
