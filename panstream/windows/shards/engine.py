"""One shard's engine: it opens windows by the shared plans, and counts only its own users.

A user is in one shard of a window because of two rules. A query name has one plan for any stretch
of time, whatever each worker's config says. And a row counts only in the shard that this plan's
partitioner and number of shards give its id, wherever the record was found.
"""

import bisect
import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.calendar import stretch_from, window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.ledger import RefusedError
from panstream.core.plan import Measurement, Plan, Sharding
from panstream.core.window import ArcsHeldError
from panstream.errors import PanstreamError
from panstream.planning.budget import refusals
from panstream.windows.batch import Batch, Needs, Partitioner, Reason
from panstream.windows.engine import Engine, Place
from panstream.windows.gaps import Gap
from panstream.windows.needs import plan_needs
from panstream.windows.shards.partitions import partitions_of
from panstream.windows.shards.plans import Plans, Shared, calendar_of
from panstream.windows.window import OpenWindow, Rows


class UndecodedFieldsError(Exception):
    """Another worker's plan reads a field that this one's batches lack. A batch is half counted."""


@dataclass
class WorkerSettings:
    """What the shards of one worker have in common."""

    plans: Plans
    # The topics' partitions, as they are now.
    shards: int
    partitioner: Partitioner
    id_rules: tuple[str, ...]
    # What batches have.
    needs: Needs = field(default_factory=Needs)


