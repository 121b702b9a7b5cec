"""What a ledger's whole past is bounded by: each budget with its dates, and the total.

Nothing here reads a config, which may not be the one that the windows opened under. The steps
that are cited are those of `core/PROOF.md`.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from panstream.clock import MIN_MS
from panstream.core.budget.compaction import POOLED
from panstream.core.budget.spending import MERGED, UNKNOWN, Charge, Spending
from panstream.core.budget.terms import Limit
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.planning.budget import orders
from panstream.planning.budget.periods import is_survey

# Costs take memory for each charge and period, so only this many periods are costed at once.
_PERIODS_PER_BLOCK = 4096


class Bound(NamedTuple):
    """What held for the events of a stretch of time. No limit, if a window had no budget."""

    start_ms: int
    end_ms: int
    limit: Limit | None
    # Or if more was charged than the budget allows, as when two ledgers spent it and were joined.
    is_overdrawn: bool = False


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


def counts_windows(spending: Spending) -> bool:
    """Whether its charges still show how many windows they stand for."""
    return not any(c.query == UNKNOWN or c.query.endswith(MERGED) for c in spending.charges)


def lacks_windows(spending: Spending) -> bool:
    """Whether it is seen to have dropped windows, as Kafka's copy may those without a budget."""
    return counts_windows(spending) and sum(c.count for c in spending.charges) < spending.windows


def bounds(ledger: Ledger) -> list[Bound]:
    """In the order of time. Where windows of several budgets overlap, the weakest holds."""
    spending, charges = ledger.spending, _recorded(ledger)
    own_parts = _joined(spending, _parts(charges, recorded_from_ms(ledger)))
    parts = _joined(spending, _with_lent_room(spending, own_parts))
    drawn = {item.terms for item in charges if item.arcs}
    found, unmerged = [], _unmerged(charges)
    for at, part in enumerate(parts):
        limit = _weakest(spending, part.places)
        if not limit or _is_overdrawn(spending, unmerged, part, limit):
            found.append(Bound(part.start_ms, part.end_ms, None, is_overdrawn=bool(limit)))
            continue
        # Each budget and order that a period can be held to brings its delta (step 11).
        places = part.places.union(*(a | b for a, b in _lenders(spending, parts, at)))
        terms = [spending.terms[place or 0] for place in places if part.places & drawn]
        delta = sum(each.delta for each, _ in {(item.limit, item.order) for item in terms})
        found.append(Bound(part.start_ms, part.end_ms, replace(limit, delta=delta)))
    return found


def total(ledger: Ledger, limit: Limit) -> Total:
    """Add up all that is recorded (step 15). `limit` gives delta and the breaches."""
    spending, charges = ledger.spending, _recorded(ledger)
    cost = next(spending.costs(charges, np.array([MIN_MS // 2]), -MIN_MS))
    seen = sorted(nanos for _, nanos in ledger.intrusions)
    copies = max(limit.breaches, len(seen) + 1)
    # A copy can be older than its announcement, so each pays for the largest state. Tables with an
    # epsilon of their own pay again only if they were open at an announcement.
    nanos = copies * cost.state_nanos + limit.breaches * cost.pure_nanos
    nanos += sum(min(shown, cost.pure_nanos) for shown in seen[limit.breaches - 1 :])
    if not cost.rho_nanos:
        return Total(nanos / NANOS, 0, copies)
    has_lists = any(terms.has_lists for terms in cost.terms)
    converting = limit.beside_surveys if has_lists else cost.converted_by(limit)
    released = orders.running_total(replace(converting, breaches=copies), cost)
    # The surveys' half of delta is spent anew in every period.
    surveys = [(c, spending.terms[c.terms or 0]) for c in charges if is_survey(c, spending)]
    surveyed = sum(
        terms.limit.beside_surveys.delta * item.nanos * item.count / terms.survey_nanos
        for item, terms in surveys
    )
    return Total(nanos / NANOS + released, max(converting.delta + surveyed, limit.delta), copies)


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
        for pair in _lenders(spending, parts, at):
            if all(_weakest(spending, part.places | side) != own for side in pair):
                places.update(*pair)
        yield part._replace(places=places)


def _lenders(
    spending: Spending, parts: Sequence[_Part], at: int
) -> Iterator[tuple[set[int | None], set[int | None]]]:
    """The terms of two parts on either side of this one, wherever no period fits between them."""
    # A window is checked by its own period, which may be longer than its part's bound has.
    places = [place for place in parts[at].places if place is not None]
    period_ms = max((spending.terms[place].limit.period_ms for place in places), default=0)
    for before, after in itertools.product(parts[:at], parts[at + 1 :]):
        if after.start_ms - before.end_ms < period_ms:
            yield before.places - {None}, after.places - {None}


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


def _unmerged(charges: Sequence[Charge]) -> list[Charge]:
    """Without those that compaction has merged, since they overcharge some periods.

    The steps of a staircase stay, because they are all that is left of a ledger that was joined to
    another. They can be told by their common start.
    """
    starts = Counter((item.terms, item.start_ms) for item in charges if item.query == UNKNOWN)
    return [
        item
        for item in charges
        if item.query == POOLED or not item.query.endswith(MERGED)
        if item.query != UNKNOWN or starts[item.terms, item.start_ms] > 1
    ]


def _is_overdrawn(spending: Spending, charges: Sequence[Charge], part: _Part, limit: Limit) -> bool:
    """Whether it is seen to have cost more. Only charges that the ledger never checked can."""
    length_ms = min(limit.period_ms, part.end_ms - part.start_ms)
    # A period gets dearer only as a window enters it.
    entering = {item.starts_ms(part.start_ms + length_ms, part.end_ms) for item in charges}
    firsts = sorted({part.start_ms} | {at - length_ms + 1 for run in entering for at in run})
    return any(
        limit.breaches * (cost.state_nanos + cost.pure_nanos) / NANOS + orders.released(limit, cost)
        > limit.epsilon_nanos / NANOS + 1e-6
        for block in np.array_split(firsts, -(-len(firsts) // _PERIODS_PER_BLOCK))
        for cost in spending.costs(charges, block, length_ms)
    )
