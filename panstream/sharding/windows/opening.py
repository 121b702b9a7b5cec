"""Opens a shard's windows by the plans that all shards share, for its own users alone.

A user is in one shard of a window because of two rules. A query name has one plan for any stretch
of time, whatever each worker's config says. And a row counts only in the shard that this plan's
partitioner and number of shards give its id, wherever the record was found.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.ledger import RefusedError
from panstream.core.plan import Plan, Sharding
from panstream.errors import PanstreamError
from panstream.planning.budget import refusals
from panstream.sharding.windows.partitions import partitions_of
from panstream.sharding.windows.plans import Entry, Plans, QueryPlans, Shared, calendar_of
from panstream.windows.batch import Batch, Needs, Partitioner, Reason
from panstream.windows.completeness.coverage import Coverage
from panstream.windows.needs import plan_needs
from panstream.windows.opening import Opener
from panstream.windows.window import OpenUserWindow, OpenWindow, Rows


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


class ShardOpener(Opener):
    def __init__(
        self, settings: WorkerSettings, shard: int, coverage: Coverage, *arguments: Any
    ) -> None:
        super().__init__(*arguments, in_order=True)
        self._settings, self._shard, self._coverage = settings, shard, coverage

    def shared_plans(self, name: str) -> QueryPlans:
        page = self._settings.plans.page(name)
        if page.entries:
            self.planned[name] = page.span
        return page

    def read(self, entry: Entry) -> Plan | None:
        return self._settings.plans.read(entry)

    def open(self, query: QueryConfig, stretch: Span) -> None:
        settings = self._settings
        sharding = Sharding(
            shards=settings.shards,
            partitioner=settings.partitioner,
            id_rules=settings.id_rules,
            calendar=calendar_of(query),
        )

        def make(shared: Shared) -> Plan:
            together = (shared.ledger, shared.holds, settings.shards)
            plan = self.plan(query, stretch, shared.sizes, shared=together)
            return replace(plan, sharding=sharding)

        try:
            settings.plans.write(query.name, stretch, make)
        except RefusedError as error:
            raise refusals.spent(error.spending, error.charge) from None

    def join(self, plan: Plan) -> OpenWindow:
        sharding = self._obeyed(plan)
        if self._shard >= sharding.shards:
            # This partition was added after the plan was written, so no row of it is at home.
            window: OpenWindow = OpenUserWindow(plan, self._entropy)
            window.own_rows = self._own_rows
            return window
        if plan_needs(plan) | self._settings.needs != self._settings.needs:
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
        """The window was charged for when its plan was written, so the ledger takes that over."""
        known = self.ledger.spending.windows
        self.ledger.spending = self._settings.plans.spending()
        self.ledger.spending.windows = max(self.ledger.spending.windows, known)
        return self.start(plan, self._settings.plans.elsewhere(sharding_of(plan).shards))

    def note_open(self, window: OpenWindow) -> None:
        if self._obeyed(window.plan).shards != self._settings.shards:
            # Producers now send some of its users to partitions that cannot count them.
            self._note_partial(window.plan)
        window.own_rows = self._own_rows
        super().note_open(window)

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
        misplaced: NDArray[np.bool_] = homes != self._shard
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
