"""Opens a shard's windows by the plans that all shards share, for its own users alone.

A user is in one shard of a window because of two rules. A query name has one plan for any stretch
of time, whatever each worker's config says. And a row counts only in the shard that this plan's
partitioner and number of shards give its id, wherever the record was found.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.clock import MIN_MS
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.keeper.window import Need, OutOfOrderError
from panstream.core.ledger import Account, Ledger, RefusedError
from panstream.core.plan import Measurement, Plan, Sharding
from panstream.errors import PanstreamError
from panstream.planning.budget import refusals
from panstream.planning.budget.arcs import HeldArcs
from panstream.sharding.windows.plans import Plans, calendar_of
from panstream.windows.batch import Batch, KeyHashes, Mask, Needs, Partitioner, Reason, Rows
from panstream.windows.completeness.coverage import Coverage, Gap, Shortfall
from panstream.windows.engine import Engine, Pending
from panstream.windows.lists.choosing import Surveyed
from panstream.windows.lists.surveyor import Amendment
from panstream.windows.needs import plan_needs
from panstream.windows.opening import Opener
from panstream.windows.routing import Overlap, Router
from panstream.windows.sizing import Sizes
from panstream.windows.states import WindowState
from panstream.windows.timeline import Timeline, WindowAt
from panstream.windows.window import OpenWindow, window_class


class UndecodedFieldsError(Exception):
    """Another worker's plan reads a field that this one's batches lack. A batch is half counted."""


class LatePlanError(Exception):
    """Another worker's masked plan came while a batch was counted, which is now half counted."""


@dataclass
class WorkerSettings:
    plans: Plans
    # The topics' partitions, as they are now.
    shards: int
    partitioner: Partitioner
    id_rules: tuple[str, ...]
    # What batches have.
    needs: Needs = field(default_factory=Needs)


class ShardOpener(Opener):
    def __init__(
        self, settings: WorkerSettings, shard: int, coverage: Coverage, *arguments: Any
    ) -> None:
        super().__init__(*arguments)
        self.settings, self._shard, self._coverage = settings, shard, coverage
        self.surveyor.records = self

    def surveyed(self, query: str) -> Surveyed | None:
        return self.settings.plans.page(query).surveyed

    def amend(self, query: str, amendment: Amendment) -> None:
        """All the shards share one survey. This one's next receipt has its charge."""
        self.settings.plans.amend(query, amendment)
        self._take_spending()

    @property
    def _shards(self) -> int:
        return self.settings.shards

    def open(self, query: QueryConfig, stretch: Span) -> None:
        """Only writes a plan for all the shards, which each of them then joins."""
        self.require_survey(query, stretch)
        settings, shards = self.settings, self.settings.shards
        sharding = Sharding(
            shards=shards,
            partitioner=settings.partitioner,
            id_rules=settings.id_rules,
            calendar=calendar_of(query),
        )

        def make(ledger: Ledger, holds: tuple[HeldArcs, ...], sizes: Mapping[str, Sizes]) -> Plan:
            plan = self.plan(query, stretch, sizes, shared=(ledger, holds, shards))
            return replace(plan, sharding=sharding)

        try:
            settings.plans.write(query.name, stretch, make)
        except RefusedError as error:
            raise refusals.spent(error.spending, error.charge) from None

    def join(self, plan: Plan) -> OpenWindow:
        sharding = self._obeyed(plan)
        if self._shard >= sharding.shards:
            # This partition was added after the plan was written, so no row of it is at home.
            window = window_class(plan)(plan, self._entropy)
            window.own_rows = self._own_rows
            return window
        if plan_needs(plan) | self.settings.needs != self.settings.needs:
            raise UndecodedFieldsError
        query, window = self._queries.get(plan.query), self.start_shared(plan)
        calendars = {query and calendar_of(query)} | {
            sharding_of(other).calendar
            for other in self._open.values()
            if other.query == plan.query and plan.start_ms < other.start_ms < plan.end_ms
        }
        if calendars != {sharding.calendar}:
            # Under another definition, this shard may have let pass events that the plan wants.
            self._note_partial(plan)
        return window

    def start_shared(self, plan: Plan) -> OpenWindow:
        """Starts a window that was charged for when its plan was written, and takes that charge."""
        self._take_spending()
        return self.start(plan, self.settings.plans.elsewhere(sharding_of(plan).shards))

    def _take_spending(self) -> None:
        known = self.ledger.spending.windows
        self.ledger.spending = self.settings.plans.spending()
        self.ledger.spending.windows = max(self.ledger.spending.windows, known)

    def note_open(self, window: OpenWindow) -> None:
        if self._obeyed(window.plan).shards != self.settings.shards:
            # Producers now send some of its users to partitions that cannot count them.
            self._note_partial(window.plan)
        window.own_rows = self._own_rows
        super().note_open(window)

    def _obeyed(self, plan: Plan) -> Sharding:
        sharding, settings = sharding_of(plan), self.settings
        if (sharding.partitioner, sharding.id_rules) != (settings.partitioner, settings.id_rules):
            raise PanstreamError(
                f"the open windows began with kafka.partitioner {sharding.partitioner} and ids "
                f"from {list(sharding.id_rules)}; a change would put users in a second shard. "
                "Put them back, and close the windows with `run --finalize` first"
            )
        return sharding

    def _own_rows(self, plan: Plan, batch: Batch, rows: Rows) -> Rows:
        """The rows of this shard's users, before any filter, since the others count in public."""
        assert batch.key_hashes is not None
        sharding, hashes = sharding_of(plan), batch.key_hashes[rows]
        homes = partitions_of(hashes, sharding.partitioner, sharding.shards)
        misplaced: Mask = homes != self._shard
        hashes.fill(0)
        homes.fill(0)
        if not misplaced.any():
            return rows
        batch.reasons[rows[misplaced]] = Reason.MISPLACED
        self._note_partial(plan)
        return rows[~misplaced]

    def _note_partial(self, plan: Plan) -> None:
        self._coverage.note_partial(plan.query, plan.start_ms)


