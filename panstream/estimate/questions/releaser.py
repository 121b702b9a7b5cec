"""Completes releases with the figures that rest on other groups, windows and queries."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from panstream.config.calendar import slide_at
from panstream.config.groups import AGE, STEP
from panstream.config.model import Config
from panstream.config.query import LOST, QueryConfig, shown
from panstream.core.plan import Measurement, Plan
from panstream.estimate.questions.figures import Figure, Figures, key_of
from panstream.estimate.questions.growth import estimate_growth, read_lost
from panstream.estimate.questions.intervals import ERRORS, Normal, change, ratio
from panstream.estimate.questions.ratios import due_ratios, length_ms
from panstream.estimate.record import estimate
from panstream.release import Change, Conversion, Estimate, Growth, Release

# Two windows in a row are alike if their lengths differ by less than this, as months do.
_ALIKE = 1.15


class Alone(NamedTuple):
    """One group's release, before it has been set beside any other."""

    measurement: Measurement
    # None for a table of lost users.
    release: Release | None
    # None where users are not counted, or are withheld.
    figure: Figure | None

    @classmethod
    def of(cls, measurement: Measurement) -> "Alone":
        """This is the slow part, and it changes nothing."""
        if measurement.plan.query.endswith(LOST):
            return cls(measurement, None, None)
        release, users = estimate(measurement)
        figure = Figure.of(measurement.plan, Normal.of(users), release.flags) if users else None
        return cls(measurement, release, figure)


def reading_of(measurement: Measurement) -> tuple[str, int, int]:
    """The groups of one reading have it in common."""
    return measurement.plan.query, measurement.plan.start_ms, measurement.sequence


def releases_of(
    measurements: Iterable[Measurement], config: Config, figures: Figures
) -> Iterator[Release]:
    for _, groups in itertools.groupby(measurements, reading_of):
        yield from complete([Alone.of(item) for item in groups], config, figures)


def complete(groups: Sequence[Alone], config: Config, figures: Figures) -> list[Release]:
    """Takes all the groups of one reading, and notes in `figures` what later ones will need."""
    first, queries = groups[0].measurement, {query.name: query for query in config.queries}
    name = first.plan.query
    if name.endswith(LOST):
        lost = {
            key_of(_labels(item.measurement.plan)): read_lost(item.measurement) for item in groups
        }
        figures.lost[shown(name)] = lost
        return []
    beside = {key_of(_labels(item.measurement.plan)): item.figure for item in groups if item.figure}
    releases = [
        _Group(item.measurement, item.figure, beside, figures, queries.get(name)).completed(
            item.release
        )
        if item.figure
        else item.release
        for item in groups
        if item.release
    ]
    if not first.final:
        return releases
    figures.lost.pop(name, None)
    for item in groups:
        if item.figure and name in queries:
            labels = _labels(item.measurement.plan)
            figures.keep(name, labels, item.figure, _kept_for_ms(queries[name], labels, config))
    for gone in figures.users.keys() - queries.keys():
        del figures.users[gone]
    for entry in config.ratios:
        if name in (entry.of, entry.to):
            releases += due_ratios(entry, queries, figures, first.id)
    return releases


