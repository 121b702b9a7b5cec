"""Chooses a window's entries from what releases and surveys have shown. All of that is public.

A release counts a window's users, and a survey the votes of some of them. So votes are scaled by
the values that both know. Each figure stands at the low end of its error, so that noise alone
seldom changes a list.
"""

import hashlib
import heapq
import math
from collections.abc import Mapping, Sequence
from statistics import median

import msgspec

from panstream.config.groups import OTHER
from panstream.config.query import QueryConfig
from panstream.core.plan import Measurement
from panstream.numerics.total import rough_total
from panstream.questions.lists import entry_of

# So many of a window's earlier surveys have a say, unless a release has come after them.
EARLIER_SURVEYS = 2


class Attempt(msgspec.Struct, frozen=True, omit_defaults=True):
    """A window's one survey. It has no votes if it failed, was refused, or is still running."""

    votes: dict[str, int] = {}
    deviation: int = 0
    # While it runs: the time at which others stop waiting for it.
    until_ms: int | None = None


class Surveyed(msgspec.Struct, frozen=True):
    """The recent surveys of one list, by the starts of their windows."""

    key: str
    attempts: dict[int, Attempt] = {}


class Released(msgspec.Struct, frozen=True):
    """A list's latest final release: each entry's users, less and plus a standard error."""

    key: str
    start_ms: int
    users: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, query: QueryConfig, finals: Sequence[Measurement]) -> "Released":
        entries = ((entry_of(final.plan), final) for final in finals)
        users = {value: rough_total(final).interval(errors=1) for value, final in entries if value}
        # JSON has no infinity, which a saturated table gives.
        finite = {value: (low, min(high, 1e12)) for value, (low, high) in sorted(users.items())}
        return cls(list_key(query), finals[0].plan.start_ms, finite)


def list_key(query: QueryConfig) -> str:
    """Stands for what a list's values mean. An edit of that drops the ones that are known."""
    assert query.top
    meaning = query.top.field, query.top.form, sorted(query.where.items())
    return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]


def attempts_of(query: QueryConfig, surveyed: Surveyed | None) -> dict[int, Attempt]:
    return surveyed.attempts if surveyed and surveyed.key == list_key(query) else {}


def chosen(
    query: QueryConfig, start_ms: int, released: Released | None, surveyed: Surveyed | None
) -> list[str]:
    """The entries of the window that starts at this time, the largest first."""
    assert query.top
    assert query.group_by
    if not (released and released.key == list_key(query)):
        released = Released("", -(2**63), {})
    lows = {value: low for value, (low, _) in released.users.items()}
    clear = {value: (a + b) / 2 for value, (a, b) in released.users.items() if 2 * a > b}
    attempts = {at: item for at, item in attempts_of(query, surveyed).items() if item.votes}
    earlier = sorted(at for at in attempts if released.start_ms < at < start_ms)
    if len(earlier) > 1:
        # As in a long backfill, the release is too old to outweigh the surveys since.
        lows, clear = dict.fromkeys(lows, 0), {}
    sizes = lows
    for at_ms in (*earlier[-EARLIER_SURVEYS:], start_ms):
        if attempt := attempts.get(at_ms):
            sizes = _after_survey(sizes, clear or sizes, attempt)
    # No survey takes away what a recent release has shown.
    ranks = {v: (max(n, lows.get(v, 0)), released.users.get(v, ())) for v, n in sizes.items()}
    values = sorted(ranks.keys() - ({OTHER} if query.group_by.other else set()))
    return heapq.nlargest(query.top.count, values, key=ranks.__getitem__)


def _after_survey(
    sizes: Mapping[str, float], known: Mapping[str, float], attempt: Attempt
) -> dict[str, float]:
    """The sizes with a later survey's. A value that did not pass is below all those that did."""
    votes = attempt.votes
    ratios = [known[value] / votes[value] for value in votes if known.get(value)]
    # Where no known value has passed, the survey's leader is taken to be well above them all.
    leading = 2 * max(known.values(), default=0) / max(votes.values())
    scale = max(median(ratios) if ratios else leading, 1)
    found = {
        value: scale * (count - math.hypot(attempt.deviation, math.sqrt(count)))
        for value, count in votes.items()
    }
    least = math.nextafter(min(found.values()), 0)
    return {value: min(size, least) for value, size in sizes.items()} | found
