"""A window that counts events. Each step is released once, `grace` after it ends."""

import math
from dataclasses import dataclass

from panstream.clock import DAWN_MS, UNIT_MS
from panstream.core.ledger import Ledger
from panstream.core.names import Unit
from panstream.core.plan import Measurement, Plan
from panstream.core.window import EventWindow
from panstream.windows.batch import Batch
from panstream.windows.filters import Matcher
from panstream.windows.window import OpenUserWindow, OpenWindow, Rows


def window_class(plan: Plan) -> type[OpenWindow]:
    return OpenEventWindow if plan.unit is Unit.EVENT else OpenUserWindow


@dataclass
class Repeats:
    """Which events a log that was replaced may bring again. A counter must not take them twice."""

    # The latest time of any event read. None where the checkpoint did not say.
    latest_ms: int | None = DAWN_MS
    # Events up to this time may have been read before.
    through_ms: int = DAWN_MS

    def note(self, time_ms: int) -> None:
        if self.latest_ms is not None:
            self.latest_ms = max(self.latest_ms, time_ms)

    def expect(self, now_ms: int) -> None:
        # No event is accepted from more than an hour ahead.
        self.through_ms = now_ms + UNIT_MS["h"] if self.latest_ms is None else self.latest_ms


class OpenEventWindow(OpenWindow, EventWindow):
    """A window whose `sequence` is the last step that is closed."""

    def add(self, batch: Batch, rows: Rows) -> None:
        steps = (batch.times_ms[rows] - self.plan.start_ms) // self._step_ms
        matcher = Matcher(batch, rows)
        wanted = matcher.passing(self.plan.where)
        masks = (wanted & matcher.passing(group.where, group.unless) for group in self.plan.groups)
        self.add_events(steps, masks)

    @property
    def open_ms(self) -> int:
        """Where its first step begins that is still open. Earlier events are late."""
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
