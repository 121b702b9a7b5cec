"""Gives a window's cells the rows that pass its filters, and says when its releases fall due."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from panstream.clock import DAWN_MS
from panstream.core.budget import circle
from panstream.core.ledger import Ledger
from panstream.core.plan import Measurement, Plan
from panstream.core.window import Window
from panstream.planning.layouts import AMOUNT_UNITS
from panstream.windows.batch import Batch
from panstream.windows.filters import Matcher

Rows = NDArray[np.intp]


class OpenWindow(Window):
    """A window of users. A release's number is that of its point on the `publish_every` grid."""

    # The latest end among the query's earlier windows, which the ledger must see close first.
    waits_until_ms: int = DAWN_MS
    # Set where no record fell in it, and it was opened only to be released.
    empty = False
    # Set in a shard, to keep the rows of its own users.
    own_rows: Callable[[Plan, Batch, Rows], Rows] | None = None
    # Set where events come in any order, as from files. Those that clear cells wait here.
    deferred: list[Callable[[], None]] | None = None

    def add(self, batch: Batch, rows: Rows) -> None:
        """Rows that the filters drop are blanks: nothing counts or remembers them."""
        plan = self.plan
        if self.own_rows:
            rows = self.own_rows(plan, batch, rows)
        if plan.terms and plan.budget.gaussian:
            # The core would drop the others anyway. This spares them the filters.
            assert batch.coarse_hashes is not None
            hashes = batch.coarse_hashes.take(rows)
            points = circle.points(hashes, plan.terms.salt)
            rows = rows.compress(circle.inside(self._arcs, points))
            hashes.fill(0)
            points.fill(0)
        if plan.questions.ids_below:
            assert batch.numbers is not None
            rows = rows.compress((batch.numbers < plan.questions.ids_below).take(rows))
        if plan.where and rows.size:
            rows = rows.compress(Matcher(batch, rows).passing(plan.where))
        if plan.questions.clears:
            later = batch.times_ms.take(rows) >= plan.next_ms
            self._add_to_groups(batch, rows[~later], clearing=False)
            self._add_to_groups(batch, rows[later], clearing=True)
        else:
            self._add_to_groups(batch, rows, clearing=False)

    def _add_to_groups(self, batch: Batch, rows: Rows, *, clearing: bool) -> None:
        if not rows.size:
            return
        matcher = Matcher(batch, rows)
        units = self._units(matcher)
        for index, group in enumerate(self.plan.groups):
            column = batch.numbers if group.layout.dense else batch.hashes
            assert column is not None
            members, own_units = rows, units
            if group.where or group.unless:
                passing = matcher.passing(group.where, group.unless)
                members, own_units = rows[passing], None if units is None else units[passing]
            if not members.size:
                continue
            users = column.take(members)
            coarse = None if batch.coarse_hashes is None else batch.coarse_hashes.take(members)
            add = partial(self.add_users, index, users, coarse, own_units, clearing=clearing)
            if clearing and self.deferred is not None:
                self.deferred.append(add)
                continue
            add()
            for trace in (users, coarse, None if own_units is units else own_units):
                if trace is not None:
                    trace.fill(0)
        if units is not None:
            units.fill(0)

    def _units(self, matcher: Matcher) -> Rows | None:
        """Each amount in parts of the cap, rounded at random. What is not above 0 counts as 0."""
        path, cap = self.plan.questions.amount_path, self.plan.questions.cap
        if not (path and cap):
            return None
        amounts = matcher.numbers(path)
        np.nan_to_num(amounts, copy=False)
        np.clip(amounts, 0, cap, out=amounts)
        amounts *= AMOUNT_UNITS / cap
        amounts += np.frombuffer(self._entropy(4 * amounts.size), "<u4") / 2**32
        units = amounts.astype(np.intp)
        amounts.fill(0)
        return units

    @cached_property
    def _arcs(self) -> circle.Arcs:
        return self.plan.arcs

    @property
    def closes_ms(self) -> int:
        return max(self.plan.end_ms + self.plan.grace_ms, self.waits_until_ms)

    def interim_at(self, watermark_ms: int) -> int:
        """The number of the last interim release that this watermark has reached, or 0."""
        plan = self.plan
        on_grid = last = plan.budget.interims
        if plan.questions.provisional_ms is not None:
            if watermark_ms >= plan.interim_ms(last):
                return last
            on_grid -= 1
        if not plan.publish_every_ms:
            return 0
        return min(max((watermark_ms - plan.start_ms) // plan.publish_every_ms, 0), on_grid)

    @property
    def due_ms(self) -> int:
        """The watermark at which the next release is due."""
        if self.sequence < self.plan.budget.interims:
            return self.plan.interim_ms(self.sequence + 1)
        return self.closes_ms

    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        """Of several interim releases that fall due at once, only the last is made and paid for."""
        number = self.interim_at(watermark_ms)
        if watermark_ms >= self.plan.end_ms > self.plan.interim_ms(number):
            self.skip_to(number)  # one of the whole window is about to follow
            return []
        return self.release_interim(number, flags, ledger)

    def release_interim(
        self, number: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        as_of_ms = min(self.plan.interim_ms(number), self.plan.end_ms)
        return self.measure(ledger, number, as_of_ms, flags, final=False)

    def apply_deferred(self) -> None:
        """Call it when all the events that could come before them have been added."""
        while self.deferred:
            self.deferred.pop()()

    def close(self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger) -> list[Measurement]:
        """Take the final measurements, and destroy the cells."""
        self.apply_deferred()
        number = max(self.plan.budget.interims, self.sequence) + 1
        return self.measure(ledger, number, as_of_ms, flags, final=True)
