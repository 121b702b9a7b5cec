"""The distribution of active users per window, from releases. It is post-processing, and free.

If each person comes independently with a chance of their own, a window's users are a PBD. Each
release is that plus noise of a known size, so both are fitted together, as normal variables.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import minimize_scalar

from panstream.errors import ConfigError, PanstreamError
from panstream.numerics.pbd.shapes import Shape, binomial, translated_poisson
from panstream.release import Pbd, Release, Window
from panstream.tools.checks import check_whole, instant_ms
from panstream.tools.pbd.coins import Floats
from panstream.tools.pbd.hypotheses import translation
from panstream.tools.pbd.learner import MOST_TRIALS, listed, record

_FEWEST_WINDOWS = 8
_UNUSABLE = ("partial", "data_loss", "uncounted", "saturated", "below_noise")
_MOST_UNUSUAL = 0.1
# For a whole series: that an ordinary one has a window marked, and that a PBD is rejected.
_FALSE_MARKS, _FALSE_MISFITS = 0.01, 0.001


class UnusualWindow(msgspec.Struct, frozen=True, kw_only=True):
    window: Window
    users: float
    deviations: float


class ActiveUsers(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    query: str
    group: dict[str, str]
    windows: int
    spread: float
    pbd: Pbd
    unusual: list[UnusualWindow]


def learn_active_users(
    releases: Iterable[Release], *, trials: int | None = None
) -> list[ActiveUsers]:
    """One result for each query and group with enough windows. `trials` is the population."""
    if trials is not None:
        check_whole("trials", trials, 1, MOST_TRIALS)
    series = defaultdict(list)
    for release in releases:
        users, usable = release.distinct_users, {*release.flags}.isdisjoint(_UNUSABLE)
        if release.final and usable and users and math.isfinite(users.high):
            series[release.source, release.query, *release.group.items()].append(release)
    apart = (list(_apart(members)) for members in series.values())
    results = [_learn(members, trials) for members in apart if len(members) >= _FEWEST_WINDOWS]
    if not results:
        raise PanstreamError(
            f"no query has final releases of distinct users for {_FEWEST_WINDOWS} whole windows "
            f"that do not overlap; those flagged {', '.join(_UNUSABLE)} are skipped"
        )
    return results


def _apart(releases: list[Release]) -> Iterator[Release]:
    """Leaves out resent releases, and rolling windows that share events with an earlier one."""
    reached_ms = None
    for release in sorted(releases, key=lambda item: instant_ms(item.window.start)):
        if release.window.start and (
            reached_ms is None or instant_ms(release.window.start) >= reached_ms
        ):
            reached_ms = instant_ms(release.window.end)
            yield release


def _learn(releases: list[Release], trials: int | None) -> ActiveUsers:
    values, noise = np.array(list(map(_reading, releases))).T
    usual = _usual(values, noise)
    mean, variance = _fit(values[usual], noise[usual])
    if trials is not None and mean > trials:
        raise ConfigError(f"trials: {trials:,} is below the mean of {mean:,.0f} active users")
    widest = mean * (1 - mean / trials) if trials else mean
    misfit = np.sum((values[usual] - mean) ** 2 / (widest + noise[usual]))
    fits = bool(stats.chi2.sf(misfit, usual.sum() - 1) > _FALSE_MISFITS)
    deviations = (values - mean) / np.sqrt(variance + noise)
    return ActiveUsers(
        source=releases[0].source,
        query=releases[0].query,
        group=releases[0].group,
        windows=len(releases),
        spread=round(math.sqrt(variance), 2),
        pbd=_record(_shape(mean, min(variance, widest), trials), variance, fits=fits),
        unusual=[
            UnusualWindow(
                window=releases[at].window,
                users=float(values[at]),
                deviations=round(float(deviations[at]), 1),
            )
            for at in np.flatnonzero(~usual)
        ],
    )


def _reading(release: Release) -> tuple[float, float]:
    """The value, and the variance of its noise, which rounding keeps above a twelfth."""
    users = release.distinct_users
    assert users
    if not 0 < release.confidence < 1:
        raise PanstreamError("a release's confidence is not between 0 and 1")
    error = (users.high - users.low) / 2 / stats.norm.ppf((1 + release.confidence) / 2)
    return users.value, error**2 + 1 / 12


def _fit(values: Floats, noise: Floats) -> tuple[float, float]:
    """The mean and variance of the true values, by restricted maximum likelihood."""

    def mean_at(variance: float) -> float:
        return float(np.average(values, weights=1 / (variance + noise)))

    def loss(deviation: float) -> float:
        total = deviation**2 + noise
        squares = (values - mean_at(deviation**2)) ** 2
        return float(np.sum(np.log(total) + squares / total) + np.log(np.sum(1 / total)))

    variance = float(minimize_scalar(loss, bounds=(0, np.ptp(values) + 1e-3)).x) ** 2
    return mean_at(variance), variance


def _usual(values: Floats, noise: Floats) -> NDArray[np.bool_]:
    """Rosner's test, which sets the most extreme aside in turn so that none hides another.

    It judges by the spread that the windows really have, which is often more than any PBD's.
    """
    left = np.ones(values.size, bool)
    usual = left.copy()
    for size in range(values.size, values.size - math.ceil(_MOST_UNUSUAL * values.size), -1):
        mean, variance = _fit(values[left], noise[left])
        deviations = left * np.abs(values - mean) / np.sqrt(variance + noise)
        left[np.argmax(deviations)] = False
        quantile = stats.t.isf(_FALSE_MARKS / (2 * size), size - 2)
        if deviations.max() > (size - 1) * quantile / math.sqrt((size - 2 + quantile**2) * size):
            usual = left.copy()
    return usual


def _shape(mean: float, variance: float, trials: int | None) -> Shape:
    if trials is None:
        return translated_poisson(*translation(mean, variance))
    coins = min(max(round(mean**2 / max(mean - variance, 1e-9)), math.ceil(mean), 1), trials)
    return binomial(coins, mean / coins)


def _record(shape: Shape, variance: float, *, fits: bool) -> Pbd:
    """The shape as a `Pbd`, with its distance from a normal distribution of the fitted variance."""
    reach = 6 * math.sqrt(shape.variance) + 10
    counts = np.arange(max(math.floor(shape.mean - reach), 0), math.ceil(shape.mean + reach))
    if shape.coins:
        masses = stats.binom.pmf(counts, shape.copies, shape.coins[0])
    else:
        masses = stats.poisson.pmf(counts - shape.sure, shape.rate)
    bounds = np.append(counts, counts[-1] + 1) - 0.5
    seen = np.diff(stats.norm.cdf(bounds, shape.mean, math.sqrt(variance) + 1e-9))
    distance = round(1 - float(np.minimum(masses, seen).sum()), 4)
    return record(shape, listed(masses, int(counts[0])), max(distance, 0), fits=fits)
