"""A window that counts events. Each step is released once, `grace` after it ends."""

import math

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.core.base import Cells
from panstream.core.counters import Counters
from panstream.core.ledger import Account, Ledger
from panstream.core.plan import Measurement, Plan
from panstream.core.samplers import Entropy
from panstream.windows.batch import Batch, Reason
from panstream.windows.filters import Matcher
from panstream.windows.window import OpenWindow


def window_class(plan: Plan) -> type[OpenWindow]:
    return CountingWindow if plan.counts_events else OpenWindow


def counted_through_ms(account: Account) -> int | None:
    """The end of a counting window's last released step. None for a window of users.

    Such an account has spent its allowance, and numbers a release by its end, in milliseconds into
    the window. So the ledger alone says what time has been released, however steps are redefined.
    """
    counts_events = account.spent_nanos == account.allowance_nanos
    return account.start_ms + account.sequence if counts_events else None


class CountingWindow(OpenWindow):
    """`sequence` is the last step that is closed."""

    def add(self, batch: Batch, rows: NDArray[np.intp]) -> None:
        steps = (batch.times_ms[rows] - self.plan.start_ms) // self._step_ms
        late = steps < self.sequence
        batch.reasons[rows[late]] = Reason.LATE
        matcher = Matcher(batch, rows)
        wanted = ~late & matcher.passing(self.plan.where)
        for group, (counters, cells) in zip(self.plan.groups, self._counters(), strict=True):
            hits = steps[wanted & matcher.passing(group.where, group.unless)]
            counters.count(cells, hits)
            hits.fill(0)

    def slot_at(self, watermark_ms: int) -> int:
        return super().slot_at(watermark_ms - self.plan.grace_ms)

    @property
    def due_ms(self) -> int:
        if self.sequence < self.plan.budget.interims:
            return self._end_of(self.sequence + 1) + self.plan.grace_ms
        return self.closes_ms

    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger, entropy: Entropy
    ) -> list[Measurement]:
        return self._release_through(self.slot_at(watermark_ms), flags, ledger, entropy)

    def close(
        self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger, entropy: Entropy
    ) -> list[Measurement]:
        last = max(math.ceil((as_of_ms - self.plan.start_ms) / self._step_ms), self.sequence + 1)
        measurements = self._release_through(last, flags, ledger, entropy, closing=True)
        self.wipe()
        return measurements

    def _charge_intrusion(self, ledger: Ledger) -> None:
        """The counters keep that count. An account begins with a step's release."""

    @property
    def _step_ms(self) -> int:
        return self.plan.publish_every_ms or self.plan.end_ms - self.plan.start_ms

    def _end_of(self, step: int) -> int:
        return min(self.plan.start_ms + step * self._step_ms, self.plan.end_ms)

    def _counters(self) -> list[tuple[Counters, Cells]]:
        pairs = [(table.layout.sketches[0], table.arrays[0]) for table in self.tables]
        return [(sketch, cells) for sketch, cells in pairs if isinstance(sketch, Counters)]

    def _release_through(
        self,
        last: int,
        flags: tuple[str, ...],
        ledger: Ledger,
        entropy: Entropy,
        *,
        closing: bool = False,
    ) -> list[Measurement]:
        """Any step spends the whole allowance, but of its own events."""
        plan, nanos, measurements = self.plan, self.plan.budget.final_nanos, []
        narrowed = [plan.narrowed(group) for group in plan.groups]
        for step in range(self.sequence + 1, last + 1):
            end_ms, final = self._end_of(step), closing and step == last
            opening = replace(self._opening_account(), spent_nanos=nanos)
            ledger.charge(plan.query, opening, end_ms - plan.start_ms, 0, final=final)
            self.sequence = step
            measurements += [
                Measurement(
                    id=entropy(16).hex(),
                    plan=own,
                    sums=(counters.release(cells, step, nanos, entropy),),
                    as_of_ms=end_ms,
                    sequence=step,
                    final=final,
                    spent_nanos=nanos,
                    intrusions=counters.intrusions,
                    flags=flags,
                )
                for own, (counters, cells) in zip(narrowed, self._counters(), strict=True)
            ]
        return measurements
