"""The groups of a query in one window, from the largest to the smallest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from panstream.release import Release
from panstream.report import words
from panstream.report.cards.frequency import frequency
from panstream.report.cards.parts import Bar, CardRow, CardTable, Fold, Part
from panstream.report.cards.periods import Periods
from panstream.report.cards.trends import trend
from panstream.report.charts.canvas import Scale
from panstream.report.history import QueryHistory, Series, as_of_ms, has_value, span_of
from panstream.report.measures import RETURNING, USERS, Measure, measures_in
from panstream.report.words import Value

_MOST_RANKED = 8
_MOST_CHARTED = 6


class Member(NamedTuple):
    series: Series
    release: Release


class PageRoom(NamedTuple):
    """How many of one query's groups fit on the page."""

    charted: int
    listed: int


def present(query: QueryHistory) -> list[Member]:
    """The groups that have a release of the query's leading moment."""
    span, until_ms = span_of(query.leading), as_of_ms(query.leading)
    members = []
    for series in query.groups:
        window = next((item for item in reversed(series.windows) if item.span == span), None)
        if window and as_of_ms(window.newest) == until_ms:
            members.append(Member(series, window.newest))
    return members


def slices(members: Sequence[Member], label: str) -> dict[str, list[Member]]:
    """The groups sorted into named slices, one for each mix of fields beside step and age."""
    found: dict[str, list[Member]] = {}
    for member in members:
        others = {name: value for name, value in member.series.group.items() if name != label}
        found.setdefault(words.group(others), []).append(member)
    return found


def bars(releases: Sequence[Release], measure: Measure) -> list[Bar | None]:
    scale = Scale.of_releases(releases, measure.of, least_step=1e-4)
    return [
        Bar.of(estimate, scale, has_value=has_value(release))
        if (estimate := measure.of(release))
        else None
        for release in releases
    ]


def rankings(query: QueryHistory, periods: Periods, room: PageRoom) -> Iterator[Part]:
    members = present(query)
    seen = {id(member.series) for member in members}
    absent = [Member(series, series.leading) for series in query.groups if id(series) not in seen]
    fields = ", ".join(dict.fromkeys(name for series in query.groups for name in series.group))
    releases = [member.release for member in members + absent]
    for measure in (item.labelled(releases) for item in measures_in(releases, RETURNING)):
        members.sort(key=lambda member: _size(member.release, measure), reverse=True)
        first, rest = members[:_MOST_RANKED], members[_MOST_RANKED:] + absent
        changes = measure.of is USERS.of and any(member.release.change for member in members)
        columns = _columns(measure, releases)
        headings = [fields, measure.label, *["Change"] * changes, *(item.label for item in columns)]
        drawn = bars([member.release for member in first], measure)
        listed = first + rest[: room.listed]
        rows = [_row(query, member, measure, changes, columns) for member in listed]
        rows[: len(first)] = [row._replace(bar=bar) for row, bar in zip(rows, drawn, strict=False)]
        folds = []
        if rest:
            unlisted = len(rest[room.listed :])
            notes = [f"The last {unlisted:,} are only in the CSV."] if unlisted else []
            more = Part(table=CardTable(headings, rows[len(first) :]), notes=notes)
            folds.append(Fold(words.counted(len(rest), "more group"), [more]))
        yield Part(
            title=f"{measure.label} by {fields}",
            kind="ranking",
            when=words.covered(query.leading),
            table=CardTable(headings, rows[: len(first)]),
            folds=folds + over_time(first[: room.charted], measure, periods),
        )


def over_time(members: Sequence[Member], measure: Measure, periods: Periods) -> list[Fold]:
    parts = []
    for series, _ in members[:_MOST_CHARTED]:
        name = words.group(series.group)
        if (part := trend(series, measure, periods)).plots:
            parts.append(replace(part, title=name))
        if measure.of is USERS.of and (counts := frequency(series)):
            parts.append(replace(counts, title=f"{name}: how often users came"))
    return [Fold("Group by group", parts)] if parts else []


def _columns(measure: Measure, releases: Sequence[Release]) -> list[Measure]:
    columns = (Measure("", item.of, title_of=item.title_of) for item in measure.columns)
    return [item.labelled(releases) for item in columns if any(map(item.of, releases))]


def _row(
    query: QueryHistory, member: Member, measure: Measure, changes: bool, columns: Sequence[Measure]
) -> CardRow:
    series, release = member
    note = ""
    if (span_of(release), as_of_ms(release)) != (span_of(query.leading), as_of_ms(query.leading)):
        note = words.covered(release)
    elif release.final and series.current and measure.of(series.current):
        note = f"so far {words.in_full(words.figure(series.current, measure))}"
    cells = [words.figure(release, measure), *[words.change(release) or Value("", "")] * changes]
    cells += [
        words.figure(release, item) if item.of(release) else Value("", "") for item in columns
    ]
    note = ", ".join(filter(None, [note, measure.other_label(release).lower()]))
    return CardRow(words.group(series.group), cells, measure.flags(release), note)


def _size(release: Release, measure: Measure) -> tuple[bool, float]:
    """What a group is ranked by. Noise may not lift one that is lost in it over one that is not."""
    if estimate := measure.of(release):
        return "below_noise" not in release.flags or math.isinf(estimate.high), estimate.value
    return False, -1 if "withheld" in release.flags else 0