def sharding_of(plan: Plan) -> Sharding:
    if plan.sharding is None:
        raise PanstreamError("a shard's folder holds a window that began under `scale: single`")
    return plan.sharding


class _ShardTimeline(Timeline):
    """Finds a window among the shared plans, and writes a plan where there is none yet."""

    _opener: ShardOpener
    _barred_until_ms = MIN_MS
    # The time that the plans of all the shards were last seen to span.
    _planned: Span | None = None

    def _find_unopened(self, instant_ms: int, room: Span, watermark_ms: int) -> WindowAt | None:
        opener = self._opener
        page = opener.settings.plans.page(self.name)
        self._barred_until_ms = page.barred_until_ms
        if page.entries:
            self._planned = page.span
        entry = next((item for item in page.entries if item.next_ms > instant_ms), None)
        if entry and entry.start_ms <= instant_ms:
            stretch = Span(entry.start_ms, entry.next_ms)
            is_taken = entry.start_ms < self._taken_through_ms(stretch)
            is_late = is_taken or entry.closes_ms <= watermark_ms
            if (plan := None if is_late else opener.settings.plans.read(entry)) is None:
                return WindowAt(WindowState.CLOSED, stretch)
            return self._open(stretch, entry.closes_ms, watermark_ms, lambda: opener.join(plan))
        ends_ms = [room.start_ms, *(e.next_ms for e in page.entries if e.next_ms <= instant_ms)]
        free = Span(max(ends_ms), min(room.end_ms, entry.start_ms) if entry else room.end_ms)
        found = super()._find_unopened(instant_ms, free, watermark_ms)
        if found and found.state is WindowState.OPEN:
            # This shard or another has just written a plan.
            return self._find_unopened(instant_ms, room, watermark_ms)
        return found

    def _taken_through_ms(self, stretch: Span) -> int:
        return max(self._barred_until_ms, super()._taken_through_ms(stretch))

    def _read_span(self, passed_ms: int) -> Span:
        """Adds the time of all the plans, since a silence can lie between two shards' records."""
        own = super()._read_span(passed_ms)
        planned = self._planned or own
        return Span(min(own.start_ms, planned.start_ms), max(own.end_ms, planned.end_ms))


