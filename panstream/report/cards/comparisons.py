"""Each group against its baseline, as in an A/B test."""

from collections.abc import Callable, Iterator

from panstream.release import Change, Release
from panstream.report import words
from panstream.report.cards.groups import present
from panstream.report.cards.parts import CardRow, CardTable, Part
from panstream.report.history import QueryHistory
from panstream.report.terminal import number, percent, quantity
from panstream.report.words import Value

_MOST_ROWS = 40
_VERDICTS = {"up": "Higher", "down": "Lower", "flat": "No clear difference"}


def comparison(query: QueryHistory) -> Part | None:
    compared = [release for _, release in present(query) if release.versus_baseline]
    if not (rows := [row for release in compared for row in _rows(release)]):
        return None
    notes = list(_notes(compared))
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


def _notes(compared: list[Release]) -> Iterator[str]:
    if any("split_mismatch" in release.flags for release in compared):
        yield (
            "The groups' sizes are clearly not as intended. Do not trust this comparison until you "
            "know why. If the split is uneven on purpose, say so in group_by.split."
        )
    if has_steps := any(release.conversion for release in compared):
        yield "A conversion is the share of the first step's users that a later step has."
    contrasts = [item.versus_baseline for item in compared if item.versus_baseline]
    amount = next((item.amount for item in compared if item.amount), None)
    if amount and any(item.amount for item in contrasts):
        whose = "the group's users"
        if has_steps:
            whose = "all the users of the group's first step, whether or not they went on"
        yield (
            f"The amount for each user is the total divided by {whose}. "
            f"Each user counts up to the cap of {amount.cap:,.15g}."
        )
    if any(item.scale for item in contrasts):
        yield "The baseline's users are scaled to the share that each group was meant to get."
    # Releases before 0.5.0 left chance out of their ranges. With steps, they can be told apart.
    if any(release.conversion and not release.step for release in compared):
        yield (
            "These ranges are from an earlier version, and leave out the chance in who is in which "
            "group. Equal groups can look clearly different."
        )
    else:
        yield (
            "A difference is clear when its range leaves out zero. "
            "Between equal groups, about one comparison in twenty looks clear all the same."
        )


def _rows(release: Release) -> Iterator[CardRow]:
    """One group against the baseline. Beside amounts, equal users are not worth a row."""
    assert release.versus_baseline
    found, amount = release.versus_baseline, release.versus_baseline.amount
    if amount and "no_amounts" in release.flags and not _is_clear(amount):
        amount = None
    if release.conversion:
        yield _row(release, found, "conversion", lambda share: f"{100 * share:.3g}", " points")
    elif not amount or _is_clear(found):
        yield _row(release, found, "users", number, " users")
    if amount:
        yield _row(release, amount, "amount for each user", quantity, "")


def _is_clear(change: Change) -> bool:
    return not change.difference.low <= 0 <= change.difference.high


def _row(
    release: Release, change: Change, what: str, write: Callable[[float], str], unit: str
) -> CardRow:
    difference = words.signed(change.difference, write)
    relative = words.signed(change.relative, percent) if change.relative else Value("", "")
    tone = "flat" if "split_mismatch" in release.flags else difference.tone
    cells = [
        Value(_VERDICTS[difference.tone], "", tone),
        Value(difference.text + unit, difference.detail),
        relative._replace(tone=""),
    ]
    return CardRow(words.group(release.group), cells, release.flags, what)
