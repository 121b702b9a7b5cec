"""One open window: its plan, its cells, and when its releases fall due."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.clock import DAWN_MS
from panstream.core.base import Cells
from panstream.core.ledger import Account, Ledger
from panstream.core.plan import Measurement, Plan, sketches_for
from panstream.core.samplers import Entropy
from panstream.core.table import Table
from panstream.windows.batch import Batch
from panstream.windows.filters import Matcher


@dataclass
class OpenWindow:
    plan: Plan
    # One for each of the plan's groups.
    tables: list[Table]
    # Releases are numbered from 1 by their slot in time. This is the last slot used or passed.
    sequence: int = 0
    # The latest end among the query's earlier windows, which the ledger must see close first.
    waits_until_ms: int = DAWN_MS

    @classmethod
    def start(cls, plan: Plan, entropy: Entropy) -> Self:
        return cls(plan, [Table.start(group.layout, entropy) for group in plan.groups])

    @classmethod
    def resume(cls, plan: Plan, arrays: Iterable[Cells], sequence: int, entropy: Entropy) -> Self:
        remaining = iter(arrays)
        tables = [
            Table(group.layout, [next(remaining) for _ in group.layout.sketches], entropy)
            for group in plan.groups
        ]
        return cls(plan, tables, sequence)

    @property
    def arrays(self) -> list[Cells]:
        return [array for table in self.tables for array in table.arrays]

    def add(self, batch: Batch, rows: NDArray[np.intp]) -> None:
        """Rows that the filters drop are blanks: nothing counts or remembers them."""
        if self.plan.where:
            rows = rows.compress(Matcher(batch, rows).passing(self.plan.where))
        matcher = Matcher(batch, rows)
        for group, table in zip(self.plan.groups, self.tables, strict=True):
            column = batch.numbers if group.layout.dense else batch.hashes
            assert column is not None
            members = rows
            if group.where or group.unless:
                members = rows.compress(matcher.passing(group.where, group.unless))
            users = column.take(members)
            if users.size:
                table.add(users)
                users.fill(0)

    def wipe(self) -> None:
        for table in self.tables:
            table.wipe()

    @property
    def closes_ms(self) -> int:
        return max(self.plan.end_ms + self.plan.grace_ms, self.waits_until_ms)

    def slot_at(self, watermark_ms: int) -> int:
        """The last interim slot that this watermark has reached, or 0."""
        if not self.plan.publish_every_ms:
            return 0
        slot = (watermark_ms - self.plan.start_ms) // self.plan.publish_every_ms
        return min(max(slot, 0), self.plan.budget.interims)

    def slot_time_ms(self, slot: int) -> int:
        assert self.plan.publish_every_ms
        return self.plan.start_ms + slot * self.plan.publish_every_ms

    @property
    def due_ms(self) -> int:
        """The watermark at which the next release is due."""
        if self.sequence < self.plan.budget.interims:
            return self.slot_time_ms(self.sequence + 1)
        return self.closes_ms

    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger, entropy: Entropy
    ) -> list[Measurement]:
        """Of several interim slots passed at once, only the last is released and paid for."""
        slot = self.slot_at(watermark_ms)
        if watermark_ms >= self.plan.end_ms:
            self.sequence = slot  # the final one is about to follow
            return []
        return self.release_interim(slot, flags, ledger, entropy)

    def release_interim(
        self, slot: int, flags: tuple[str, ...], ledger: Ledger, entropy: Entropy
    ) -> list[Measurement]:
        return self._measure(slot, self.slot_time_ms(slot), flags, ledger, entropy, final=False)

    def close(
        self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger, entropy: Entropy
    ) -> list[Measurement]:
        """Take the final measurements, and destroy the cells."""
        slot = max(self.plan.budget.interims, self.sequence) + 1
        measurements = self._measure(slot, as_of_ms, flags, ledger, entropy, final=True)
        self.wipe()
        return measurements

    def rerandomise(self, ledger: Ledger) -> None:
        self._charge_intrusion(ledger)
        groups = []
        for group, table in zip(self.plan.groups, self.tables, strict=True):
            table.rerandomise()
            groups.append(replace(group, layout=table.layout))
        self.plan = replace(self.plan, groups=tuple(groups))

    def _charge_intrusion(self, ledger: Ledger) -> None:
        ledger.charge_intrusion(self.plan.query, self._opening_account())

    def _opening_account(self) -> Account:
        plan, budget = self.plan, self.plan.budget
        return Account(plan.start_ms, plan.next_ms, budget.state_nanos, budget.released_nanos)

    def _measure(
        self,
        slot: int,
        as_of_ms: int,
        flags: tuple[str, ...],
        ledger: Ledger,
        entropy: Entropy,
        *,
        final: bool,
    ) -> list[Measurement]:
        """One charge covers all groups: a user is in one, or each is declared to cost its own."""
        plan, budget = self.plan, self.plan.budget
        cost = budget.final_nanos if final else budget.interim_nanos
        account = ledger.charge(plan.query, self._opening_account(), slot, cost, final=final)
        self.sequence = slot
        kinds = sketches_for(plan.statistics if final else plan.interim_statistics)
        return [
            Measurement(
                id=entropy(16).hex(),
                plan=plan.narrowed(group),
                sums=table.measure(kinds, cost),
                as_of_ms=as_of_ms,
                sequence=slot,
                final=final,
                spent_nanos=account.spent_nanos,
                intrusions=account.intrusions,
                flags=flags,
            )
            for group, table in zip(plan.groups, self.tables, strict=True)
        ]
