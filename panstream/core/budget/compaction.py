"""Keeps the record of spending short, in ways that charge every point and period at least as much.

Pooling loses only the queries' names. Flattening overcharges, so it is kept for old charges, and
for when pooling is not enough.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from panstream.core.budget.circle import WHOLE, Arc, Arcs, folded, length, loads, union, without
from panstream.core.budget.spending import MERGED, UNKNOWN, Charge
from panstream.core.names import Role, role_of

# The name of pooled runs. It is no query's, so `Spending.has` never finds them.
POOLED = UNKNOWN + MERGED
# In the units of `bulk`: a record that is left alone, and a query's recent runs that keep its name.
_MOST_BULK, _MOST_NAMED_BULK = 4000, 200
# Flattening leaves at most so many charges under each terms, of at most so many arcs.
_MOST_SLABS, _MOST_ARCS = 32, 16


def bulk(charges: Iterable[Charge]) -> int:
    """A unit is about 24 bytes of JSON."""
    return sum(3 + len(item.arcs) for item in charges)


def compacted(charges: list[Charge], period_ms: int) -> list[Charge]:
    """The periods that new windows touch cost exactly what they did.

    So does the first period for as long as it can, since a backfill most often ends there.
    """
    if bulk(charges) <= _MOST_BULK:
        return charges
    old_ms = max(item.last_ms for item in charges) - period_ms - period_ms // 4
    named, sizes = latest(charges), Counter[str]()
    for item in reversed(charges):
        sizes[item.query] += bulk([item])
        if item.query != POOLED and sizes[item.query] <= _MOST_NAMED_BULK:
            named.add(item)
    loose, kept = _parted(charges, (c in named and c.end_ms > old_ms for c in charges))
    loose = pooled(loose)
    old, recent = _parted(loose, (item.end_ms > old_ms for item in loose))
    if bulk(old) > _MOST_BULK // 2:
        first_ms = min(item.start_ms for item in old) + period_ms
        later, first = _parted(old, (item.start_ms < first_ms for item in old))
        if bulk(first) > _MOST_BULK // 4:
            later, first = old, []
        old = first + flattened(later, period_ms)
    return old + recent + kept


def latest(charges: Sequence[Charge]) -> set[Charge]:
    """The runs that were the last on some point. They say where each query's arcs are now."""
    found, taken = set(), union(())
    for item in sorted(charges, key=lambda item: -item.last_ms):
        if not item.query.endswith(MERGED) and without(item.arcs, taken):
            found.add(item)
        # Surveys lie on the whole circle, and take no query's arcs.
        if item.query != UNKNOWN and role_of(item.query.removesuffix(MERGED)) is not Role.SURVEY:
            taken = union(taken + item.arcs)
    return found


def pooled(charges: Iterable[Charge]) -> list[Charge]:
    """The same cost at every point and time, without names.

    Windows of one price and calendar share their runs, so it no longer shows when an arc passed
    from one of them to another.
    """
    kinds: dict[object, list[Charge]] = defaultdict(list)
    found = []
    for item in charges:
        if item.query == UNKNOWN:
            found.append(item)
        else:
            kinds[item.terms, item.nanos, item.length_ms].append(item)
    for kind in kinds.values():
        short = []
        for step_ms, runs in _grids(kind):
            swept = list(_swept(runs, step_ms))
            # Where two runs hold a point at the same time, it must go on paying for both.
            is_exact = _point_windows(swept) == _point_windows(runs)
            short += min(runs, swept, key=bulk) if is_exact else runs
        found += min(kind, short, key=bulk)
    return found


