"""What a ledger's whole past is bounded by: each budget with its dates, and the total.

Nothing here reads a config, which may not be the one that the windows opened under. The steps
that are cited are those of `core/PROOF.md`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from panstream.clock import MIN_MS
from panstream.core.budget.spending import MERGED, UNKNOWN, Charge, Spending
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.planning.budget import orders
from panstream.planning.budget.periods import is_survey


class Bound(NamedTuple):
    """What held for the events of a stretch of time. No limit, if a window had no budget."""

    start_ms: int
    end_ms: int
    limit: Limit | None


class Total(NamedTuple):
    """The most that one id has lost over all the bounds' time, against so many copies in all."""

    epsilon: float
    delta: float
    copies: int


class _Part(NamedTuple):
    start_ms: int
    end_ms: int
    # Those in `Spending.terms` that it can be held to, and None for a window without a budget.
    places: set[int | None]


def recorded_from_ms(ledger: Ledger) -> int:
    """Before this time the ledger only assumes what was spent.

    A whole budget under no name stands for any number of periods, under budgets that are forgotten.
    """
    terms = ledger.spending.terms
    ends = [
        item.end_ms
        for item in ledger.spending.charges
        if item.query == UNKNOWN and not item.arcs and item.terms is not None
        if item.nanos >= terms[item.terms].limit.epsilon_nanos
    ]
    return max([ledger.unknown_until_ms, *ends])


def lacks_windows(spending: Spending) -> bool:
    """Whether it is seen to have dropped windows, as Kafka's copy may those without a budget."""
    if any(item.query == UNKNOWN or item.query.endswith(MERGED) for item in spending.charges):
        return False
    return sum(item.count for item in spending.charges) < spending.windows


def bounds(ledger: Ledger) -> list[Bound]:
    """In the order of time. Where windows of several budgets overlap, the weakest holds."""
    spending, charges = ledger.spending, _recorded(ledger)
    parts = _joined(spending, _parts(charges, recorded_from_ms(ledger)))
    drawn = {item.terms for item in charges if item.arcs}
    found = []
    for part in _joined(spending, _with_lent_room(spending, parts)):
        # Each budget and order that a period can be held to brings its delta (step 11).
        terms = [spending.terms[place or 0] for place in part.places & drawn]
        delta = sum(limit.delta for limit, _ in {(item.limit, item.order) for item in terms})
        limit = _weakest(spending, part.places)
        found.append(Bound(part.start_ms, part.end_ms, limit and replace(limit, delta=delta)))
    return found


def total(ledger: Ledger, limit: Limit) -> Total:
    """Add up all that is recorded, and convert it once. `limit` gives delta and the breaches."""
    spending, charges = ledger.spending, _recorded(ledger)
    cost = next(spending.costs(charges, np.array([MIN_MS // 2]), -MIN_MS))
    seen = sorted(nanos for _, nanos in ledger.intrusions)
    copies = max(limit.breaches, len(seen) + 1)
    nanos = limit.breaches * (cost.state_nanos + cost.pure_nanos) + sum(seen[limit.breaches - 1 :])
    if not cost.rho_nanos:
        return Total(nanos / NANOS, 0, copies)
    released = orders.released_at(replace(limit, breaches=copies), cost, _order(spending, charges))
    # The surveys' half of delta is spent anew in every period.
    surveys = [(c, spending.terms[c.terms or 0]) for c in charges if is_survey(c, spending)]
    surveyed = sum(
        terms.limit.beside_surveys.delta * item.nanos * item.count / terms.survey_nanos
        for item, terms in surveys
    )
    delta = max(cost.converted_by(limit).delta + surveyed, limit.delta)
    return Total(nanos / NANOS + released, delta, copies)


def _recorded(ledger: Ledger) -> list[Charge]:
    from_ms = recorded_from_ms(ledger)
    return [item for item in ledger.spending.charges if item.end_ms > from_ms]


def _parts(charges: Sequence[Charge], from_ms: int) -> Iterator[_Part]:
    """Cut time wherever a run of windows begins or ends."""
    # Any two windows can make a run, however long the time between them.
    pairs = [item for item in charges if item.count == 2]
    spans = [(item.start_ms, item.end_ms, item.terms) for item in charges if item.count != 2]
    spans += [(at, at + c.length_ms, c.terms) for c in pairs for at in (c.start_ms, c.last_ms)]
    runs = {(max(first, from_ms), last, place) for first, last, place in spans if last > from_ms}
    for start_ms, end_ms in itertools.pairwise(sorted({at for run in runs for at in run[:2]})):
        if places := {place for first, last, place in runs if first < end_ms and last > start_ms}:
            yield _Part(start_ms, end_ms, places)


def _joined(spending: Spending, parts: Iterable[_Part]) -> list[_Part]:
    groups = itertools.groupby(parts, key=lambda part: _weakest(spending, part.places))
    return [
        _Part(alike[0].start_ms, alike[-1].end_ms, {at for part in alike for at in part.places})
        for alike in (list(group) for _, group in groups)
    ]


def _with_lent_room(spending: Spending, parts: Sequence[_Part]) -> Iterator[_Part]:
    """A period may use the room of any budget that it touches (step 11).

    So a short time between two looser budgets is held only to theirs.
    """
    for at, part in enumerate(parts):
        own, places = _weakest(spending, part.places), set(part.places)
        for before, after in itertools.product(parts[:at], parts[at + 1 :]):
            sides = [part.places | (other.places - {None}) for other in (before, after)]
            is_short = own and after.start_ms - before.end_ms < own.period_ms
            if is_short and all(_weakest(spending, side) != own for side in sides):
                places.update(*sides)
        yield part._replace(places=places)


def _weakest(spending: Spending, places: set[int | None]) -> Limit | None:
    if None in places:
        return None
    limits = [spending.terms[place or 0].limit for place in places]
    return replace(
        min(limits, key=lambda limit: (limit.period_ms, limit.period)),
        epsilon_nanos=max(limit.epsilon_nanos for limit in limits),
        breaches=min(limit.breaches for limit in limits),
        delta=max(limit.delta for limit in limits),
    )


def _order(spending: Spending, charges: Sequence[Charge]) -> float:
    """The order that suits an even pace of spending, since no release may choose it (step 10).

    Each terms' own order suits one period's rho, and rho goes as 1 / (order - 1)².
    """
    spans: dict[tuple[int, float], tuple[int, int]] = {}
    for item in (item for item in charges if item.arcs):
        terms = spending.terms[item.terms or 0]
        key = terms.limit.period_ms, terms.order
        start_ms, end_ms = spans.get(key, (item.start_ms, item.end_ms))
        spans[key] = min(start_ms, item.start_ms), max(end_ms, item.end_ms)
    pace = sum(
        (end_ms - start_ms) / period_ms / (order - 1) ** 2
        for (period_ms, order), (start_ms, end_ms) in spans.items()
    )
    return 1 + 1 / math.sqrt(pace)
