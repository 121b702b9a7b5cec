"""Gives a window's cells the rows that pass its filters, and says when its releases fall due."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from panstream.clock import DAWN_MS
from panstream.core.ledger import Ledger
from panstream.core.plan import Measurement, Plan
from panstream.core.window import Window
from panstream.windows.batch import Batch
from panstream.windows.filters import Matcher

Rows = NDArray[np.intp]


class OpenWindow(Window):
    """A window of users. A release's number is that of its point on the `publish_every` grid."""

    # The latest end among the query's earlier windows, which the ledger must see close first.
    waits_until_ms: int = DAWN_MS
    # Set in a shard, to keep the rows of its own users.
    own_rows: Callable[[Plan, Batch, Rows], Rows] | None = None

    def add(self, batch: Batch, rows: Rows) -> None:
        """Rows that the filters drop are blanks: nothing counts or remembers them."""
        if self.own_rows:
            rows = self.own_rows(self.plan, batch, rows)
        if self.plan.where:
            rows = rows.compress(Matcher(batch, rows).passing(self.plan.where))
        if not rows.size:
            return
        matcher = Matcher(batch, rows)
        for index, group in enumerate(self.plan.groups):
            column = batch.numbers if group.layout.dense else batch.hashes
            assert column is not None
            members = rows
            if group.where or group.unless:
                members = rows.compress(matcher.passing(group.where, group.unless))
            users = column.take(members)
            if users.size:
                self.add_users(index, users)
                users.fill(0)

    @property
    def closes_ms(self) -> int:
        return max(self.plan.end_ms + self.plan.grace_ms, self.waits_until_ms)

    def interim_at(self, watermark_ms: int) -> int:
        """The number of the last interim release that this watermark has reached, or 0."""
        if not self.plan.publish_every_ms:
            return 0
        number = (watermark_ms - self.plan.start_ms) // self.plan.publish_every_ms
        return min(max(number, 0), self.plan.budget.interims)

    def interim_time_ms(self, number: int) -> int:
        assert self.plan.publish_every_ms
        return self.plan.start_ms + number * self.plan.publish_every_ms

    @property
    def due_ms(self) -> int:
        """The watermark at which the next release is due."""
        if self.sequence < self.plan.budget.interims:
            return self.interim_time_ms(self.sequence + 1)
        return self.closes_ms

    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        """Of several interim releases that fall due at once, only the last is made and paid for."""
        number = self.interim_at(watermark_ms)
        if watermark_ms >= self.plan.end_ms:
            self.skip_to(number)  # the final one is about to follow
            return []
        return self.release_interim(number, flags, ledger)

    def release_interim(
        self, number: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        return self.measure(ledger, number, self.interim_time_ms(number), flags, final=False)

    def close(self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger) -> list[Measurement]:
        """Take the final measurements, and destroy the cells."""
        number = max(self.plan.budget.interims, self.sequence) + 1
        return self.measure(ledger, number, as_of_ms, flags, final=True)