def flattened(charges: Sequence[Charge], period_ms: int) -> list[Charge]:
    """The windows that start in one slab of time become one, at the cost of their worst point.

    It spans all their times and arcs, so it is charged wherever any of them was.
    """
    found = []
    for terms in dict.fromkeys(item.terms for item in charges):
        own, slab_ms = [item for item in charges if item.terms == terms], max(period_ms // 8, 1)
        first_ms, last_ms = min(c.start_ms for c in own), max(c.last_ms for c in own)
        while last_ms // slab_ms - first_ms // slab_ms >= _MOST_SLABS:
            slab_ms *= 2
        for from_ms in range(first_ms - first_ms % slab_ms, last_ms + 1, slab_ms):
            parts = [(c, at) for c in own if (at := c.starts_ms(from_ms, from_ms + slab_ms))]
            if not parts:
                continue
            arcs_of = [folded(item.arcs) for item, _ in parts]
            costs = np.array([[item.nanos * len(starts)] for item, starts in parts])
            nanos = int(loads(arcs_of, costs, WHOLE)[1].max())
            start_ms = min(starts[0] for _, starts in parts)
            end_ms = max(starts[-1] + item.length_ms for item, starts in parts)
            arcs = _around(union(itertools.chain(*arcs_of)))
            found.append(Charge(UNKNOWN, terms, arcs, nanos, start_ms, end_ms - start_ms))
    return found


def _parted(charges: Sequence[Charge], keeps: Iterable[bool]) -> tuple[list[Charge], list[Charge]]:
    """Those that may be rewritten, and the rest in their order. Pure epsilons never may."""
    parts: tuple[list[Charge], list[Charge]] = ([], [])
    for item, keep in zip(charges, keeps, strict=True):
        parts[keep or not item.arcs].append(item)
    return parts


def _grids(kind: Sequence[Charge]) -> Iterator[tuple[int, list[Charge]]]:
    """Runs whose windows all start a whole number of steps apart, with that step."""
    steps = Counter[int]()
    for item in kind:
        steps[item.step_ms] += item.count - 1
    usual_ms, grids = steps.most_common(1)[0][0], defaultdict(list)
    for item in kind:
        if item.count > 2 or item.step_ms == usual_ms:
            grids[item.step_ms, item.start_ms % item.step_ms].append(item)
            continue
        for start_ms in item.starts_ms(item.start_ms, item.end_ms):
            one = replace(item, start_ms=start_ms, step_ms=1, count=1)
            grids[usual_ms, start_ms % usual_ms].append(one)
    return ((step_ms, runs) for (step_ms, _), runs in grids.items())


def _swept(runs: Sequence[Charge], step_ms: int) -> Iterator[Charge]:
    """One run for all the points that are held from the same window on, and until the same one."""
    changes: dict[int, list[int]] = defaultdict(list)
    for place, item in enumerate(runs):
        changes[item.start_ms].append(place)
        changes[item.last_ms + step_ms].append(place)
    current: set[int] = set()
    since: dict[int, Arcs] = {}
    for time_ms in sorted(changes):
        current.symmetric_difference_update(changes[time_ms])
        held = union(arc for place in current for arc in runs[place].arcs)
        new = without(held, union(itertools.chain(*since.values())))
        for start_ms, arcs in list(since.items()):
            if ended := without(arcs, held):
                count = (time_ms - start_ms) // step_ms
                terms, nanos, length_ms = runs[0].terms, runs[0].nanos, runs[0].length_ms
                step = step_ms if count > 1 else 1
                yield Charge(POOLED, terms, ended, nanos, start_ms, length_ms, step, count)
                since[start_ms] = without(arcs, ended)
        since = {start_ms: arcs for start_ms, arcs in (since | {time_ms: new}).items() if arcs}


def _point_windows(charges: Iterable[Charge]) -> int:
    return sum(length(item.arcs) * item.count for item in charges)


def _around(arcs: Arcs) -> Arcs:
    """A few arcs that hold all of these. Only the widest gaps stay open."""
    gaps: list[Arc] = [(a[1], b[0]) for a, b in itertools.pairwise(arcs)]
    gaps.sort(key=lambda gap: gap[0] - gap[1])
    return union([*arcs, *gaps[_MOST_ARCS - 1 :]])
