"""Users by their number of events, with the PBD and its mixture drawn over them."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from panstream.release import CountEstimate, Mass, Pbd, Release
from panstream.report import words
from panstream.report.charts.canvas import SIDE, Chart, Scale, Tick, Tooltip, box, dot, level, line
from panstream.report.history import has_value, users_of
from panstream.report.terminal import number

_MOST_BARS = 40
_LEAST_COUNTS = 10
# A PBD that is drawn alone stops where this much of it is left.
_UNDRAWN = 0.005
# An inconclusive curve is still worth drawing if it misplaces at most this share of the users.
_ROUGHLY_RIGHT = 0.2


@dataclass(frozen=True)
class _CountAxis:
    """The axis of counts from 1 to `last`. It is logarithmic where bars would be too thin."""

    last: int

    @property
    def logarithmic(self) -> bool:
        return self.last > _MOST_BARS

    def x(self, k: float) -> int:
        if self.logarithmic:
            return round(SIDE * math.log(2 * k) / math.log(2 * self.last + 1))
        return round(SIDE * (k - 0.5) / self.last)

    def ticks(self) -> list[Tick]:
        if self.logarithmic:
            powers = [10**power for power in range(len(str(self.last)))]
            counts = [(power * factor, factor > 1) for power in powers for factor in (1, 2, 5)]
        elif self.last > 12:
            counts = [(k, False) for k in (1, *range(5, self.last + 1, 5))]
        else:
            counts = [(k, False) for k in range(1, self.last + 1)]
        return [Tick(self.x(k), f"{k:,}", minor) for k, minor in counts if k <= self.last]


def has_histogram(release: Release) -> bool:
    return bool(release.incidence or release.heavy_hitters or release.pbd)


def is_drawn(pbd: Pbd) -> bool:
    """Whether more than noise has shaped the curve."""
    return not pbd.inconclusive or (pbd.distance_high or 1) <= _ROUGHLY_RIGHT


def histogram(release: Release) -> Chart | None:
    """Draw a release's counts by k, or return None if none can be trusted."""
    bins = release.incidence or release.heavy_hitters or []
    has_shape = _stand_out(bins) if bins else release.pbd and is_drawn(release.pbd)
    if not has_shape or not has_value(release):
        return None
    axis = _CountAxis(max(item.k for item in bins) if bins else _last_likely(release))
    curves = _curves(release, axis.last)
    highest = max((y for curve in curves.values() for y in curve.values()), default=0)
    scale = Scale.holding(bins, highest) if bins else Scale.reaching(highest)
    ticks = scale.ticks()
    exactly = bool(release.incidence) or not bins
    chart = Chart(
        description=f"Users by their number of events, {words.covered(release)}",
        x_ticks=axis.ticks(),
        y_ticks=ticks if bins else [tick._replace(label=f"{tick.label}%") for tick in ticks],
        x_title=("events per user" if exactly else "at least this many events")
        + (" (log scale)" if axis.logarithmic else ""),
    )
    _draw_bins(chart, release, bins, axis, scale)
    for kind, curve in curves.items():
        points = [(axis.x(k), scale.y(y)) for k, y in curve.items()]
        chart.draw(kind, [line(points)], "PBD fit" if kind == "fit" else "mixture of PBDs")
        if not axis.logarithmic:
            chart.draw(f"{kind}-dots", itertools.starmap(dot, points))
    if release.incidence and release.heavy_hitters and len(release.heavy_hitters) > 1:
        chart.notes.append(_tail_note(release.heavy_hitters[-1]))
    if curves and bins and not _universe(release) and not users_of(release):
        chart.notes.append("Without distinct_users, the curves are scaled to the sum of the bars.")
    return chart


def _tail_note(tail: CountEstimate) -> str:
    events = f"{tail.k:,} events or more"
    if tail.low > 0:
        return f"{number(tail.value)} users ({words.bounds(tail)}) had {events}."
    if math.isinf(tail.high):
        return f"The noise hides whether any user had {events}."
    return f"At most {number(tail.high)} users had {events}, and perhaps none did."


