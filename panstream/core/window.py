"""The cells of one window, and the only ways in and out of them.

Nothing goes in unless the plan has been verified. Nothing comes out but the cells themselves, for
a checkpoint, and noisy sums for which the ledger has been charged in the same call.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.core.budget import circle
from panstream.core.cells.counters import Counters
from panstream.core.cells.sketch import Cells, Indices, Weights
from panstream.core.ledger import Account, Ledger, OverspendError
from panstream.core.names import Unit
from panstream.core.placement import Words
from panstream.core.plan import Measurement, Plan
from panstream.core.prices import NoisySums
from panstream.core.samplers import Entropy
from panstream.core.table import Table, selected, wipe
from panstream.core.verification import Tables, has_room, require, verify


class ArcsHeldError(Exception):
    """Other tables must be erased before this one can exist."""


class Window(ABC):
    """The tables of one window. A subclass for each unit says how events go in and are paid for."""

    unit: ClassVar[Unit]
    masked: ClassVar[bool] = False

    def __init__(self, plan: Plan, entropy: Entropy) -> None:
        """Make a window without cells. `start` and `resume` give it some."""
        verify(plan)
        require(plan.unit is self.unit, "its cells protect another unit")
        require(plan.masked == self.masked, "its cells are of another kind")
        self._plan, self._entropy = plan, entropy
        # One for each of the plan's groups.
        self._tables: list[Table] = []
        self._sequence = 0
        # Whether its cells may hold any event.
        self._counted = False

    @classmethod
    def start(cls, plan: Plan, entropy: Entropy, ledger: Ledger, beside: Iterable[Tables]) -> Self:
        """Open a window: check that it has room, charge for it, and draw its cells.

        `beside` are all the tables that exist, in memory or in the last complete checkpoint.
        Raises ArcsHeldError or RefusedError, before any cell is drawn.
        """
        window = cls(plan, entropy)
        if not has_room(plan, beside):
            raise ArcsHeldError
        window._reserve(ledger)
        window._allocate()
        return window

    @classmethod
    def resume(cls, plan: Plan, arrays: Iterable[Cells], sequence: int, entropy: Entropy) -> Self:
        window, remaining = cls(plan, entropy), iter(arrays)
        for group in plan.groups:
            own = [next(remaining) for _ in group.layout.sketches]
            pairs = zip(group.layout.sketches, own, strict=True)
            require(
                all(sketch.holds(cells) for sketch, cells in pairs), "its cells are not its own"
            )
            window._tables.append(Table(group.layout, own, entropy))
        window._sequence, window._counted = sequence, True
        return window

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def is_started(self) -> bool:
        return bool(self._tables)

    @property
    def sequence(self) -> int:
        """The number of the last reading that was made or passed over. They count from 1."""
        return self._sequence

    @property
    def arrays(self) -> list[Cells]:
        """The state. It is private at the cost of `allowance.state_nanos`, to one look."""
        return [array for table in self._tables for array in table.arrays]

    def skip_to(self, sequence: int) -> None:
        """Pass over the readings up to this one."""
        self._sequence = max(self._sequence, sequence)

    def measure(
        self, ledger: Ledger, sequence: int, as_of_ms: int, flags: tuple[str, ...], *, final: bool
    ) -> list[Measurement]:
        """Charge for one reading, and add its noise. The final one destroys the cells.

        One charge covers all groups: a user is in one, or each was reserved for by itself, or the
        price is the sum of theirs.
        """
        plan = self._plan
        if sequence <= self._sequence or not (final or sequence <= plan.allowance.interims):
            raise OverspendError(f"query {plan.query!r} has no reading {sequence} left to make")
        spent_nanos, intrusions = self._charge(ledger, sequence, as_of_ms, final=final)
        sums = self._read(sequence, final=final)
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
                spent_nanos=spent_nanos,
                intrusions=intrusions,
                flags=flags,
            )
            for group, own in zip(plan.groups, sums, strict=True)
        ]

    def rerandomise(self, ledger: Ledger) -> None:
        """Add fresh noise to every cell, after an announced intrusion."""
        groups = []
        for group, table in zip(self._plan.groups, self._tables, strict=True):
            table.rerandomise()
            groups.append(replace(group, layout=table.layout))
        self._plan = replace(self._plan, groups=tuple(groups))

    def wipe(self) -> None:
        for table in self._tables:
            table.wipe()
        self._tables = []

    def _allocate(self) -> None:
        self._tables = [Table.start(group.layout, self._entropy) for group in self._plan.groups]

    @abstractmethod
    def _reserve(self, ledger: Ledger) -> None:
        """Record what the whole window may cost one id, before any cell is drawn."""

    @abstractmethod
    def _charge(
        self, ledger: Ledger, sequence: int, as_of_ms: int, *, final: bool
    ) -> tuple[int, int]:
        """Record one reading. Returns what the window has spent, and its number of intrusions."""

    @abstractmethod
    def _read(self, sequence: int, *, final: bool) -> list[tuple[NoisySums | None, ...]]:
        """The noisy sums of each group, for a reading that has been charged."""

    def _opening_account(self) -> Account:
        plan, allowance = self._plan, self._plan.allowance
        costs = allowance.state_nanos, allowance.released_nanos
        return Account(plan.start_ms, plan.next_ms, *costs, in_rho=allowance.in_rho)


class UserWindow(Window):
    """A window that protects users. Its readings share one allowance."""

    unit = Unit.USER

    def add_users(
        self, group: int, users: Words, coarse_hashes: Words | None = None, weights: Weights = 1
    ) -> None:
        """Apply events as `Table.add` does. Those of ids off the table's arcs are blanks."""
        table, terms = self._tables[group], self._plan.terms
        if not (terms and table.layout.arcs):
            table.add(users, weights)
            return
        assert coarse_hashes is not None
        points = circle.points(coarse_hashes, terms.salt)
        own = circle.inside(table.layout.arcs, points)
        users, weights = users.compress(own), selected(weights, own)
        table.add(users, weights)
        wipe(points, own, users, weights)

    def rerandomise(self, ledger: Ledger) -> None:
        ledger.charge_intrusion(self._plan.query, self._opening_account())
        super().rerandomise(ledger)

    def _reserve(self, ledger: Ledger) -> None:
        ledger.reserve(self._plan)

    def _charge(
        self, ledger: Ledger, sequence: int, as_of_ms: int, *, final: bool
    ) -> tuple[int, int]:
        opening, price = self._opening_account(), self._plan.allowance.price(final=final)
        account = ledger.charge(self._plan.query, opening, sequence, price.nanos, final=final)
        return account.spent_nanos, account.intrusions

    def _read(self, sequence: int, *, final: bool) -> list[tuple[NoisySums | None, ...]]:
        plan = self._plan
        kinds = plan.kinds_read(plan.statistics if final else plan.interim_statistics)
        return [table.measure(kinds, plan.allowance.price(final=final)) for table in self._tables]


