"""The steps of a funnel, each with its share of the first and of the one before."""

import re
from collections.abc import Sequence

from panstream.config.groups import STEP
from panstream.questions.funnels import ON_ITS_OWN
from panstream.report import words
from panstream.report.cards.groups import Member, bars, present, slices, trends_of
from panstream.report.cards.parts import CardRow, CardTable, Fold, Part
from panstream.report.cards.periods import Periods
from panstream.report.history import QueryHistory
from panstream.report.measures import USERS, measure_at
from panstream.report.terminal import is_unread
from panstream.report.words import Value

_MOST_CHARTED = 6
_SHARES = (
    measure_at("conversion.from_first", "Of first step"),
    measure_at("conversion.from_previous", "Of step before"),
)


# By whether the steps are those of a `funnel`, which a release before 0.5.0 does not say.
STEP_NOTES = {
    False: re.sub("`(.*)`", r"“\1”", ON_ITS_OWN),
    True: "Each step counts those who did it and all the steps above it, in whatever order.",
    None: "Under “funnel”, a step counts those who did it and all the steps above it. Under "
    "“steps”, each is counted on its own. The order of their events does not matter.",
}


def is_funnel(query: QueryHistory) -> bool:
    stepped = all(STEP in series.group for series in query.groups)
    releases = (member.release for member in present(query) if not member.release.events)
    return stepped and any(item.step or item.conversion or is_unread(item) for item in releases)


def funnels(
    query: QueryHistory, periods: Periods, most_charted: int, nested: bool | None
) -> list[Part]:
    """`nested` is for older releases: whether the config has a `funnel`, or None if unknown."""
    step = next((release.step for _, release in present(query) if release.step), None)
    parts, note = [], STEP_NOTES[step.nested if step else query.leading.privacy.keeper and nested]
    for name, members in slices(present(query), STEP).items():
        drawn = bars([member.release for member in members], USERS)
        rows = []
        for (series, release), bar in zip(members, drawn, strict=True):
            shares = [words.share(release, m) if m.of(release) else Value("", "") for m in _SHARES]
            cells = [words.figure(release, USERS), *shares]
            rows.append(CardRow(series.group[STEP], cells, release.flags, bar=bar))
        charted, most_charted = members[:most_charted], max(most_charted - len(members), 0)
        parts.append(
            Part(
                title=f"Funnel{name and ': '}{name}",
                kind="funnel",
                when=words.covered(query.leading),
                table=CardTable(["Step", "Users", *(share.label for share in _SHARES)], rows),
                notes=[note],
                folds=_over_time(charted, periods),
            )
        )
    return parts


def _over_time(members: Sequence[Member], periods: Periods) -> list[Fold]:
    charted = members[:_MOST_CHARTED]
    parts = [part for series, _ in charted for part in trends_of(series, [USERS], periods)]
    return [Fold("Group by group", parts)] if parts else []
