"""Sorts releases by query, group and window."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.groups import STEP
from panstream.config.values import Span
from panstream.questions.catalogue import figures
from panstream.questions.figures import Form, Place
from panstream.release import Estimate, Release
from panstream.report.days import LocalWindow, instant_ms, local_step, local_window
from panstream.report.steps import step_order


def span_of(release: Release) -> Span:
    start, end = release.window.start, release.window.end
    return Span(instant_ms(start) if start else MIN_MS, instant_ms(end) if end else NEVER_MS)


def as_of_ms(release: Release) -> int:
    return instant_ms(release.as_of) if release.as_of else span_of(release).end_ms


def users_of(release: Release) -> Estimate | None:
    """The figure that is charted. Users with at least one event are the distinct users."""
    if release.events:
        return release.events.count
    if release.distinct_users or not release.heavy_hitters:
        return release.distinct_users
    return next((item for item in release.heavy_hitters if item.k == 1), None)


def has_value(release: Release) -> bool:
    """Whether the release's values mean anything, and not only its intervals."""
    return "below_noise" not in release.flags and "saturated" not in release.flags


def spent(release: Release) -> float:
    return release.privacy.state + release.privacy.released


def shares_budget(release: Release) -> bool:
    """Whether the groups of its window cost one epsilon together."""
    return release.privacy.unit != "user_in_group"


@dataclass(frozen=True)
class WindowHistory:
    span: Span
    interims: list[Release]
    final: Release | None
    # Further final releases, as when a file is replayed twice. Each has spent a budget of its own.
    superseded: list[Release]

    @property
    def newest(self) -> Release:
        return self.final or self.interims[-1]

    @property
    def spent(self) -> float:
        return spent(self.newest) + sum(map(spent, self.superseded))


@dataclass(frozen=True)
class Series:
    """One group of one query. Its windows are in the order of their ends."""

    group: dict[str, str]
    windows: list[WindowHistory]

    @functools.cached_property
    def closed(self) -> Release | None:
        return next((window.final for window in reversed(self.windows) if window.final), None)

    @functools.cached_property
    def current(self) -> Release | None:
        """The newest interim release. Of rolling windows, that of the next to close."""
        closed_ms = span_of(self.closed).end_ms if self.closed else MIN_MS
        later = [window.newest for window in self.windows if window.span.end_ms > closed_ms]
        return max(later, key=as_of_ms, default=None)

    @property
    def leading(self) -> Release:
        return self.closed or self.current or self.windows[-1].newest


@dataclass(frozen=True)
class QueryHistory:
    name: str
    source: str
    total: Series | None
    groups: list[Series]
    # The config's zone, for releases that name none.
    zone: str | None

    def local(self, release: Release) -> LocalWindow:
        if release.events and release.window.timezone:
            return local_step(span_of(release), release.window.timezone)
        return local_window(release.window, release.as_of, self.zone)

    @functools.cached_property
    def releases(self) -> list[Release]:
        """The newest release of each group and window."""
        return [window.newest for window in self._windows()]

    @functools.cached_property
    def series(self) -> list[Series]:
        return [self.total, *self.groups] if self.total else self.groups

    @functools.cached_property
    def leading(self) -> Release:
        """A release of the newest closed window, or failing that the newest of all."""
        releases = (series.leading for series in self.series)
        return max(releases, key=lambda release: (release.final, as_of_ms(release)))

    @functools.cached_property
    def newest(self) -> Release:
        return max((series.current or series.leading for series in self.series), key=as_of_ms)

    @functools.cached_property
    def spans(self) -> list[Span]:
        """The windows that any group has, in the order of their ends."""
        spans = {window.span for window in self._windows()}
        return sorted(spans, key=lambda span: (span.end_ms, span.start_ms))

    @functools.cached_property
    def slide_ms(self) -> int | None:
        """How far apart its windows end, if they are rolling ones."""
        pairs = list(itertools.pairwise(span for span in self.spans if span.end_ms != NEVER_MS))
        slides = [b.end_ms - a.end_ms for a, b in pairs if b.start_ms < a.end_ms < b.end_ms]
        return min(slides) if 2 * len(slides) > len(pairs) else None

    @functools.cached_property
    def before(self) -> dict[Span, Span]:
        """For each window, the one that it follows directly, if that is here."""
        pairs = itertools.pairwise(self.spans)
        if not self.slide_ms:
            return {b: a for a, b in pairs if a.end_ms == b.start_ms}
        # Local days and months differ in length.
        return {b: a for a, b in pairs if b.end_ms - a.end_ms < 1.5 * self.slide_ms}

    @functools.cached_property
    def listed(self) -> set[tuple[object, ...]]:
        """Each window that has entries of a list, with their field."""
        return {(w.span, *w.newest.group) for w in self._windows() if w.newest.top}

    @functools.cached_property
    def is_list(self) -> bool:
        """Whether its groups are found by surveys, going by the last window that had any."""
        last_ms = max((series.windows[-1].span.end_ms for series in self.groups), default=None)
        latest = (series.windows[-1] for series in self.groups)
        return any(window.newest.top for window in latest if window.span.end_ms == last_ms)

    @functools.cached_property
    def spent_by_window(self) -> dict[Span, float]:
        """The most that one user can have lost, who may be in every group."""
        lost: defaultdict[Span, float] = defaultdict(float)
        for window in self._windows():
            if shares_budget(window.newest):
                lost[window.span] = max(lost[window.span], window.spent)
            else:
                lost[window.span] += window.spent
        return dict(lost)

    @property
    def repeated_windows(self) -> int:
        return len({window.span for window in self._windows() if window.superseded})

    def _windows(self) -> Iterable[WindowHistory]:
        return (window for series in self.series for window in series.windows)


