"""How much single users spent, or watched, or whatever the amount is."""

from panstream.report import words
from panstream.report.cards.parts import Bar, Fact, Part, Row, Table
from panstream.report.charts.canvas import Scale
from panstream.report.history import Series, has_value
from panstream.report.measures import percent, quantity


def amounts(series: Series) -> Part | None:
    """The total and the mean have a headline of their own."""
    release = series.leading
    if not (amount := release.amount) or not (amount.quantiles or amount.at_cap):
        return None
    quantiles = (amount.quantiles or []) if has_value(release) else []
    scale = Scale(amount.cap or 1, amount.cap or 1)
    rows = [
        Row(f"{percent(item.q)} of users", [words.plain(item, quantity)], bar=Bar.of(item, scale))
        for item in quantiles
    ]
    capped = f"Users at the cap of {quantity(amount.cap)}"
    return Part(
        title="Amount for each user",
        kind="amounts",
        when=words.covered(release),
        flags=release.flags,
        facts=[Fact(capped, words.plain(amount.at_cap))] if amount.at_cap else [],
        instead="" if has_value(release) else "Too noisy to show.",
        table=Table(["", "Had at most"], rows) if rows else None,
        notes=["If many users are at the cap, the total is too low by what they had beyond it."],
    )
