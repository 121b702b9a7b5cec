"""The card that a question gets without drawing one: its single figures, and its lists as bars."""

import math
from collections.abc import Iterator

from panstream.questions.catalogue import QUESTIONS
from panstream.questions.figures import Place
from panstream.questions.question import Question
from panstream.release import Release
from panstream.report import words
from panstream.report.cards.parts import Bar, CardRow, CardTable, Fact, Part
from panstream.report.charts.canvas import Scale
from panstream.report.history import Series, has_value
from panstream.report.terminal import WRITERS


def default_cards(series: Series) -> Iterator[Part | None]:
    return (_card(question, series.leading) for question in QUESTIONS)


def _card(question: Question, release: Release) -> Part | None:
    facts, rows = [], []
    for figure in question.figures:
        items = figure.estimates(release) if figure.place is Place.DEFAULT_CARD else []
        top = max((item.value if math.isinf(item.high) else item.high for item in items), default=0)
        for item in items:
            label, value = figure.title_of(release, item), words.plain(item, WRITERS[figure.form])
            if len(items) == 1:
                facts.append(Fact(label, value))
            else:
                rows.append(CardRow(label, [value], bar=Bar.of(item, Scale(top or 1, top or 1))))
    if not (facts or rows):
        return None
    return Part(
        title=question.title,
        kind="default",
        when=words.covered(release),
        flags=release.flags,
        facts=facts,
        instead="" if has_value(release) else "Too noisy to show.",
        table=CardTable(["", "Estimate"], rows) if rows and has_value(release) else None,
        notes=[question.note] if question.note else [],
    )
