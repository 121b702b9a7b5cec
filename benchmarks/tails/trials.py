"""Releases a log's true counts again and again, and scores the tail and the PBD against them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.keeper.configs import config_of, counting
from benchmarks.scores import Score
from benchmarks.workloads import START_MS
from panstream.clock import MIN_MS
from panstream.config.calendar import slide_at
from panstream.config.model import Config
from panstream.core.plan import Measurement
from panstream.core.samplers import Entropy
from panstream.core.window import UserWindow
from panstream.numerics.pbd.fitting import CLOSE
from panstream.release import Mass, Mixture, Pbd, Release
from panstream.windows.engine import Engine

# Each user's number of events.
Counts = NDArray[np.int64]

_STATISTICS = ("incidence", "heavy_hitters", "cropped_mean", "pbd")
_BUDGET = 8


def beside_others(users: int, *, keeper: bool) -> Config:
    """The default statistics on a yearly budget, which growth and three cohorts share."""
    cohort = {"cohort": {"field": "first_seen", "ages": [0, 1, 2]}}
    queries = [
        counting("visits", "1mo", users, *_STATISTICS, "growth"),
        counting("cohorts", "1mo", max(users // 8, 1), group_by=cohort),
    ]
    return config_of(queries, _BUDGET, keeper=keeper)


def alone(users: int, epsilon: float, **settings: Any) -> Config:
    query = counting("visits", "1mo", users, *_STATISTICS, epsilon=epsilon, **settings)
    return Config.model_validate({"events": {"user": "id"}, "queries": [query]})


def measurements(
    config: Config, windows: Sequence[Counts], entropy: Entropy
) -> Iterator[tuple[Measurement, Counts]]:
    """The first query's real cells and noise for each window in turn, each on a new ledger."""
    query = config.queries[0]
    for counts in itertools.cycle(windows):
        engine = Engine(config.queries, budget=config.budget, entropy=entropy)
        engine.expect_files(MIN_MS, lambda *_: True)
        window = engine.open(query, slide_at(query, START_MS))
        assert isinstance(window, UserWindow)
        users = np.repeat(np.arange(counts.size, dtype=np.uint64), counts)
        window.add_users(0, users, users)
        window.deferred = None
        yield next(engine.close_all()), counts


def true_distance(pmf: Sequence[Mass], counts: Counts) -> float:
    """Total variation, with every count apart. Users with no events count if the curve has them."""
    shares = np.bincount(counts, minlength=pmf[-1].k + 1).astype(float)
    shares[: pmf[0].k] = 0
    shares /= shares.sum()
    return float(sum(max(mass.p - shares[mass.k], 0) for mass in pmf))


@dataclass
class Tails:
    """How the intervals of `incidence` and `heavy_hitters` did."""

    runs: int = 0
    by_figure: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    # As shares of the users.
    widths: list[float] = field(default_factory=list)
    # For each release of a window with an empty count, whether it gave that count some users.
    invented: list[bool] = field(default_factory=list)

    def add(self, release: Release, counts: Counts) -> None:
        self.runs += 1
        users, lows_of_none = np.count_nonzero(counts), []
        for name, estimates, has in (
            ("exactly", release.incidence, np.equal),
            ("at least", release.heavy_hitters, np.greater_equal),
        ):
            for item in estimates or []:
                truth = int(has(counts, item.k).sum())
                self.by_figure[f"{name} {item.k}"].held.append(item.low <= truth <= item.high)
                self.widths.append((item.high - item.low) / users)
                lows_of_none += [item.low] * (not truth)
        if lows_of_none:
            self.invented.append(max(lows_of_none) > 0)

    @property
    def worst(self) -> float:
        """The least coverage of any one figure at any one k."""
        return min(score.coverage for score in self.by_figure.values())


@dataclass
class Fits:
    """How the PBD's verdict and the interval of its distance did."""

    truths: list[float] = field(default_factory=list)
    held: list[bool] = field(default_factory=list)
    widths: list[float] = field(default_factory=list)
    mixtures_held: list[bool] = field(default_factory=list)
    fitting: int = 0
    inconclusive: int = 0
    # Curves that were said to fit and are not close, and the reverse.
    wrong_fits: int = 0
    wrong_misfits: int = 0

    def add(self, release: Release, counts: Counts) -> None:
        pbd = release.pbd
        assert pbd
        assert pbd.distance_low is not None
        assert pbd.distance_high is not None
        truth = true_distance(pbd.pmf, counts)
        self.truths.append(truth)
        self.held.append(_holds(pbd, counts))
        if pbd.mixture:
            self.mixtures_held.append(_holds(pbd.mixture, counts))
        self.widths.append(pbd.distance_high - pbd.distance_low)
        self.fitting += pbd.fits
        self.inconclusive += pbd.inconclusive
        self.wrong_fits += pbd.fits and truth > CLOSE
        self.wrong_misfits += not (pbd.fits or pbd.inconclusive) and truth <= CLOSE

    @property
    def coverage(self) -> float:
        return float(np.mean(self.held))

    @property
    def mixture_coverage(self) -> float:
        return float(np.mean(self.mixtures_held or [True]))

    @property
    def worst(self) -> float:
        return min(self.coverage, self.mixture_coverage)


def _holds(curve: Pbd | Mixture, counts: Counts) -> bool:
    assert curve.distance_low is not None
    assert curve.distance_high is not None
    return curve.distance_low <= true_distance(curve.pmf, counts) <= curve.distance_high