class ShardEngine(Engine):
    """One shard's engine. It leaves to the merger what can be judged only of all the shards."""

    opener: ShardOpener
    _timeline_class = _ShardTimeline

    def __init__(
        self, settings: WorkerSettings, shard: int, *arguments: Any, **options: Any
    ) -> None:
        self._settings, self._shard = settings, shard
        # What the window of each measurement lacked, by its id, until the merger is told.
        self.shortfalls: dict[str, Shortfall] = {}
        super().__init__(*arguments, **options)

    @property
    def needs(self) -> Needs:
        return super().needs | self._settings.needs | Needs(partitioner=self._settings.partitioner)

    def add(
        self, batch: Batch, watermark_ms: int = MIN_MS, overlaps: Mapping[str, Overlap] = {}
    ) -> Router:
        try:
            return super().add(batch, watermark_ms, overlaps)
        except OutOfOrderError:
            # A window that was joined just now cannot count until the keeper has registered it.
            if Need.CHECKPOINT in self.keeper_needs and not self.pending:
                raise LatePlanError from None
            raise

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        """Also measures the interim sums that it owes, if it has leapt past a window's end."""
        owed = {
            window: last
            for window in self.windows
            if watermark_ms >= window.plan.end_ms
            and window.sequence < (last := window.interim_at(watermark_ms))
        }
        masked = {window: owed.get(window, 0) for window in self.masked_windows}
        if not self._ask(masked, Pending(watermark_ms)):
            return []
        measurements = []
        for window, last in owed.items():
            interims = window.release_interim(last, self._flags(window), self.ledger)
            measurements += self._with_shortfall(interims)
        measurements += super().release_due(watermark_ms)
        self.coverage.gaps = [gap for gap in self.coverage.gaps if not self._is_spent(gap)]
        return measurements

    def reopen_accounts(self, loss: str) -> None:
        """A shard that lost its state registers its masked windows anew, so those pay again."""
        for name, through_ms in self._settings.plans.charge_again(self._shard, loss).items():
            self.ledger.forfeit(name, through_ms)
        super().reopen_accounts(loss)

    def _make_opener(self, *arguments: Any) -> ShardOpener:
        return ShardOpener(self._settings, self._shard, self.coverage, *arguments)

    def _reopen(self, name: str, account: Account) -> OpenWindow | None:
        """Starts the window by its shared plan, whose later readings are still unspent."""
        plans = self._settings.plans
        entry = next((e for e in plans.page(name).entries if e.start_ms == account.start_ms), None)
        plan = plans.read(entry) if entry else None
        return self.opener.start_shared(plan) if plan else None

    def _with_shortfall(self, measurements: list[Measurement]) -> list[Measurement]:
        """Keeps what a window lacks for the merger, since one shard's records may begin late."""
        if measurements:
            shortfall = self._shortfall(measurements[-1]).rough()
            self.shortfalls |= {item.id: shortfall for item in measurements}
        return measurements

    def _is_spent(self, gap: Gap) -> bool:
        """Whether it is about one window alone, which has closed."""
        closed_ms = self.ledger.released_through_ms(gap.query) if gap.query else MIN_MS
        return gap.until_ms == gap.from_ms + 1 and gap.from_ms < closed_ms


def partitions_of(hashes: KeyHashes, partitioner: str, count: int) -> NDArray[np.uint32]:
    """The partition that a producer gives each key. The caller wipes the result.

    Clients differ in what they do with the sign bit. Open windows rely on it, so it cannot change.
    """
    if partitioner == "murmur2":
        homes = hashes & np.uint32(0x7FFFFFFF)
    elif partitioner == "fnv1a":
        homes = np.abs(hashes.view(np.int32)).view(np.uint32)
    else:
        homes = hashes.copy()
    homes %= np.uint32(count)
    return homes
