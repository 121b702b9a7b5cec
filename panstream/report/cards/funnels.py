"""The steps of a funnel, in the order in which they were released."""

from panstream.report import words
from panstream.report.cards.groups import bars, over_time, present, slices
from panstream.report.cards.parts import CardRow, CardTable, Part
from panstream.report.cards.periods import Periods
from panstream.report.history import QueryHistory
from panstream.report.measures import USERS, measure_at
from panstream.report.terminal import is_unread
from panstream.report.words import Value

_STEP = "step"
_SHARES = (
    measure_at("conversion.from_first", "Of first step"),
    measure_at("conversion.from_previous", "Of step before"),
)


# By whether the steps are those of a `funnel`. A release does not say, so a file's may be either.
_NOTES = {
    False: "Each step counts everyone who did it in the window, in whatever order.",
    True: "Each step counts those who did it and all the steps above it, in whatever order.",
    None: "Under “funnel”, a step counts those who did it and all the steps above it. Under "
    "“steps”, it counts everyone who did it. The order of their events does not matter.",
}


def is_funnel(query: QueryHistory) -> bool:
    stepped = all(_STEP in series.group for series in query.groups)
    releases = (member.release for member in present(query))
    return stepped and any(release.conversion or is_unread(release) for release in releases)


def funnels(
    query: QueryHistory, periods: Periods, most_charted: int, nested: bool | None
) -> list[Part]:
    """`nested` says whether the config has them as a `funnel`, and is None if that is unknown."""
    parts, note = [], _NOTES[query.leading.privacy.keeper and nested]
    for name, members in slices(present(query), _STEP).items():
        drawn = bars([member.release for member in members], USERS)
        rows = []
        for (series, release), bar in zip(members, drawn, strict=True):
            shares = [words.figure(release, m) if m.of(release) else Value("", "") for m in _SHARES]
            cells = [words.figure(release, USERS), *shares]
            rows.append(CardRow(series.group[_STEP], cells, release.flags, bar=bar))
        charted, most_charted = members[:most_charted], max(most_charted - len(members), 0)
        parts.append(
            Part(
                title=f"Funnel{name and ': '}{name}",
                kind="funnel",
                when=words.covered(query.leading),
                table=CardTable(["Step", "Users", *(share.label for share in _SHARES)], rows),
                notes=[note],
                folds=over_time(charted, USERS, periods),
            )
        )
    return parts
