"""Gives a window's cells the rows that pass its filters, and says when its releases fall due."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from panstream.clock import MIN_MS
from panstream.core.budget import circle
from panstream.core.cells.sketch import Weights
from panstream.core.keeper.window import MaskedWindow
from panstream.core.ledger import Ledger
from panstream.core.names import Role, Unit
from panstream.core.plan import Measurement, Plan
from panstream.core.table import selected, wipe
from panstream.core.window import EventWindow, UserWindow, Window
from panstream.questions.catalogue import QUESTIONS
from panstream.questions.question import Weigher
from panstream.windows.batch import Batch, Rows
from panstream.windows.filters import Matcher

# The weight of an event that clears its density bit.
_CLEARING = -1


def interim_ms(plan: Plan, number: int) -> int:
    """The watermark at which this interim reading is due."""
    if plan.questions.provisional_ms is not None and number == plan.allowance.interims:
        return plan.end_ms + plan.questions.provisional_ms
    assert plan.publish_every_ms
    return plan.start_ms + number * plan.publish_every_ms


class OpenWindow(Window):
    """A window that takes batches. A release's number is its place on the `publish_every` grid."""

    # The latest end among the query's earlier windows, which the ledger must see close first.
    waits_until_ms: int = MIN_MS
    # Set where no record fell in it, and it was opened only to be released.
    empty = False
    # Set in a shard, to keep the rows of its own users.
    own_rows: Callable[[Plan, Batch, Rows], Rows] | None = None
    # Set where events come in any order, as from files. Those that clear cells wait here.
    deferred: list[Callable[[], None]] | None = None

    @property
    def closes_ms(self) -> int:
        return max(self.plan.end_ms + self.plan.grace_ms, self.waits_until_ms)

    def interim_at(self, watermark_ms: int) -> int:
        """The number of the last interim release that this watermark has reached, or 0."""
        plan = self.plan
        on_grid = last = plan.allowance.interims
        if plan.questions.provisional_ms is not None:
            if watermark_ms >= interim_ms(plan, last):
                return last
            on_grid -= 1
        if not plan.publish_every_ms:
            return 0
        return min(max((watermark_ms - plan.start_ms) // plan.publish_every_ms, 0), on_grid)

    @property
    def due_ms(self) -> int:
        if self.sequence < self.plan.allowance.interims:
            return interim_ms(self.plan, self.sequence + 1)
        return self.closes_ms

    def release_interim(
        self, number: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        as_of_ms = min(interim_ms(self.plan, number), self.plan.end_ms)
        return self.measure(ledger, number, as_of_ms, flags, final=False)

    def apply_deferred(self) -> None:
        """Apply the events that clear cells, once all that could come before them are in."""
        while self.deferred:
            self.deferred.pop()()

    @abstractmethod
    def add(self, batch: Batch, rows: Rows) -> None:
        """Count these rows. Those that the filters drop are blanks, and nothing remembers them."""

    @abstractmethod
    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        """Take the interim measurements that this watermark has brought due."""

    @abstractmethod
    def close(self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger) -> list[Measurement]:
        """Take the final measurements, and destroy the cells."""


class OpenUserWindow(OpenWindow, UserWindow):
    def add(self, batch: Batch, rows: Rows) -> None:
        plan = self.plan
        if self.own_rows:
            rows = self.own_rows(plan, batch, rows)
        if plan.terms and plan.shares_circle:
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
        self._add_passing(batch, rows)

    def _add_passing(self, batch: Batch, rows: Rows) -> None:
        """Count rows that have passed the query's own filter."""
        if self.plan.questions.clears:
            later = batch.times_ms.take(rows) >= self.plan.next_ms
            self._add_to_groups(batch, rows.compress(~later), 1)
            self._add_to_groups(batch, rows.compress(later), _CLEARING)
        else:
            self._add_to_groups(batch, rows, 1)

    def _add_to_groups(self, batch: Batch, rows: Rows, weight: int) -> None:
        """Give each group its rows, at this weight unless a question weighs them."""
        if not rows.size:
            return
        matcher = Matcher(batch, rows)
        weights = self._weights(matcher, weight)
        for index, members, own in self._members(matcher, rows, weights):
            column = batch.numbers if self.plan.groups[index].layout.dense else batch.hashes
            assert column is not None
            users = column.take(members)
            coarse = None if batch.coarse_hashes is None else batch.coarse_hashes.take(members)
            add = partial(self.add_users, index, users, coarse, own)
            if weight == _CLEARING and self.deferred is not None:
                self.deferred.append(add)
                continue
            add()
            wipe(users, coarse, None if own is weights else own)
        wipe(weights)

    def _weights(self, matcher: Matcher, unweighed: int) -> Weights:
        questions = self.plan.questions
        if questions.weight_paths and self._weigher:
            amounts = matcher.amounts(questions.weight_paths, questions.scale)
            return self._weigher(amounts, self._entropy)
        return unweighed

    def _members(
        self, matcher: Matcher, rows: Rows, weights: Weights
    ) -> Iterator[tuple[int, Rows, Weights]]:
        """Each group that has any of the rows, with those and their weights."""
        for index, group in enumerate(self.plan.groups):
            members, own = rows, weights
            if group.where or group.unless:
                passing = matcher.passing(group.where, group.unless)
                members, own = rows.compress(passing), selected(weights, passing)
            if members.size:
                yield index, members, own

    @cached_property
    def _weigher(self) -> Weigher | None:
        return next(filter(None, (question.weigher(self.plan) for question in QUESTIONS)), None)

    @cached_property
    def _arcs(self) -> circle.Arcs:
        return self.plan.arcs

    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        """Make only the last of several interim releases that fall due at once."""
        if number := self.interim_due(watermark_ms):
            return self.release_interim(number, flags, ledger)
        self.skip_to(self.interim_at(watermark_ms))
        return []

    def interim_due(self, watermark_ms: int) -> int:
        """The interim reading to make now, or 0. It is 0 if one of the whole window is next."""
        number = self.interim_at(watermark_ms)
        if number <= self.sequence or watermark_ms >= self.plan.end_ms > interim_ms(
            self.plan, number
        ):
            return 0
        return number

    @property
    def final_number(self) -> int:
        return max(self.plan.allowance.interims, self.sequence) + 1

    def close(self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger) -> list[Measurement]:
        self.apply_deferred()
        return self.measure(ledger, self.final_number, as_of_ms, flags, final=True)


class OpenMaskedWindow(OpenUserWindow, MaskedWindow):
    """A group's first table counts events. Its second adds their weights, or in a growth table
    counts the events of the later window.
    """

    def _add_passing(self, batch: Batch, rows: Rows) -> None:
        if self.plan.role is Role.GROWTH:
            later = batch.times_ms.take(rows) >= self.plan.next_ms
            self._add_to_table(batch, rows.compress(~later), 0)
            self._add_to_table(batch, rows.compress(later), 1)
        else:
            self._add_to_table(batch, rows, 0)

    def _add_to_table(self, batch: Batch, rows: Rows, table: int) -> None:
        if not rows.size:
            return
        matcher = Matcher(batch, rows)
        weights = self._weights(matcher, 1)
        for index, members, own in self._members(matcher, rows, weights):
            users = batch.hashes.take(members)
            self.add_users(index, users, table=table)
            if self._weigher:
                self.add_users(index, users, weights=own, table=1)
            wipe(users, None if own is weights else own)
        wipe(weights)


def window_class(plan: Plan) -> type[OpenWindow]:
    if plan.masked:
        return OpenMaskedWindow
    return OpenEventWindow if plan.unit is Unit.EVENT else OpenUserWindow


class OpenEventWindow(OpenWindow, EventWindow):
    """Counts events. Each step is released `grace` after it ends, and `sequence` is the last."""

    def add(self, batch: Batch, rows: Rows) -> None:
        steps = (batch.times_ms[rows] - self.plan.start_ms) // self._step_ms
        matcher = Matcher(batch, rows)
        wanted = matcher.passing(self.plan.where)
        masks = (wanted & matcher.passing(group.where, group.unless) for group in self.plan.groups)
        self.add_events(steps, masks)

    @property
    def open_ms(self) -> int:
        """The start of its first step that is still open. Earlier events are late."""
        return self._end_of(self.sequence)

    def interim_at(self, watermark_ms: int) -> int:
        return super().interim_at(watermark_ms - self.plan.grace_ms)

    @property
    def due_ms(self) -> int:
        if self.sequence < self.plan.allowance.interims:
            return self._end_of(self.sequence + 1) + self.plan.grace_ms
        return self.closes_ms

    def advance(
        self, watermark_ms: int, flags: tuple[str, ...], ledger: Ledger
    ) -> list[Measurement]:
        return self._release_through(self.interim_at(watermark_ms), flags, ledger)

    def close(self, as_of_ms: int, flags: tuple[str, ...], ledger: Ledger) -> list[Measurement]:
        last = max(math.ceil((as_of_ms - self.plan.start_ms) / self._step_ms), self.sequence + 1)
        return self._release_through(last, flags, ledger, closing=True)

    @property
    def _step_ms(self) -> int:
        return self.plan.publish_every_ms or self.plan.end_ms - self.plan.start_ms

    def _end_of(self, step: int) -> int:
        return min(self.plan.start_ms + step * self._step_ms, self.plan.end_ms)

    def _release_through(
        self, last: int, flags: tuple[str, ...], ledger: Ledger, *, closing: bool = False
    ) -> list[Measurement]:
        return [
            measurement
            for step in range(self.sequence + 1, last + 1)
            for measurement in self.measure(
                ledger, step, self._end_of(step), flags, final=closing and step == last
            )
        ]
