"""Each group against its baseline, as in an A/B test."""

from panstream.release import Change, Release
from panstream.report import words
from panstream.report.cards.groups import present
from panstream.report.cards.parts import CardRow, CardTable, Part
from panstream.report.history import QueryHistory
from panstream.report.terminal import number, percent
from panstream.report.words import Value

_MOST_ROWS = 40
_VERDICTS = {"up": "Higher", "down": "Lower", "flat": "No clear difference"}


def comparison(query: QueryHistory) -> Part | None:
    rows = [
        _row(release, release.versus_baseline)
        for _, release in present(query)
        if release.versus_baseline
    ]
    if not rows:
        return None
    notes = [
        "A difference is clear when its range leaves out zero. "
        "Between equal groups, about one comparison in twenty looks clear all the same."
    ]
    if left_out := len(rows[_MOST_ROWS:]):
        notes.append(f"Another {left_out:,} are only in the CSV.")
    return Part(
        title=f"Against {_baseline(query)}",
        kind="comparison",
        when=words.covered(query.leading),
        table=CardTable(["Group", "Result", "Difference", "Relative"], rows[:_MOST_ROWS]),
        notes=notes,
    )


def _baseline(query: QueryHistory) -> str:
    """The baseline's labels: it is the one value of its field that is never compared."""
    releases = [member.release for member in present(query)]
    compared = {pair for item in releases if item.versus_baseline for pair in item.group.items()}
    fields = {name for name, _ in compared} - {"step"}
    rest = {p for item in releases for p in item.group.items() if p[0] in fields} - compared
    return " ".join(rest.pop()) if len(rest) == 1 else "the baseline"


def _row(release: Release, change: Change) -> CardRow:
    """One group against the baseline: its conversion under `steps`, and otherwise its users."""
    write = (lambda share: f"{100 * share:.3g}") if release.conversion else number
    difference = words.signed(change.difference, write)
    relative = words.signed(change.relative, percent) if change.relative else Value("", "")
    unit = "points" if release.conversion else "users"
    cells = [
        Value(_VERDICTS[difference.tone], "", difference.tone),
        Value(f"{difference.text} {unit}", difference.detail),
        relative._replace(tone=""),
    ]
    return CardRow(words.group(release.group), cells, release.flags)
