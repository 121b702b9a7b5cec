"""What a card is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from panstream.release import Estimate
from panstream.report.charts.canvas import SIDE, Chart, Scale
from panstream.report.words import Value


class Bar(NamedTuple):
    """A value and its interval, as places on a scale that all the rows of a table share."""

    value: int
    low: int
    high: int

    @classmethod
    def of(cls, estimate: Estimate, scale: Scale, *, has_value: bool = True) -> "Bar":
        value = estimate.value if has_value else 0
        return cls(*(SIDE - scale.y(x) for x in (value, estimate.low, estimate.high)))


class CardRow(NamedTuple):
    label: str
    cells: Sequence[Value]
    flags: Sequence[str] = ()
    note: str = ""
    bar: Bar | None = None
    # The CSS classes of the periods that hide it.
    periods: str = ""
    is_new: bool = False
    # The paths of a small trend, by CSS class.
    sparkline: Mapping[str, str] = {}
    # What the row opens to.
    parts: Sequence["Part"] = ()


class CardTable(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[CardRow]
    # Whether each row keeps to one line, and has a place for its sparkline.
    compact: bool = False


class Plot(NamedTuple):
    chart: Chart
    periods: str = ""


class Fact(NamedTuple):
    label: str
    figure: Value


class Fold(NamedTuple):
    summary: str
    parts: Sequence["Part"]


@dataclass(frozen=True)
class Part:
    """A card, or a piece of one. It is drawn in this order."""

    title: str = ""
    kind: str = ""
    when: str = ""
    flags: Sequence[str] = ()
    facts: Sequence[Fact] = ()
    # Said where a chart would be.
    instead: str = ""
    plots: Sequence[Plot] = ()
    table: CardTable | None = None
    notes: Sequence[str] = ()
    folds: Sequence[Fold] = ()


def numbers_behind(table: CardTable, left_out: int = 0) -> Fold:
    notes = [f"Another {left_out:,} rows are only in the CSV."] if left_out > 0 else []
    return Fold("Table", [Part(table=table, notes=notes)])
