"""A figure over time, and the headline that leads to it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from panstream.questions.ratios import in_words
from panstream.report import words
from panstream.report.cards.parts import CardRow, CardTable, Fact, Part, numbers_behind
from panstream.report.cards.periods import Periods
from panstream.report.charts.timeline import timeline
from panstream.report.history import QueryHistory, Series, as_of_ms, has_value
from panstream.report.measures import USERS, Measure, measures_in
from panstream.report.terminal import WRITERS
from panstream.report.words import Value

NO_CHART = "A chart appears once there are two figures to compare."


class Headline(NamedTuple):
    query: QueryHistory
    label: str
    figure: Value
    change: Value | None
    when: str
    flags: list[str]
    # For a ratio.
    divides: str
    trend: Part


def headlines(query: QueryHistory, periods: Periods) -> Iterator[Headline]:
    if not (series := query.total):
        return
    release = series.leading
    for measure in measures_in(window.newest for window in series.windows):
        part = trend(series, measure, periods)
        yield Headline(
            query=query,
            label=_labelled(series, measure).label + ("" if release.final else " so far"),
            figure=words.figure(release, measure),
            change=words.change(release) if measure.of is USERS.of else None,
            when=words.covered(release),
            flags=measure.flags(release),
            divides=in_words(release),
            trend=replace(part, facts=list(_facts(series, measure))),
        )


def trend(series: Series, measure: Measure, periods: Periods) -> Part:
    measure = _labelled(series, measure)
    title = f"{measure.label} over time"
    if not (plots := periods.plots(series, lambda part: timeline(part, measure))):
        return Part(title, instead=NO_CHART)
    rows = [
        CardRow(
            words.covered(window.newest),
            [words.figure(window.newest, measure)],
            measure.flags(window.newest),
            note=measure.other_label(window.newest).lower(),
            periods=hidden,
        )
        for window, hidden in periods.newest_first(series)
    ]
    table = CardTable(["Window", measure.label], rows)
    others = dict.fromkeys(measure.other_label(window.newest) for window in series.windows)
    notes = words.divisions(window.newest for window in reversed(series.windows))
    notes += [f"Some windows show the {label.lower()} instead." for label in others if label]
    return Part(
        title,
        plots=plots,
        notes=notes,
        folds=[numbers_behind(table, len(series.windows) - len(rows))],
    )


def _labelled(series: Series, measure: Measure) -> Measure:
    return measure.labelled([series.leading, *(item.newest for item in reversed(series.windows))])


def _facts(series: Series, measure: Measure) -> Iterator[Fact]:
    release = series.leading
    if release.final and (current := series.current) and measure.of(current):
        yield Fact(f"So far in {words.covered(current)}", words.figure(current, measure))
    if events := release.events:
        label = f"Running total until {words.instant(as_of_ms(release))}"
        yield Fact(label, words.plain(events.total))
    if not has_value(release):
        return
    for figure in measure.beside:
        if item := figure.of(release):
            yield Fact(figure.title_of(release, item), words.plain(item, WRITERS[figure.form]))