def _stand_out(bins: Sequence[CountEstimate]) -> bool:
    """Whether bars stand out by their whole interval, which noise alone hardly ever does."""
    tallest = max(bins, key=lambda item: item.value)
    usual_width = statistics.median(item.high - item.low for item in bins)
    return tallest.value >= max(tallest.high - tallest.low, usual_width)


def _draw_bins(
    chart: Chart, release: Release, bins: Sequence[CountEstimate], axis: _CountAxis, scale: Scale
) -> None:
    name, suffix = words.range_name(release), "" if release.incidence else " or more"
    bars: list[str] = []
    intervals, beyond = [], []
    for item in bins:
        left, right = axis.x(item.k - 0.5), axis.x(item.k + 0.5)
        top, bottom, y = scale.y(item.high), scale.y(item.low), scale.y(item.value)
        if axis.logarithmic:
            bars.append(f"V{y}H{right}" if bars else level(left, right, y))
            intervals.append(box(left, right, top, bottom))
        else:
            middle, gap = axis.x(item.k), (right - left) // 8
            bars.append(box(left + gap, right - gap, y, SIDE))
            intervals += [f"M{middle},{bottom}V{top}", level(middle - gap, middle + gap, bottom)]
            if item.high <= scale.top:
                intervals.append(level(middle - gap, middle + gap, top))
            figure = f"{number(item.value)} users ({words.bounds(item)})"
            text = f"{words.counted(item.k, 'event')}{suffix}: {figure}"
            chart.tooltips.append(Tooltip(left, right, text))
        if item.high > scale.top:
            beyond.append(level(left, right, 0))
    if axis.logarithmic:
        chart.draw("band", intervals, name)
        chart.draw("outline", bars, "users")
    else:
        chart.draw("bars", bars, "users")
        chart.draw("whiskers", intervals, name)
    chart.draw("beyond", beyond, "range goes higher")


def _curves(release: Release, last: int) -> dict[str, dict[int, float]]:
    """What each distribution expects of the bins: in users, or in percent if there are none."""
    if not release.pbd or not is_drawn(release.pbd):
        return {}
    pmfs = {"fit": release.pbd.pmf}
    if release.pbd.mixture:
        pmfs["mixture"] = release.pbd.mixture.pmf
    curves = {}
    for kind, pmf in pmfs.items():
        masses = {mass.k: mass.p for mass in pmf}
        shares = [masses.get(k, 0) for k in range(1, last + 1)]
        if release.heavy_hitters and not release.incidence:
            below = itertools.accumulate(shares[:-1], initial=masses.get(0, 0))
            shares = [max(1 - share, 0) for share in below]
        population = _population(release, pmf, drawn=sum(shares))
        curves[kind] = {k: population * share for k, share in enumerate(shares, 1)}
    return curves


def _population(release: Release, pmf: Sequence[Mass], drawn: float) -> float:
    """The number of users that the whole of a pmf stands for."""
    bins = release.incidence or release.heavy_hitters
    if not bins:
        return 100
    if universe := _universe(release):
        return universe
    if users := users_of(release):
        seen = 1 - sum(mass.p for mass in pmf if mass.k == 0)
        return users.value / seen if seen > 0 else 0
    return sum(item.value for item in bins) / drawn if drawn > 0 else 0


def _universe(release: Release) -> float | None:
    """The size of the universe, which any count over its fraction gives."""
    if not (fractions := release.fractions):
        return None
    counts, shares = (
        [part.distinct_users, *(part.heavy_hitters or []), *(part.incidence or [])]
        for part in (release, fractions)
    )
    for count, share in zip(counts, shares, strict=False):
        if count and share and 0 < share.value < 1:
            return count.value / share.value
    return None


def _last_likely(release: Release) -> int:
    assert release.pbd
    left, last = 1.0, 0
    for mass in (release.pbd.mixture or release.pbd).pmf:
        if left > _UNDRAWN:
            left, last = left - mass.p, mass.k
    return max(last, _LEAST_COUNTS)