class ShardEngine(Engine):
    def __init__(
        self, settings: WorkerSettings, shard: int, *arguments: Any, **options: Any
    ) -> None:
        self._settings = settings
        self.shard = shard
        # For each query, the time that the shards' plans were last seen to span.
        self._planned: dict[str, Span] = {}
        super().__init__(*arguments, **options)

    @property
    def needs(self) -> Needs:
        return super().needs | self._settings.needs | Needs(partitioner=self._settings.partitioner)

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        """A shard that leaps past a window's end still owes the others its interim sums."""
        measurements = []
        for window in self.windows:
            last = window.interim_at(watermark_ms)
            if watermark_ms >= window.plan.end_ms and window.sequence < last:
                flags = self.flags(window)
                measurements += window.release_interim(last, flags, self.ledger)
        measurements += super().release_due(watermark_ms)
        self.gaps = [gap for gap in self.gaps if not self._is_spent(gap)]
        return measurements

    def reopen_accounts(self) -> None:
        """The plan's readings after the account's last are still unspent."""
        for name, history in self.ledger.queries.items():
            entries = {entry.start_ms: entry for entry in self._settings.plans.page(name).entries}
            for account in list(history.accounts):
                entry = entries.get(account.start_ms)
                with contextlib.suppress(ArcsHeldError, refusals.SkippedError):
                    if plan := entry and self._settings.plans.read(entry):
                        self._start(plan).skip_to(account.sequence)
                        continue
                self.ledger.forfeit(name, account.end_ms)

    def _locate(self, name: str, instant_ms: int, watermark_ms: int) -> tuple[Place, Span | None]:
        windows, query = self._open[name], self.queries.get(name)
        place = bisect.bisect_right(windows, instant_ms, key=lambda window: window.plan.next_ms)
        later_ms = windows[place].plan.start_ms if place < len(windows) else NEVER_MS
        if later_ms <= instant_ms:
            return windows[place], Span(later_ms, windows[place].plan.next_ms)

        while True:
            page = self._settings.plans.page(name)
            if page.entries:
                self._planned[name] = page.span
            taken_ms = max(page.barred_until_ms, self.ledger.released_through_ms(name))
            entry = next((item for item in page.entries if item.next_ms > instant_ms), None)
            if entry and entry.start_ms <= instant_ms:
                late = entry.start_ms < taken_ms or entry.closes_ms <= watermark_ms
                plan = None if late else self._settings.plans.read(entry)
                stretch = Span(entry.start_ms, entry.next_ms)
                if plan is None:
                    return Reason.LATE, stretch
                join = functools.partial(self._join, plan, watermark_ms)
                return self._try(name, stretch, watermark_ms, join), stretch

            end_ms = min(later_ms, entry.start_ms if entry else NEVER_MS)
            span = stretch_from(query, instant_ms) if query else None
            if query is None or span is None or instant_ms < span.start_ms:
                start_ms = min(end_ms, span.start_ms if span else NEVER_MS)
                return None, None if start_ms == NEVER_MS else Span(start_ms, start_ms + 1)
            end_ms = min(end_ms, span.end_ms)
            if instant_ms < taken_ms:
                return Reason.LATE, Span(span.start_ms, min(end_ms, taken_ms))
            before = [item.next_ms for item in page.entries if item.next_ms <= instant_ms]
            stretch = Span(max(span.start_ms, taken_ms, *before), end_ms)
            if window_end_ms(query, stretch) + query.grace_ms <= watermark_ms:
                return Reason.LATE, stretch
            written = self._try(
                name, stretch, watermark_ms, functools.partial(self._write, query, stretch)
            )
            if written is not True:
                return written, stretch

    def _read_span(self, name: str, passed_ms: int) -> Span:
        """A silence can lie between one shard's records and another's."""
        own = super()._read_span(name, passed_ms)
        shared = self._planned.get(name, own)
        return Span(min(own.start_ms, shared.start_ms), max(own.end_ms, shared.end_ms))

    def _write(self, query: QueryConfig, stretch: Span) -> Literal[True]:
        settings = self._settings
        sharding = Sharding(
            shards=settings.shards,
            partitioner=settings.partitioner,
            id_rules=settings.id_rules,
            calendar=calendar_of(query),
        )

        def make(shared: Shared) -> Plan:
            together = (shared.ledger, shared.holds, settings.shards)
            plan = self.opener.plan(query, stretch, shared.sizes, shared=together)
            return replace(plan, sharding=sharding)

        try:
            settings.plans.write(query.name, stretch, make)
        except RefusedError as error:
            raise refusals.spent(error.spending, error.charge) from None
        return True

    def _join(self, plan: Plan, watermark_ms: int) -> OpenWindow:
        sharding = self._obeyed(plan)
        if self.shard >= sharding.shards:
            # This partition was added after the plan was written, so no row of it is at home.
            window = OpenWindow(plan, self._entropy)
            window.own_rows = self._own_rows
            return window
        if plan_needs(plan) | self._settings.needs != self._settings.needs:
            raise UndecodedFieldsError
        query, window = self.queries.get(plan.query), self._start(plan)
        window.skip_to(window.interim_at(watermark_ms))
        calendars = {query and calendar_of(query)} | {
            sharding_of(other.plan).calendar
            for other in self._open[plan.query]
            if plan.start_ms < other.plan.start_ms < plan.end_ms
        }
        if calendars != {sharding.calendar}:
            # Under another definition, this shard may have let pass events that the plan wants.
            self._note_partial(plan)
        return window

    def _start(self, plan: Plan) -> OpenWindow:
        """The window was charged for when its plan was written, so the ledger takes that over."""
        known = self.ledger.spending.windows
        self.ledger.spending = self._settings.plans.spending()
        self.ledger.spending.windows = max(self.ledger.spending.windows, known)
        window = self.opener.start(plan, self._settings.plans.elsewhere(sharding_of(plan).shards))
        self._insert(window)
        return window

    def _insert(self, window: OpenWindow) -> None:
        """Every window gets in through here, a restored one too."""
        plan = window.plan
        if self._obeyed(plan).shards != self._settings.shards:
            # Producers now send some of its users to partitions that cannot count them.
            self._note_partial(plan)
        window.own_rows = self._own_rows
        super()._insert(window)

    def _obeyed(self, plan: Plan) -> Sharding:
        sharding, settings = sharding_of(plan), self._settings
        if (sharding.partitioner, sharding.id_rules) != (settings.partitioner, settings.id_rules):
            raise PanstreamError(
                f"the open windows began with kafka.partitioner {sharding.partitioner} and ids "
                f"from {list(sharding.id_rules)}; a change would put users in a second shard. "
                "Put them back, and close the windows with `run --finalize` first"
            )
        return sharding

    def _own_rows(self, plan: Plan, batch: Batch, rows: Rows) -> Rows:
        """Decided before any filter, since the misplaced are counted in public."""
        assert batch.key_hashes is not None
        sharding, hashes = sharding_of(plan), batch.key_hashes[rows]
        homes = partitions_of(hashes, sharding.partitioner, sharding.shards)
        misplaced: NDArray[np.bool_] = homes != self.shard
        hashes.fill(0)
        homes.fill(0)
        if not misplaced.any():
            return rows
        batch.reasons[rows[misplaced]] = Reason.MISPLACED
        self._note_partial(plan)
        return rows[~misplaced]

    def _is_uncovered(self, window: OpenWindow) -> bool:
        """One shard's first event may come late. The merger goes by the first of them all."""
        return False

    def _note_partial(self, plan: Plan) -> None:
        self.note_gap(Gap("partial", plan.start_ms + 1, plan.query, plan.start_ms))

    def _is_spent(self, gap: Gap) -> bool:
        """Whether it is about one window alone, which has closed."""
        closed_ms = self.ledger.released_through_ms(gap.query) if gap.query else DAWN_MS
        return gap.until_ms == gap.from_ms + 1 and gap.from_ms < closed_ms


def sharding_of(plan: Plan) -> Sharding:
    if plan.sharding is None:
        raise PanstreamError("a shard's folder holds a window that began under `scale: single`")
    return plan.sharding
