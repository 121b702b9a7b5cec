"""The peer: a curator who keeps every id for the whole week, and releases through OpenDP.

It has the same budget and questions. It finds and counts a list in one step, by Gaussian noise with
a threshold, after holding each user to a few values. That number is tuned for each list on the true
data, and rho is split for the least sum of relative variances, with the planner's floor.
"""

import math

import numpy as np
import opendp.prelude as dp

from benchmarks.keeper.curator import most_rho
from benchmarks.lists.scoring import Scores
from benchmarks.lists.site import CAP, EPSILON, LISTS, VISITORS, Numbers, Site
from panstream.release import Estimate

_DELTA, _WEEKS_A_YEAR, _LEAST_OF_EVEN = 1e-6, 54, 0.25
_BOUNDS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


class Curator:
    def __init__(self, site: Site) -> None:
        self._site, self._random, rho = site, np.random.default_rng(), most_rho(EPSILON, _DELTA / 2)
        self._bounds = {name: self._best_bound(name, rho / 6 / _WEEKS_A_YEAR) for name in LISTS}
        # For each figure: its windows in a year, its squared sensitivity and its mean of 1 / size².
        figures = {
            "visitors": (367, 1, VISITORS**-2),
            "views": (367, CAP**2, (2 * VISITORS) ** -2),
            "weekly": (_WEEKS_A_YEAR, 1, 150_000**-2),
            "monthly": (13, 1, 500_000**-2),
        } | {name: (_WEEKS_A_YEAR, self._bounds[name], self._smallness(name)) for name in LISTS}
        windows, squares, smallness = np.array(list(figures.values())).T
        shares = np.sqrt(windows * squares * smallness)
        shares = np.maximum(shares / shares.sum(), _LEAST_OF_EVEN / shares.size)
        scales = np.sqrt(squares * windows * shares.sum() / (2 * rho * shares))
        self._scales = dict(zip(figures, scales.tolist(), strict=True))

    def score_run(self, scores: Scores) -> None:
        for place, day in enumerate(self._site.days):
            scores.add_day(
                place, self._noisy("visitors", VISITORS), self._noisy("views", day.views)
            )
        scores.add_lists({key: self._list(*key) for key in self._site.top_tens})

    def _noisy(self, figure: str, exact: int) -> Estimate:
        space = dp.atom_domain(T=int), dp.absolute_distance(T=int)
        return self._estimate(figure, dp.m.make_gaussian(*space, self._scales[figure])(exact))

    def _estimate(self, figure: str, value: int) -> Estimate:
        margin = 1.96 * self._scales[figure]
        return Estimate(value=value, low=value - margin, high=value + margin)

    def _list(self, name: str, week: int) -> dict[str, Estimate]:
        bound, integers = self._bounds[name], dp.atom_domain(T="i64")
        space = dp.map_domain(integers, integers), dp.l02inf_distance(dp.absolute_distance(T="i64"))

        def make(threshold: int) -> dp.Measurement:
            return dp.m.make_gaussian_threshold(*space, self._scales[name], threshold)

        delta, distance = (
            _DELTA / 2 / len(LISTS) / _WEEKS_A_YEAR,
            (bound, math.isqrt(bound - 1) + 1, 1),
        )
        threshold = dp.binary_search(lambda t: make(t).map(distance)[1] <= delta, (2, 10**5))
        users = self._counted(name, week, bound)
        passed = make(threshold)({value: n for value, n in enumerate(users.tolist()) if n})
        largest = sorted(passed, key=passed.get)[-LISTS[name].entries :]
        return {LISTS[name].name(value): self._estimate(name, passed[value]) for value in largest}

    def _counted(self, name: str, week: int, bound: int) -> Numbers:
        """Each value's users, if each user counts for so many of their values, taken at random."""
        users, values = self._site.pairs[name, week]
        values = values[np.lexsort((self._random.random(users.size), users))]
        places = np.arange(users.size) - users.searchsorted(users)
        return np.bincount(values[places < bound], minlength=values.max() + 1)

    def _smallness(self, name: str) -> float:
        return float(np.mean(np.array([*self._site.top_tens[name, 0].values()], float) ** -2))

    def _best_bound(self, name: str, rho: float) -> int:
        """Over a month's weeks, since a user has two versions in the week of a new one."""

        def variance(bound: int, week: int) -> float:
            exact = np.bincount(self._site.pairs[name, week][1])
            top = np.argsort(-exact)[:10]
            lost = 1 - self._counted(name, week, bound)[top] / exact[top]
            return float(np.mean(lost**2) + bound / (2 * rho) * self._smallness(name))

        weeks = self._site.weeks[1:5]
        return min(_BOUNDS, key=lambda bound: sum(variance(bound, week) for week in weeks))
