"""The cells of one window, and the only ways in and out of them.

Nothing goes in unless the plan has been verified. Nothing comes out but the cells themselves, for
a checkpoint, and noisy sums for which the ledger has been charged in the same call.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.core.budget import circle
from panstream.core.counters import Counters
from panstream.core.ledger import Account, Ledger, OverspendError
from panstream.core.placement import Words
from panstream.core.plan import Measurement, Plan, sketches_for
from panstream.core.samplers import Entropy
from panstream.core.sketches import Cells, Indices
from panstream.core.sums import NoisySums, Price
from panstream.core.table import Table
from panstream.core.verification import Tables, UnsoundPlanError, has_room, verify


class ArcsHeldError(Exception):
    """Other tables must be erased before this one can exist."""


class Window:
    def __init__(self, plan: Plan, entropy: Entropy) -> None:
        """A window without cells. `start` and `resume` give it some."""
        verify(plan)
        self._plan, self._entropy = plan, entropy
        # One for each of the plan's groups.
        self._tables: list[Table] = []
        self._sequence = 0
        self._counted = False

    @classmethod
    def start(cls, plan: Plan, entropy: Entropy, ledger: Ledger, beside: Iterable[Tables]) -> Self:
        """`beside` are all the tables that exist, in memory or in the last complete checkpoint.

        Raises ArcsHeldError or RefusedError, before any cell is drawn.
        """
        window = cls(plan, entropy)
        if not has_room(plan, beside):
            raise ArcsHeldError
        ledger.reserve(plan)
        window._tables = [Table.start(group.layout, entropy) for group in plan.groups]
        return window

    @classmethod
    def resume(cls, plan: Plan, arrays: Iterable[Cells], sequence: int, entropy: Entropy) -> Self:
        window, remaining = cls(plan, entropy), iter(arrays)
        for group in plan.groups:
            own = [next(remaining) for _ in group.layout.sketches]
            if not all(
                sketch.holds(cells)
                for sketch, cells in zip(group.layout.sketches, own, strict=True)
            ):
                raise UnsoundPlanError("a plan was refused, because its cells are not its own")
            window._tables.append(Table(group.layout, own, entropy))
        window._sequence, window._counted = sequence, True
        return window

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def sequence(self) -> int:
        """Readings are numbered from 1, in order of time. This is the last one made or passed."""
        return self._sequence

    @property
    def arrays(self) -> list[Cells]:
        """The state. It is private at the cost of `budget.state_nanos`, to one look."""
        return [array for table in self._tables for array in table.arrays]

    def skip_to(self, sequence: int) -> None:
        """Pass over readings. Steps of events may be passed only while they hold none."""
        if self._plan.counts_events and self._counted:
            raise OverspendError(f"query {self._plan.query!r} has counted steps to release")
        self._sequence = max(self._sequence, sequence)

    def add_users(
        self,
        group: int,
        users: Words,
        coarse_hashes: Words | None = None,
        units: Indices | None = None,
        *,
        clearing: bool = False,
    ) -> None:
        """One event for each entry, as in `Table.add`. Ids off the table's arcs are blanks."""
        table, terms = self._tables[group], self._plan.terms
        if not (terms and table.layout.arcs):
            table.add(users, units, clearing=clearing)
            return
        assert coarse_hashes is not None
        points = circle.points(coarse_hashes, terms.salt)
        own = circle.inside(table.layout.arcs, points)
        users, units = users[own], None if units is None else units[own]
        table.add(users, units, clearing=clearing)
        for trace in (points, own, users, *([] if units is None else [units])):
            trace.fill(0)

    def add_events(self, steps: Indices, members: Iterable[NDArray[np.bool_]]) -> None:
        """`steps` count from 0, and `members` has each group's mask over them.

        An event counts in no step that is closed, and in no more groups than the noise allows for.
        """
        groups, self._counted = np.zeros(steps.size, np.intp), True
        for (counters, cells), mask in zip(self._counters(), members, strict=True):
            groups += mask
            is_open = (steps >= self._sequence) & (steps < counters.steps)
            hits = steps[mask & is_open & (groups <= counters.memberships)]
            counters.count(cells, hits)
            hits.fill(0)
        groups.fill(0)

    def measure(
        self, ledger: Ledger, sequence: int, as_of_ms: int, flags: tuple[str, ...], *, final: bool
    ) -> list[Measurement]:
        """Charge for one reading, and add its noise. The final one destroys the cells.

        One charge covers all groups: a user is in one, or each was reserved for by itself.
        """
        plan, budget = self._plan, self._plan.budget
        cost = budget.final_nanos if final or plan.counts_events else budget.interim_nanos
        # A step that was passed over would leave its events, or its node, without release noise.
        in_turn = (
            sequence == self._sequence + 1 if plan.counts_events else sequence > self._sequence
        )
        if not (in_turn and (final or sequence <= budget.interims)):
            raise OverspendError(f"query {plan.query!r} has no reading {sequence} left to make")
        sums: Sequence[tuple[NoisySums | None, ...]]
        if plan.counts_events:
            ledger.charge_step(plan.query, self._opening_account(), as_of_ms, final=final)
            spent, intrusions = cost, plan.groups[0].layout.sketches[0].intrusions
            sums = [
                (counters.release(cells, sequence, cost, self._entropy),)
                for counters, cells in self._counters()
            ]
        else:
            account = ledger.charge(
                plan.query, self._opening_account(), sequence, cost, final=final
            )
            spent, intrusions = account.spent_nanos, account.intrusions
            kinds = sketches_for(plan.statistics if final else plan.interim_statistics)
            sums = [table.measure(kinds, Price(cost, budget.gaussian)) for table in self._tables]
        self._sequence = sequence
        if final:
            self.wipe()
        return [
            Measurement(
                id=self._entropy(16).hex(),
                plan=plan.narrowed(group),
                sums=own,
                as_of_ms=as_of_ms,
                sequence=sequence,
                final=final,
                spent_nanos=spent,
                intrusions=intrusions,
                flags=flags,
            )
            for group, own in zip(plan.groups, sums, strict=True)
        ]

    def rerandomise(self, ledger: Ledger) -> None:
        """After an announced intrusion. Counters of events keep that count themselves."""
        if not self._plan.counts_events:
            ledger.charge_intrusion(self._plan.query, self._opening_account())
        groups = []
        for group, table in zip(self._plan.groups, self._tables, strict=True):
            table.rerandomise()
            groups.append(replace(group, layout=table.layout))
        self._plan = replace(self._plan, groups=tuple(groups))

    def wipe(self) -> None:
        for table in self._tables:
            table.wipe()
        self._tables = []

    def _opening_account(self) -> Account:
        plan, budget = self._plan, self._plan.budget
        return Account(
            plan.start_ms,
            plan.next_ms,
            budget.state_nanos,
            budget.released_nanos,
            gaussian=budget.gaussian,
        )

    def _counters(self) -> list[tuple[Counters, Cells]]:
        pairs = [(table.layout.sketches[0], table.arrays[0]) for table in self._tables]
        return [(sketch, cells) for sketch, cells in pairs if isinstance(sketch, Counters)]