class EventWindow(Window):
    """A window that protects events. Each is in one step, so every step has the whole allowance.

    No step that may hold events is passed over, since they would be left without release noise.
    """

    unit = Unit.EVENT

    def add_events(self, steps: Indices, members: Iterable[NDArray[np.bool_]]) -> None:
        """Count events by their steps, from 0. `members` has each group's mask over them.

        An event counts in no step that is closed, and in no more groups than the noise allows for.
        """
        groups, self._counted = np.zeros(steps.size, np.intp), True
        for table, mask in zip(self._tables, members, strict=True):
            (counters,) = table.layout.of(Counters)
            groups += mask
            is_open = (steps >= self._sequence) & (steps < counters.steps)
            hits = steps[mask & is_open & (groups <= counters.memberships)]
            counters.update(table.arrays[0], hits, 1, self._entropy)
            hits.fill(0)
        groups.fill(0)

    def skip_to(self, sequence: int) -> None:
        if self._counted:
            raise OverspendError(f"query {self._plan.query!r} has counted steps to release")
        super().skip_to(sequence)

    def _reserve(self, ledger: Ledger) -> None:
        """Nothing bounds what one id can lose here, so no budget is charged."""

    def _charge(
        self, ledger: Ledger, sequence: int, as_of_ms: int, *, final: bool
    ) -> tuple[int, int]:
        plan = self._plan
        if sequence != self._sequence + 1:
            raise OverspendError(f"query {plan.query!r} has a step to release before {sequence}")
        ledger.charge_step(plan.query, self._opening_account(), as_of_ms, final=final)
        return plan.allowance.final_nanos, plan.groups[0].layout.sketches[0].intrusions

    def _read(self, sequence: int, *, final: bool) -> list[tuple[NoisySums | None, ...]]:
        (counters,), nanos = (
            self._plan.groups[0].layout.of(Counters),
            self._plan.allowance.final_nanos,
        )
        cells = (table.arrays[0] for table in self._tables)
        return [(counters.release(own, sequence, nanos, self._entropy),) for own in cells]
