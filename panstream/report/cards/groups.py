"""The groups of a query in one window, from the largest to the smallest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from panstream.release import Release
from panstream.report import entries, words
from panstream.report.cards.frequency import frequency
from panstream.report.cards.parts import Bar, CardRow, CardTable, Fact, Fold, Part
from panstream.report.cards.periods import Periods
from panstream.report.cards.trends import NO_CHART, trend
from panstream.report.charts.canvas import Scale
from panstream.report.charts.sparkline import sparkline
from panstream.report.history import QueryHistory, Series, as_of_ms, has_value, span_of
from panstream.report.measures import RETURNING, USERS, Measure, measures_in
from panstream.report.words import Value

_MOST_RANKED, _MOST_ENTRIES = 8, 10
_ROWS_OF_AN_ENTRY = 6
_BLANK = Value("", "")
_LOST = "Where the noise is large beside a count, only the top of its range is given."


class Member(NamedTuple):
    series: Series
    release: Release


class PageRoom(NamedTuple):
    """How many of one query's groups fit on the page."""

    charted: int
    listed: int
    # The entries of a list that get a trend.
    entries: int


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
    """A card for each measure. A list has one card, with its other measures as columns."""
    members, others = present(query), _others(query)
    releases = [member.release for member in members + others]
    measures = [item.labelled(releases) for item in measures_in(releases, RETURNING)]
    for own in [measures] if query.is_list and measures else [[item] for item in measures]:
        yield _Ranking(query, own, periods, room).card(members, others)


def _others(query: QueryHistory) -> list[Member]:
    """The groups that the leading moment lacks. Of a list, only those that have joined since."""
    seen = {id(member.series) for member in present(query)}
    absent = [series for series in query.groups if id(series) not in seen]
    if not query.is_list:
        return [Member(series, series.leading) for series in absent]
    joined = [Member(series, series.current) for series in absent if series.current]
    return [member for member in joined if as_of_ms(member.release) == as_of_ms(query.newest)]