class _Group:
    """One group's figures that rest on other counts, and the flags that they bring.

    One that would rest on a saturated count is left out, since that flag would disown the
    release's own count too.
    """

    def __init__(
        self,
        measurement: Measurement,
        figure: Figure,
        beside: dict[str, Figure],
        figures: Figures,
        query: QueryConfig | None,
    ) -> None:
        self._measurement, self._plan = measurement, measurement.plan
        self._figure, self._beside, self._figures, self._query = figure, beside, figures, query
        self._labels = _labels(self._plan)
        self._flags: set[str] = set()

    def completed(self, release: Release) -> Release:
        more: dict[str, Any] = {
            "retention": self._retention(),
            "conversion": self._conversion(),
            "versus_baseline": self._versus_baseline(),
        }
        if self._measurement.final and (before := self._before()):
            more["growth"] = growth = self._growth(before)
            more["change"] = self._change(before, growth) if release.distinct_users else None
        flags = [*release.flags, *sorted(self._flags.difference(release.flags))]
        return replace(release, **more, flags=flags)

    def _sound(self, *others: Figure) -> bool:
        return not any(item.saturated for item in (self._figure, *others))

    def _inherit(self, *others: Figure) -> None:
        self._flags.update(flag for item in others for flag in item.flags)

    def _before(self) -> Figure | None:
        now = self._figure
        for item in self._figures.of(self._plan.query, self._labels):
            lengths = sorted([item.end_ms - item.start_ms, now.end_ms - now.start_ms])
            if item.next_ms == now.start_ms and lengths[1] < _ALIKE * lengths[0]:
                return item if now.is_filtered_like(item) else None
        return None

    def _growth(self, before: Figure) -> Growth | None:
        table = self._figures.lost.get(self._plan.query, {}).get(key_of(self._labels))
        times = (before.start_ms, self._figure.start_ms, self._figure.end_ms)
        if not table or (table.figure.start_ms, table.figure.next_ms, table.figure.end_ms) != times:
            return None
        if "partial" in {*table.figure.flags} - {*before.flags, *self._figure.flags}:
            return None  # it lacks users that the windows have, who would pass for retained
        if not (self._sound(before) and (growth := estimate_growth(before, self._figure, table))):
            return None
        self._inherit(before, table.figure)
        return growth

    def _change(self, before: Figure, growth: Growth | None) -> Change | None:
        now = self._figure
        if not now.can_follow(before):
            return None
        together = now.covariance(before, growth.retained.value if growth else None)
        return change(now.users, before.users, together)

    def _retention(self) -> Estimate | None:
        if not (
            self._plan.questions.cohorts and self._labels and self._query and self._query.cohort
        ):
            return None
        if not (age := int(self._labels[AGE])):
            return Estimate(value=1, low=1, high=1)
        joined = slide_at(self._query, self._plan.start_ms, -age)
        for size in self._figures.of(self._plan.query, self._labels | {AGE: "0"}):
            is_alike = self._figure.is_filtered_like(size)
            if (size.start_ms, size.end_ms) == joined and is_alike and self._sound(size):
                self._inherit(size)
                return _share(self._figure, size)
        return None

    def _earlier_steps(self, labels: dict[str, str]) -> tuple[Figure, Figure] | None:
        """The first step of this group's funnel, and the one before its own."""
        steps = self._plan.questions.steps
        if not (steps and labels) or not (place := steps.index(labels[STEP])):
            return None
        first, previous = (
            self._beside.get(key_of(labels | {STEP: steps[at]})) for at in (0, place - 1)
        )
        return (first, previous) if first and previous and self._sound(first, previous) else None

    def _conversion(self) -> Conversion | None:
        if not (earlier := self._earlier_steps(self._labels)):
            return None
        self._inherit(*earlier)
        from_first, from_previous = (_share(self._figure, step) for step in earlier)
        return Conversion(from_first=from_first, from_previous=from_previous)

    def _versus_baseline(self) -> Change | None:
        if not (self._plan.questions.baseline and self._labels):
            return None
        label, value = self._plan.questions.baseline
        base_labels = self._labels | {label: value}
        base = self._beside.get(key_of(base_labels))
        if base_labels == self._labels or not base or not self._sound(base):
            return None
        if not self._plan.questions.steps:
            self._inherit(base)
            return change(self._figure.users, base.users, self._figure.covariance(base))
        own, theirs = map(self._earlier_steps, (self._labels, base_labels))
        if not (own and theirs):
            return None
        self._inherit(base, own[0], theirs[0])
        return change(_rate(self._figure, own[0]), _rate(base, theirs[0]), digits=4)


def _labels(plan: Plan) -> dict[str, str]:
    return plan.groups[0].labels


def _share(part: Figure, whole: Figure, most: float = 1) -> Estimate:
    together = part.covariance(whole, min(part.value, whole.value))
    return ratio(part.users, whole.users, together, most)


def _rate(part: Figure, whole: Figure) -> Normal:
    """A share as a figure. Its error is from before it was held below 1, which would shrink it."""
    free = _share(part, whole, most=math.inf)
    return Normal(min(free.value, 1), min(Normal.of(free).variance, 1 / ERRORS**2))


def _kept_for_ms(query: QueryConfig, labels: dict[str, str], config: Config) -> int:
    windows = 1 + (max(query.cohort.ages) if query.cohort and labels.get(AGE) == "0" else 0)
    partners = {name for r in config.ratios if query.name in (r.of, r.to) for name in (r.of, r.to)}
    others = [2 * length_ms(q) + q.grace_ms for q in config.queries if q.name in partners]
    return max([length_ms(query) * windows * (windows > 1), *others])