def distinct(releases: Iterable[Release]) -> list[Release]:
    """The releases without those that were sent twice, which have the same id."""
    return list({(release.source, release.id): release for release in releases}.values())


def arrange(releases: Iterable[Release], zones: Mapping[str, str]) -> list[QueryHistory]:
    """Sort releases into queries, in an order that lasts from one release to the next."""
    queries: defaultdict[tuple[str, str], list[Release]] = defaultdict(list)
    for release in map(_as_its_step, releases):
        queries[release.query, release.source].append(release)
    histories = []
    for (name, source), members in queries.items():
        groups: defaultdict[frozenset[tuple[str, str]], list[Release]] = defaultdict(list)
        for release in members:
            groups[frozenset(release.group.items())].append(release)
        total = groups.pop(frozenset(), None)
        grouped = _by_step(map(_series, groups.values()))
        whole = _series(total) if total else None
        histories.append(QueryHistory(name, source, whole, grouped, zones.get(name)))
    # Lists stand in the order of the config, or else in that of their first releases.
    order = {name: at for at, name in enumerate(dict.fromkeys([*zones, *(n for n, _ in queries)]))}
    places = {(query.name, query.source): _place(query, order) for query in histories}

    def place(query: QueryHistory) -> tuple[object, ...]:
        """A ratio of two figures of one query, such as views for each user, follows that query."""
        own, divides = places[query.name, query.source], query.leading.divides
        if divides and divides.of.query == divides.to.query:
            return *places.get((divides.of.query, query.source), own), query.name
        return own

    return sorted(histories, key=place)


def _by_step(groups: Iterable[Series]) -> list[Series]:
    """The groups in their order, but with the steps of each funnel together and in theirs."""
    funnels: defaultdict[frozenset[tuple[str, str]], list[Series]] = defaultdict(list)
    for series in groups:
        funnels[frozenset(item for item in series.group.items() if item[0] != STEP)].append(series)
    return [
        steps[place]
        for steps in funnels.values()
        for place in step_order([series.leading for series in steps])
    ]


def _place(query: QueryHistory, order: Mapping[str, int]) -> tuple[object, ...]:
    """A query's place on the page: counts by the length of their window, and then the others."""
    if query.is_list:
        return True, order[query.name], query.source
    release, span = query.leading, span_of(query.leading)
    weeks = min(round((span.end_ms - span.start_ms) / UNIT_MS["w"]), 4)
    headlines = (item for item in figures() if item.place is Place.HEADLINE and item.of(release))
    forms = [item.form_in(release) for item in headlines]
    return False, Form.SHARE in forms, Form.QUANTITY in forms, weeks, query.name, query.source


def _as_its_step(release: Release) -> Release:
    """A step of events as a window of its own, on its window's clock, since its count is final."""
    if not release.events:
        return release
    zone = release.window.timezone and local_window(release.window, release.as_of).zone
    return replace(release, window=replace(release.events.step, timezone=zone), final=True)


def _without_odd_hours(windows: Iterable[WindowHistory]) -> list[WindowHistory]:
    """When the clocks go back, an hour is left after the last daily step. It joins that step."""
    kept: list[WindowHistory] = []
    for window in windows:
        last, hour = kept[-1] if kept else window, window.newest.events
        lengths = [item.span.end_ms - item.span.start_ms for item in (last, window)]
        is_odd = lengths[0] >= UNIT_MS["d"] and lengths[1] <= UNIT_MS["h"]
        if hour and (day := last.newest.events) and is_odd and last.span[1] == window.span[0]:
            count = Estimate(
                value=day.count.value + hour.count.value,
                low=day.count.low + hour.count.low,
                high=day.count.high + hour.count.high,
            )
            times = replace(window.newest.window, start=last.newest.window.start)
            both = replace(window.newest, window=times, events=replace(hour, count=count))
            kept[-1] = WindowHistory(span_of(both), [], both, window.superseded)
        else:
            kept.append(window)
    return kept


def _series(releases: list[Release]) -> Series:
    by_span: defaultdict[Span, list[Release]] = defaultdict(list)
    for release in releases:
        by_span[span_of(release)].append(release)
    windows = []
    for span in sorted(by_span, key=lambda span: (span.end_ms, span.start_ms)):
        finals = [release for release in by_span[span] if release.final]
        interims = [release for release in by_span[span] if not release.final]
        interims.sort(key=lambda release: release.sequence)
        windows.append(WindowHistory(span, interims, finals[-1] if finals else None, finals[:-1]))
    return Series(releases[0].group, _without_odd_hours(windows))
