"""The view of a daemon's health. The daemon finds the facts, and this draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from panstream.planning.budget.spent import Spent
from panstream.report.html import render

REFRESH_SECONDS = 10


class Verdict(NamedTuple):
    title: str
    # "good", "warning" or "failing".
    level: str
    reasons: Sequence[str] = ()


class Line(NamedTuple):
    name: str
    cells: Sequence[str]


@dataclass(frozen=True)
class Health:
    verdict: Verdict
    facts: Mapping[str, str]
    queries: Sequence[Line]
    sinks: Sequence[Line]
    # Or why the ledger cannot be read.
    spending: Spent | str
    drawn_ms: int
    # Empty where the config has no keeper.
    keeper: Mapping[str, str] = field(default_factory=dict)


def render_health(health: Health) -> str:
    return render("health.html", health=health, refresh=REFRESH_SECONDS)
