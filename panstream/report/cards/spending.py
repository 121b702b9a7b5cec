"""What privacy has been spent: by a daemon's ledger, or else by what the releases say."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from panstream.report import words
from panstream.report.charts.canvas import SIDE
from panstream.report.history import QueryHistory, shares_budget, spent


class Spending(NamedTuple):
    """From the ledger: the most that one id has lost in the last `period`, in all and by query."""

    spent: float
    cap: float | None
    period: str
    by_query: Mapping[str, float]

    @property
    def place(self) -> int:
        return round(SIDE * min(self.spent / self.cap, 1)) if self.cap else 0

    @property
    def exceeded(self) -> bool:
        return self.cap is not None and round(self.spent - self.cap, 6) > 0


def by_releases(queries: Sequence[QueryHistory]) -> Iterator[str]:
    """A file has no ledger. It cannot show what was released elsewhere, or how users were split."""
    costing = [query for query in queries if not query.newest.ratio]
    budgets = {
        (privacy.epsilon, privacy.period, privacy.delta): None
        for query in costing
        if (privacy := query.newest.privacy).period
    }
    for epsilon, period, delta in budgets:
        yield (
            f"These numbers come out of one budget: an epsilon of {words.epsilon(epsilon)} for "
            f"each person in any {words.period(period or '')}, with a delta of {delta or 0:g}."
        )
    own = [q for q in costing if not q.newest.privacy.period and not q.newest.events]
    if own:
        lost = sum(sum(query.spent_by_window.values()) for query in own)
        windows = words.counted(sum(len(query.spent_by_window) for query in own), "window")
        yield (
            f"Losses add up: over the {windows} here with an epsilon of their own, "
            f"one user can have lost an epsilon of {words.epsilon(lost)}."
        )


def caveats(query: QueryHistory) -> Iterator[str]:
    """What the total does not say about this query."""
    release = query.newest
    privacy = release.privacy
    if release.ratio:
        return
    if not privacy.period:
        yield (
            f"Its newest window has spent {words.epsilon(spent(release))} of epsilon "
            f"{words.epsilon(privacy.epsilon)}{'' if shares_budget(release) else ' in each group'}."
        )
    if privacy.unit == "event":
        yield "This protects one event, not a user: someone loses that much for each event."
    if privacy.intrusions:
        yield f"It had {words.counted(privacy.intrusions, 'announced intrusion')}, at a cost."
    if query.repeated_windows:
        yield (
            f"For {words.counted(query.repeated_windows, 'window')} there are several final "
            "releases, as when a file is replayed again. Each spent anew, and the last is drawn."
        )
