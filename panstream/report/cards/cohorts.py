"""The triangle of cohorts: who signed up when, and the share of them that came back."""

from collections import defaultdict
from collections.abc import Sequence

from panstream.clock import UNIT_MS, to_datetime, to_ms
from panstream.config.values import Span
from panstream.release import Release
from panstream.report import words
from panstream.report.cards.funnels import STEP_NOTES
from panstream.report.cards.groups import Member, slices
from panstream.report.cards.parts import CardRow, CardTable, Fold, Part
from panstream.report.history import QueryHistory
from panstream.report.measures import USERS, measure_at
from panstream.report.words import Value

_AGE = "age"
_RETENTION = measure_at("retention", "Retention")
_NEWEST = 8
_MOST_COHORTS = 60
_SHADES = 5
_UNITS = {UNIT_MS["h"]: "Hour", UNIT_MS["d"]: "Day", UNIT_MS["w"]: "Week"}


def is_cohorts(query: QueryHistory) -> bool:
    """Whether its groups are cohorts. A field called `age` alone gives no retention."""
    numbered = all(series.group.get(_AGE, "").isdecimal() for series in query.groups)
    windows = (window for series in query.groups for window in series.dated)
    return numbered and any(window.newest.retention for window in windows)


def cohorts(query: QueryHistory) -> list[Part]:
    members = [Member(series, series.leading) for series in query.groups]
    return [_triangle(name, part) for name, part in slices(members, _AGE).items()]


def _triangle(name: str, members: Sequence[Member]) -> Part:
    found: defaultdict[Span, dict[int, Release]] = defaultdict(dict)
    for series, _ in members:
        age = int(series.group[_AGE])
        for window in series.dated:
            found[_earlier(window.span, age)][age] = window.newest
    ages = sorted({age for by_age in found.values() for age in by_age} - {0})
    spans = sorted(span for span in found if 0 in found[span])[-_MOST_COHORTS:]
    shares = [
        x.retention.value for s in spans for age, x in found[s].items() if age and x.retention
    ]
    rows, highest = [], max((share for share in shares if share <= 1), default=0)
    for span in spans:
        by_age = found[span]
        cells = [_cell(by_age.get(age), highest) for age in ages]
        flags = dict.fromkeys(flag for item in by_age.values() for flag in item.flags)
        rows.append(CardRow(words.window(span), [words.figure(by_age[0], USERS), *cells], [*flags]))
    unit = "Month" if spans and _months(spans[-1]) == 1 else "Window"
    unit = _UNITS.get(spans[-1].end_ms - spans[-1].start_ms, unit) if spans else unit
    headings = ["Signed up", "Users", *(f"{unit} {age}" for age in ages)]
    earlier = Part(table=CardTable(headings, rows[:-_NEWEST]))
    return Part(
        title=f"Retention by cohort{name and ': '}{name}",
        kind="cohorts",
        table=CardTable(headings, rows[-_NEWEST:]),
        notes=[
            "Each cell is the share of those who signed up that was active so much later.",
            *([STEP_NOTES[step.nested]] if (step := members[0].release.step) else []),
        ],
        folds=[Fold("Earlier cohorts", [earlier])] if rows[:-_NEWEST] else [],
    )


def _cell(release: Release | None, highest: float) -> Value:
    if not release or not (release.retention or "withheld" in release.flags):
        return Value("", "")
    figure = words.share(release, _RETENTION)
    if release.retention and highest and not _RETENTION.flags(release):
        return figure._replace(
            tone=f"shade-{round((_SHADES - 1) * release.retention.value / highest)}"
        )
    return figure


def _months(span: Span) -> int:
    """How many whole calendar months it is, or 0."""
    start, end = map(to_datetime, span)
    whole = start.day == end.day == 1 and span.start_ms % UNIT_MS["d"] == 0
    return 12 * (end.year - start.year) + end.month - start.month if whole else 0


def _earlier(span: Span, windows: int) -> Span:
    length_ms = span.end_ms - span.start_ms
    if not (months := _months(span)):
        return Span(span.start_ms - windows * length_ms, span.end_ms - windows * length_ms)
    edges = []
    for moment in map(to_datetime, span):
        year, month = divmod(max(12 * moment.year + moment.month - 1 - windows * months, 12), 12)
        edges.append(to_ms(moment.replace(year=year, month=month + 1)))
    return Span(*edges)
