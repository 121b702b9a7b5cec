"""Sorts releases by query, group and window, and picks those that a page puts first."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from panstream.clock import MILLISECOND, MIN_MS, NEVER_MS, UNIT_MS, to_datetime, to_text
from panstream.config.groups import STEP
from panstream.config.values import Span
from panstream.questions.catalogue import figures
from panstream.questions.figures import Form, Place
from panstream.release import Estimate, Release, Window
from panstream.report.days import instant_ms
from panstream.report.steps import step_order

_DAY_MS, _HOUR_MS = UNIT_MS["d"], UNIT_MS["h"]
# An hour of UTC is midnight on both sides of the date line. Hawaii and New Zealand get theirs.
_MOST_OFFSET_MS = 13 * _HOUR_MS + 45 * UNIT_MS["m"]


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
    # For an entry of a list, the windows that lacked it.
    gaps: Sequence[Span] = ()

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

    @functools.cached_property
    def dated(self) -> list[WindowHistory]:
        return [window for window in self.windows if window.newest.window.start]

    @functools.cached_property
    def overlapping(self) -> bool:
        spans = sorted([*(window.span for window in self.dated), *self.gaps])
        return any(one.end_ms > other.start_ms for one, other in itertools.pairwise(spans))


@dataclass(frozen=True)
class QueryHistory:
    name: str
    source: str
    total: Series | None
    groups: list[Series]
    # Its releases' times have been moved to read as the clocks of this zone do.
    zone: str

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

    @property
    def flagged(self) -> dict[str, list[tuple[int, Span]]]:
        """For each flag, the places in `series` and the windows whose newest release has it."""
        flagged = defaultdict(list)
        for place, series in enumerate(self.series):
            for window in series.windows:
                for flag in window.newest.flags:
                    flagged[flag].append((place, window.span))
        return dict(sorted(flagged.items()))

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
        zone, local = _in_local_days(members, zones.get(name))
        groups: defaultdict[frozenset[tuple[str, str]], list[Release]] = defaultdict(list)
        for release in local:
            groups[frozenset(release.group.items())].append(release)
        total = groups.pop(frozenset(), None)
        grouped = _by_step(map(_series, groups.values()))
        histories.append(
            QueryHistory(name, source, _series(total) if total else None, grouped, zone)
        )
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


def _in_local_days(releases: list[Release], given: str | None) -> tuple[str, list[Release]]:
    if not all(release.window.start for release in releases):
        return "UTC", releases
    zone, offsets = midnights(set(map(span_of, releases)), given)
    if not any(offsets.values()):
        return zone, releases
    local = []
    for release in releases:
        span, until_ms = span_of(release), as_of_ms(release)
        start, end = (to_text(instant_ms + offsets[instant_ms]) for instant_ms in span)
        inside = offset_ms(zone, until_ms) if zone == given else offsets[span.start_ms]
        as_of = to_text(until_ms + offsets.get(until_ms, inside))
        local.append(replace(release, window=Window(start=start, end=end), as_of=as_of))
    return zone, local


def _as_its_step(release: Release) -> Release:
    """A step of events as a window of its own, since its count is final."""
    return replace(release, window=release.events.step, final=True) if release.events else release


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
    return Series(releases[0].group, windows)


def midnights(spans: Iterable[Span], zone: str | None) -> tuple[str, dict[int, int]]:
    """The name of a zone in which these are whole days, and its offset at each start and end.

    Without a `zone` that fits, the windows themselves show the offset. If they are not whole days
    anywhere, there are no offsets.
    """
    spans = list(spans)
    edges = {instant_ms for span in spans for instant_ms in span}
    if zone:
        offsets = {instant_ms: offset_ms(zone, instant_ms) for instant_ms in edges}
        if all((instant_ms + offset) % _DAY_MS == 0 for instant_ms, offset in offsets.items()):
            return zone, offsets
    offsets = {at: _MOST_OFFSET_MS - (at + _MOST_OFFSET_MS) % _DAY_MS for at in edges}
    seen = sorted(set(offsets.values()))
    whole = all(end_ms - start_ms >= _DAY_MS - _HOUR_MS for start_ms, end_ms in spans)
    usual = all(offset % (15 * UNIT_MS["m"]) == 0 for offset in seen)
    if any(seen) and whole and usual and seen[-1] - seen[0] <= _HOUR_MS:
        return " or ".join(map(_name, seen)), offsets
    return "UTC", {}


def offset_ms(zone: str, instant_ms: int) -> int:
    offset = to_datetime(instant_ms).astimezone(ZoneInfo(zone)).utcoffset()
    return offset // MILLISECOND if offset else 0


def _name(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // UNIT_MS["m"], 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