class _Ranking(NamedTuple):
    query: QueryHistory
    # The groups are ranked by the first.
    measures: Sequence[Measure]
    periods: Periods
    room: PageRoom

    def card(self, members: Sequence[Member], others: Sequence[Member]) -> Part:
        query, measure = self.query, self.measures[0]
        members = sorted(map(_judged, members), key=self._rank, reverse=True)
        shown = min(_MOST_ENTRIES if query.is_list else _MOST_RANKED, len(members))
        everyone = [*members, *others]
        listed = everyone[: shown + self.room.listed]
        releases = [member.release for member in everyone]
        labels = dict.fromkeys(name for release in releases for name in release.group)
        fields = ", ".join(map(words.visible, labels))
        changes = measure.of is USERS.of and any(member.release.change for member in members)
        columns = [*self.measures[1:], *_columns(measure, releases)]
        headings = [fields, measure.label, *["Change"] * changes, *(item.label for item in columns)]
        rows = [self._row(member, changes, columns) for member in listed]
        barred = members[: len(listed) if query.is_list else shown]
        barred = [member for member in barred if not self._is_rest(member)]
        for place, bar in enumerate(bars([member.release for member in barred], measure)):
            rows[place] = rows[place]._replace(bar=bar)
        charted = self.room.entries if query.is_list else min(self.room.charted, shown)
        for place, member in enumerate(listed[:charted]):
            rows[place] = self._with_trends(rows[place], member)
        folds = []
        if rest := len(everyone) - shown:
            unlisted = len(everyone) - len(listed)
            notes = [f"The last {unlisted:,} are only in the CSV."] if unlisted else []
            more = Part(table=CardTable(headings, rows[shown:], query.is_list), notes=notes)
            summary = f"{rest:,} more" if query.is_list else words.counted(rest, "more group")
            if new := sum(row.is_new for row in rows[shown:]):
                summary += f", {new:,} of them new"
            folds.append(Fold(summary, [more]))
        return Part(
            title=f"{measure.label} by {fields}",
            kind="ranking",
            when=words.covered(query.leading),
            table=CardTable(headings, rows[:shown], query.is_list),
            notes=words.divisions(releases) + [_LOST] * any("below_noise" in x.flags for x in rows),
            folds=folds,
        )

    def _row(self, member: Member, changes: bool, columns: Sequence[Measure]) -> CardRow:
        (series, release), measure, leading = member, self.measures[0], self.query.leading
        note = ""
        if (span_of(release), as_of_ms(release)) != (span_of(leading), as_of_ms(leading)):
            note = words.covered(release)
        elif release.final and series.current and measure.of(series.current):
            note = f"so far {words.in_full(words.figure(series.current, measure))}"
        cells = [words.figure(release, measure), *[words.change(release) or _BLANK] * changes]
        cells += [words.figure(release, item) if item.of(release) else _BLANK for item in columns]
        notes = ["every value that is not listed"] if self._is_rest(member) else []
        notes += filter(
            None, [note, *(item.other_label(release).lower() for item in self.measures)]
        )
        flags = dict.fromkeys(flag for item in self.measures for flag in item.flags(release))
        row = CardRow(words.group(series.group), cells, [*flags], ", ".join(notes))
        return row._replace(is_new=entries.is_new(self.query, series, release))

    def _rank(self, member: Member) -> tuple[bool, bool, float]:
        return not self._is_rest(member), *_size(member.release, self.measures[0])

    def _is_rest(self, member: Member) -> bool:
        """Whether it is a list's `other`, which is no entry and comes last."""
        return self.query.is_list and not member.release.top

    def _with_trends(self, row: CardRow, member: Member) -> CardRow:
        series = entries.with_gaps(self.query, member.series)
        if not self.query.is_list:
            return row._replace(parts=trends_of(series, self.measures, self.periods))
        parts = trends_of(series, self.measures, replace(self.periods, most_rows=_ROWS_OF_AN_ENTRY))
        # Its row may cut a long value short, and has no room for the ranges.
        facts = [Fact(item.label, words.figure(member.release, item)) for item in self.measures]
        facts += [Fact("Change", change)] if (change := words.change(member.release)) else []
        untitled = [
            replace(part, title=part.title.removeprefix(row.label).lstrip(": ")) for part in parts
        ]
        closed = [s for s in self.query.spans if s.end_ms <= span_of(self.query.leading).end_ms]
        notes = [] if parts else [NO_CHART]
        first = Part(row.label, when=words.covered(member.release), facts=facts, notes=notes)
        return row._replace(
            parts=[first, *untitled],
            sparkline=sparkline(series, self.measures[0], closed),
        )


def trends_of(series: Series, measures: Sequence[Measure], periods: Periods) -> list[Part]:
    """One group's charts, each under the group's name."""
    parts, name = [], words.group(series.group)
    for measure in measures:
        if (part := trend(series, measure, periods)).plots:
            parts.append(replace(part, title=name + f": {measure.label}" * (len(measures) > 1)))
        if measure.of is USERS.of and (counts := frequency(series)):
            parts.append(replace(counts, title=f"{name}: how often users came"))
    return parts


def _judged(member: Member) -> Member:
    """The group with its noisy windows marked, the one that is ranked among them."""
    series, span = entries.with_noise_marked(member.series), span_of(member.release)
    return Member(series, next(w.newest for w in reversed(series.windows) if w.span == span))


def _columns(measure: Measure, releases: Sequence[Release]) -> list[Measure]:
    columns = (Measure("", item.of, item, title_of=item.title_of) for item in measure.columns)
    return [item.labelled(releases) for item in columns if any(map(item.of, releases))]


def _size(release: Release, measure: Measure) -> tuple[bool, float]:
    """What a group is ranked by. Noise may not lift one that is lost in it over one that is not."""
    if estimate := measure.of(release):
        return "below_noise" not in release.flags or math.isinf(estimate.high), estimate.value
    return False, -1 if "withheld" in release.flags else 0
