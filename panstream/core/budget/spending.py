"""What every window has cost, on which arcs, and whether the budget has room for one more."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from panstream.core.budget.circle import WHOLE, Arcs, Loads, folded, loads, union
from panstream.core.budget.terms import Limit, Terms
from panstream.core.names import Role, table_name

# The name under which spending stands whose queries are no longer known.
UNKNOWN = ""
# Ends the name of merged runs. No query's name has a control character.
MERGED = "\0"
# Beyond this many runs of one query on the same arcs, old ones are merged.
_MOST_RUNS = 64
# Far past any event, and far enough inside an int64 for sums of times.
_FARTHEST_MS = 2**60


class Charge(msgspec.Struct, frozen=True, array_like=True):
    """A run of `count` equal windows, `step_ms` apart, of which each costs `nanos`.

    That is rho for each lap on which the arcs hold a point. With no arcs it is a pure epsilon,
    for everyone.
    """

    query: str
    # Its place in `Spending.terms`. None where no budget was in force.
    terms: int | None
    arcs: Arcs
    nanos: int
    start_ms: int
    length_ms: int
    step_ms: int = 1
    count: int = 1

    @property
    def last_ms(self) -> int:
        return self.start_ms + (self.count - 1) * self.step_ms

    @property
    def end_ms(self) -> int:
        return self.last_ms + self.length_ms

    def starts_ms(self, from_ms: int, until_ms: int) -> range:
        first = max(-((self.start_ms - from_ms) // self.step_ms), 0)
        end_ms = min(until_ms, self.last_ms + 1)
        return range(self.start_ms + first * self.step_ms, end_ms, self.step_ms)


class Cost(NamedTuple):
    """What the worst-off id can lose in one period."""

    state_nanos: int
    exposure_nanos: int
    pure_nanos: int
    rho_nanos: int
    # Those under which some window of the period was opened.
    terms: tuple[Terms, ...]
    # How much the surveys that touch it have taken of their half of delta.
    surveyed: Fraction = Fraction(0)

    def converted_by(self, limit: Limit) -> Limit:
        return limit.beside_surveys if self.surveyed else limit

    def most_rho_nanos(self, terms: Terms) -> int:
        parts = (self.state_nanos, self.pure_nanos, self.exposure_nanos)
        limit = terms.limit.beside_surveys if terms.has_lists else self.converted_by(terms.limit)
        return limit.most_rho_nanos(*parts, terms.order)


class Allotment(msgspec.Struct, frozen=True, array_like=True):
    """How many points the planner means each query to have. The proof does not rely on it."""

    # Stands for the queries, and the lengths that the config alone would give them.
    key: int
    # For each set of arcs of each query, in the order of their names.
    lengths: tuple[int, ...]


class Spending(msgspec.Struct):
    terms: list[Terms] = []
    charges: list[Charge] = []
    # How many windows have been charged. It tells the later of two copies.
    windows: int = 0
    # Unset while the lengths are those that the config alone gives.
    allotment: Allotment | UnsetType = UNSET

    @property
    def salt(self) -> int | None:
        return self.terms[-1].salt if self.terms else None

    def charge_for(
        self, query: str, terms: Terms | None, arcs: Arcs, nanos: int, start_ms: int, end_ms: int
    ) -> Charge:
        """The charge for one window, which is not yet recorded."""
        start_ms, end_ms = max(start_ms, -_FARTHEST_MS), min(end_ms, _FARTHEST_MS)
        place = self.place_of(terms) if terms else None
        return Charge(query, place, arcs, nanos, start_ms, end_ms - start_ms)

    def survey_charge(self, query: str, terms: Terms, nanos: int, span: tuple[int, int]) -> Charge:
        """The charge for one survey, which is on every point since every id may vote."""
        return self.charge_for(table_name(query, Role.SURVEY), terms, WHOLE, nanos, *span)

    def place_of(self, terms: Terms) -> int:
        if terms not in self.terms:
            self.terms.append(terms)
        return self.terms.index(terms)

    def has(self, one: Charge) -> bool:
        """Whether this very window has been charged already, for these arcs and as much."""
        return any(
            (old.query, old.terms, old.length_ms) == (one.query, one.terms, one.length_ms)
            and old.nanos >= one.nanos
            and old.starts_ms(one.start_ms, one.start_ms + 1)
            and bool(old.arcs) == bool(one.arcs)
            and union(old.arcs + one.arcs) == old.arcs
            for old in self.charges
        )

    def allows(self, one: Charge) -> bool:
        """Whether every period that touches the window stays within a budget in force during it.

        A survey must also find room in the surveys' half of delta.
        """
        if one.terms is None:
            return True
        own = self.terms[one.terms]
        period_ms = own.limit.period_ms
        return all(
            (cost.surveyed <= 1 or not own.survey_nanos)
            and any(
                cost.rho_nanos <= cost.most_rho_nanos(terms)
                for terms in cost.terms
                if terms.limit.period_ms == period_ms
            )
            for cost in self.costs_with(one)
        )

    def costs_with(self, one: Charge) -> Iterator[Cost]:
        """The dearest periods that touch the window, for the ids that it would count."""
        assert one.terms is not None
        period_ms = self.terms[one.terms].limit.period_ms
        first_ms, until_ms = one.start_ms - period_ms + 1, one.end_ms
        near = [
            item
            for item in (*self.charges, one)
            if item.terms is not None
            and item.end_ms > first_ms
            and item.start_ms < until_ms + period_ms
        ]
        # A period gets dearer only as a window enters it, and its budget smaller as one leaves.
        firsts = set()
        for item in near:
            entering = item.starts_ms(one.start_ms, until_ms + period_ms - 1)
            firsts |= {start_ms - period_ms + 1 for start_ms in entering}
            if item.terms != one.terms:
                apart = item.step_ms - item.length_ms >= period_ms
                leaving = item.starts_ms(item.start_ms if apart else item.last_ms, until_ms)
                firsts |= {start_ms + item.length_ms for start_ms in leaving}
        firsts = {time_ms for time_ms in firsts if first_ms <= time_ms < until_ms}
        return self.costs(near, np.array(sorted(firsts)), period_ms, folded(one.arcs) or WHOLE)

    def costs(
        self, charges: Sequence[Charge], firsts_ms: Loads, period_ms: int, within: Arcs = WHOLE
    ) -> Iterator[Cost]:
        """The costs of the periods that begin at these times. Equal costs are given once."""
        spent = spent_in(charges, firsts_ms, period_ms)
        pure = spent[[not item.arcs for item in charges]].sum(axis=0)
        rho = loads([folded(item.arcs) for item in charges], spent, within)[1].max(axis=0)
        places = sorted({item.terms for item in charges if item.terms is not None})
        # Under each terms: what surveys have spent, or else 1 if any window has.
        sums = ((at, spent[[item.terms == at for item in charges]].sum(axis=0)) for at in places)
        used = [nanos if self.terms[at].survey_nanos else nanos > 0 for at, nanos in sums]
        for pure_nanos, rho_nanos, *uses in np.unique([pure, rho, *used], axis=1).T.tolist():
            terms = tuple(self.terms[at] for at in itertools.compress(places, uses))
            state_nanos = max((item.state_nanos for item in terms), default=0)
            exposure_nanos = max((item.exposure_nanos for item in terms), default=0)
            pairs = zip(terms, filter(None, uses), strict=True)
            parts = (Fraction(n, item.survey_nanos) for item, n in pairs if item.survey_nanos)
            surveyed = sum(parts, Fraction(0))
            yield Cost(state_nanos, exposure_nanos, pure_nanos, rho_nanos, terms, surveyed)

    def add(self, one: Charge) -> None:
        """Record a window without asking. It joins a run where it can."""
        self.windows += 1
        lane = [item for item in self.charges if _lane(item) == _lane(one)]
        for old in lane:
            step_ms = one.start_ms - old.last_ms
            alike = (old.nanos, old.length_ms) == (one.nanos, one.length_ms)
            if alike and step_ms > 0 and (step_ms == old.step_ms or old.count == 1):
                self.charges.remove(old)
                self.charges.append(replace(old, step_ms=step_ms, count=old.count + 1))
                return
        self.charges.append(one)
        if len(lane) >= _MOST_RUNS:
            self._merge_two(sorted(lane, key=lambda item: item.start_ms), one.end_ms)

    def _merge_two(self, lane: Sequence[Charge], now_ms: int) -> None:
        """Replace two runs by one window with the time and the cost of both, which charges no less.

        It takes the pair that is shortest for its age. Its name is marked, so `has` never finds it.
        """

        def merged(pair: tuple[Charge, Charge]) -> Charge:
            start_ms, end_ms = pair[0].start_ms, max(item.end_ms for item in pair)
            nanos = sum(item.nanos * item.count for item in pair)
            name = pair[0].query.removesuffix(MERGED) + MERGED
            return Charge(name, pair[0].terms, pair[0].arcs, nanos, start_ms, end_ms - start_ms)

        pair = min(
            itertools.pairwise(lane),
            key=lambda pair: merged(pair).length_ms / (abs(now_ms - pair[0].start_ms) + 1),
        )
        for item in pair:
            self.charges.remove(item)
        self.charges.insert(0, merged(pair))

    def bounded(self, before_ms: int, steps: int, salt: int | None = None) -> "Spending":
        """A shorter record that charges every period and point at least as much as this one.

        Runs that end by `before_ms` become a staircase on the whole circle, so it also holds for
        another salt. Each step is what one more stretch of the past adds at its worst point.
        """
        old = [item for item in self.charges if item.end_ms <= before_ms and item.terms is not None]
        kept = [item for item in self.charges if item.end_ms > before_ms]
        for place, pure in sorted({(item.terms or 0, not item.arcs) for item in old}):
            own = [item for item in old if (item.terms, not item.arcs) == (place, pure)]
            kept[:0] = _staircase(own, self.terms[place].limit.period_ms, steps)
        terms = [item if salt is None else replace(item, salt=salt) for item in self.terms]
        return replace(self, terms=terms, charges=kept)


def spent_in(charges: Sequence[Charge], firsts_ms: Loads, period_ms: int) -> Loads:
    """For each charge and each period, the cost of its windows that touch the period."""
    rows = [(c.start_ms, c.length_ms, c.step_ms, c.count, c.nanos) for c in charges]
    start, length, step, count, nanos = np.array(rows, np.int64).reshape(-1, 5).T[:, :, None]
    last = np.minimum((firsts_ms + period_ms - 1 - start) // step, count - 1)
    first = np.maximum((firsts_ms - length - start) // step + 1, 0)
    spent: Loads = np.maximum(last - first + 1, 0) * nanos
    return spent


def _lane(charge: Charge) -> tuple[str, int | None, Arcs]:
    return charge.query.removesuffix(MERGED), charge.terms, charge.arcs


def _staircase(charges: Sequence[Charge], period_ms: int, steps: int) -> list[Charge]:
    """Bound the charges by steps that all start where they do, so that no period pays less."""
    start_ms, end_ms = min(c.start_ms for c in charges), max(c.end_ms for c in charges)
    recent_ms = max(start_ms, end_ms - 2 * period_ms)
    ends = sorted({end_ms - (end_ms - recent_ms) * step // steps for step in range(steps + 1)})
    firsts = np.array([start_ms, *ends[:-1]])
    spent = spent_in(charges, firsts, end_ms - start_ms)
    worst = loads([folded(item.arcs) or WHOLE for item in charges], spent, WHOLE)[1].max(axis=0)
    arcs, terms = WHOLE if charges[0].arcs else (), charges[0].terms
    return [
        Charge(UNKNOWN, terms, arcs, nanos, start_ms, until_ms - start_ms)
        for until_ms, nanos in zip(ends, (-np.diff(worst, append=0)).tolist(), strict=True)
        if nanos
    ]
