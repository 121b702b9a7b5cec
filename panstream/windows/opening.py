"""Gets a window its plan and its cells, and keeps count of the tables that exist."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from panstream.clock import MIN_MS, NEVER_MS, to_text
from panstream.config.budget import BudgetConfig, arc_sets, promise_of
from panstream.config.calendar import oldest_open, slide_number, window_closes_ms, window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.sketches import MOST_OPEN_BYTES, MOST_OPEN_WINDOWS
from panstream.config.values import Span
from panstream.core.budget.spending import UNKNOWN
from panstream.core.ledger import Ledger, RefusedError
from panstream.core.names import Unit
from panstream.core.plan import Allowance, Plan
from panstream.core.promise import ShareTakenError, roles_charged
from panstream.core.samplers import Entropy
from panstream.core.survey import Survey
from panstream.core.verification import Tables, UnsoundPlanError
from panstream.errors import PanstreamError
from panstream.planning.budget import refusals
from panstream.planning.budget.allocator import Allocator, afforded
from panstream.planning.budget.arcs import HeldArcs
from panstream.planning.inputs import Inputs
from panstream.windows.lists.choosing import Surveyed, chosen
from panstream.windows.lists.surveyor import OwnRecords, Surveyor
from panstream.windows.sizing import Sizes, users_by_query
from panstream.windows.window import OpenMaskedWindow, OpenWindow, window_class

_STEPS_OF_A_LOST_PAST = 24


class LeftOutError(Exception):
    """A window is left out, but not skipped: it is not wanted, or has nothing to count yet."""


class OpeningNotice(NamedTuple):
    """Tells the operator why a window is skipped, or has to wait."""

    text: str
    skipped: bool


def finals_only(query: QueryConfig) -> QueryConfig:
    """The query as files can answer it. They have no order, so an interim figure means nothing."""
    unset = dict.fromkeys(["publish_every_ms", "provisional_after_ms"])
    return query if query.unit is Unit.EVENT else query.model_copy(update=unset)


class Opener:
    """Plans and starts windows, within the budget's limit on the tables that exist at once.

    A table is *limited* if it counts towards that limit. All are, but those that no event can
    reach, and those that a run over files also closes.
    """

    def __init__(
        self,
        queries: Mapping[str, QueryConfig],
        budget: BudgetConfig | None,
        ledger: Ledger,
        sizes: Mapping[str, Sizes],
        entropy: Entropy,
        in_order: bool,
        surveyed: dict[str, Surveyed],
    ) -> None:
        self.in_order, self.ledger = in_order, ledger
        self._queries, self._budget, self._sizes, self._entropy = queries, budget, sizes, entropy
        self._allocator = Allocator(queries.values(), budget, entropy)
        self.surveyor = Surveyor(OwnRecords(surveyed, ledger), self._charge_survey, entropy)
        self._open: dict[tuple[str, int], Plan] = {}
        self._holds: dict[tuple[str, int], HeldArcs] = {}
        self._bytes = 0
        # Tables that have closed, and that the last complete checkpoint still holds.
        self.unerased: list[Plan] = []
        self.notices: list[OpeningNotice] = []
        # While files are read: the watermark that they will bring, and which windows they want.
        self._files_watermark_ms = MIN_MS if in_order else NEVER_MS
        self._is_wanted: Callable[[QueryConfig, Span], bool] = lambda _query, _stretch: True
        # The windows that were open before the files and end after them, and the open ones that
        # were not checked against the limit.
        self._outlasting: list[Plan] = []
        self._exempt: set[tuple[str, int]] = set()
        self._takes_events, self._reads_files = True, not in_order

    def expect_files(
        self, watermark_ms: int, is_wanted: Callable[[QueryConfig, Span], bool]
    ) -> None:
        """Prepares for events in any order, and for windows that close up to this watermark.

        The caller must close them before the next checkpoint, since they are not limited.
        """
        self._files_watermark_ms, self._is_wanted = watermark_ms, is_wanted
        self._reads_files = True
        self._outlasting = [plan for plan in self._open.values() if plan.end_ms > watermark_ms]

    @contextlib.contextmanager
    def without_events(self) -> Iterator[None]:
        """Exempts windows that close before any event can reach them, since they show nobody."""
        self._takes_events = False
        try:
            yield
        finally:
            self._takes_events = True

    @property
    def _shards(self) -> int:
        return 1

    @property
    def limits_tables(self) -> bool:
        """Whether a window may have to wait for an earlier one to be erased."""
        return self.in_order and any(query.draws for query in self._queries.values())

    def is_early(self, query: QueryConfig, stretch: Span, watermark_ms: int) -> bool:
        """Whether an earlier window of the query may still need the same set of arcs."""
        watermark_ms = max(watermark_ms, self._files_watermark_ms)
        if not query.draws or watermark_ms in (MIN_MS, NEVER_MS):
            return False
        oldest = oldest_open(query, watermark_ms) or stretch
        first, own = (slide_number(query, item.start_ms) for item in (oldest, stretch))
        return own >= first + arc_sets(query)

    def open(self, query: QueryConfig, stretch: Span) -> OpenWindow | None:
        """Plans a window and starts it.

        Raises AwaitsSurveyError, ArcsHeldError, SkippedError or LeftOutError.
        """
        if not self._is_wanted(query, stretch):
            raise LeftOutError
        self.require_survey(query, stretch)
        if self._is_closed_by_files(query.name, stretch.start_ms, window_closes_ms(query, stretch)):
            query = finals_only(query)
        return self.start(self.plan(query, stretch, self._sizes))

    def require_survey(self, query: QueryConfig, stretch: Span) -> None:
        if query.top and self._takes_events:
            self.surveyor.require(query, stretch)

    def _charge_survey(
        self, query: QueryConfig, span: Span, start_ms: int, ledger: Ledger
    ) -> Survey | None:
        """Plans the survey of the window that starts at this time, and pays if there is room."""
        assert self._budget
        self.assume_past(ledger)
        users, sized = users_by_query(self._queries, self._sizes)
        inputs = Inputs(ledger.spending, users, sized, shards=self._shards)
        try:
            survey = self._allocator.survey(query, span, inputs, start_ms)
            survey = replace(survey, query=query.name, start_ms=span.start_ms, end_ms=span.end_ms)
            survey.charge(ledger, self._budget.limit)
        except RefusedError:
            self._tell(query, start_ms, "has no survey, since the budget has no room for one")
        except refusals.SkippedError as error:
            self.notify(error, skipped=False)
        else:
            return survey
        return None

    def _with_entries(
        self, query: QueryConfig, start_ms: int, sizes: Mapping[str, Sizes]
    ) -> QueryConfig:
        """The query with the entries of this window. Raises LeftOutError if it has no group."""
        released = sizes[query.name].entries if query.name in sizes else None
        surveyed = self.surveyor.records.surveyed(query.name)
        query = query.with_entries(chosen(query, start_ms, released, surveyed))
        if not query.groups:
            advice = "If that lasts, try `panstream check` with --sample and with --connect"
            news = f"has no list, since no survey has found a value yet. {advice}"
            self._tell(query, start_ms, news)
            raise LeftOutError
        return query

    def note_open(self, window: OpenWindow) -> None:
        plan = window.plan
        self._open[plan.query, plan.start_ms] = plan
        self._bytes += plan.size_bytes
        if self._files_watermark_ms > MIN_MS:
            window.deferred = []
        if plan.shares_circle and self._is_limited(plan):
            self._holds[plan.query, plan.start_ms] = HeldArcs.of(plan)

    def note_closed(self, plan: Plan) -> None:
        key = plan.query, plan.start_ms
        self._bytes -= self._open.pop(key).size_bytes
        self._exempt.discard(key)
        if self._holds.pop(key, None):
            self.unerased.append(plan)

    def notify(self, error: Exception, *, skipped: bool) -> None:
        self.notices.append(OpeningNotice(str(error), skipped))

    def _tell(self, query: QueryConfig, start_ms: int, news: str) -> None:
        since = f" from {to_text(start_ms)}" if start_ms > MIN_MS else ""
        self.notices.append(OpeningNotice(f"query {query.name!r}: its window{since} {news}", False))

    def require_limited(self) -> None:
        """Raises if a run over files is about to save a window that was exempt from the limit."""
        if self._exempt:
            raise UnsoundPlanError("a window that is outside the limit on tables was left open")

    def _is_closed_by_files(self, name: str, start_ms: int, closes_ms: int) -> bool:
        """Whether the files close a window. After an edit it waits for longer, earlier ones."""
        if min(closes_ms, NEVER_MS) > self._files_watermark_ms:
            return False
        return not any(plan.query == name and plan.start_ms < start_ms for plan in self._outlasting)

    def _holds_against(self, query: QueryConfig, stretch: Span) -> list[HeldArcs]:
        """The arcs that a new window must keep off. One that the files close may have any."""
        if self._is_closed_by_files(query.name, stretch.start_ms, window_closes_ms(query, stretch)):
            return []
        return [
            hold
            for hold in self._holds.values()
            if not self._is_closed_by_files(hold.query, hold.start_ms, hold.closes_ms)
        ]

    def _is_limited(self, plan: Plan) -> bool:
        is_closed = self._is_closed_by_files(plan.query, plan.start_ms, plan.end_ms + plan.grace_ms)
        return self._takes_events and not is_closed

    def plan(
        self,
        query: QueryConfig,
        stretch: Span,
        sizes: Mapping[str, Sizes],
        left: Allowance | None = None,
        shared: tuple[Ledger, Collection[HeldArcs], int] | None = None,
    ) -> Plan:
        """Plan a window, and have the core hold the plan to the config's promise.

        Sizes learnt from releases give way to the configured ones where they leave no room.
        `shared` has the ledger, the holds and the number of all the shards, if this is one.
        """
        ledger, holds, shards = shared or (self.ledger, self._holds_against(query, stretch), 1)
        self.assume_past(ledger)
        query = self.with_charged_roles(query, stretch, ledger)
        if query.top:
            query = self._with_entries(query, stretch.start_ms, sizes)
        for learnt in (sizes, {}):
            users, sized = users_by_query(self._queries, learnt)
            inputs = Inputs(ledger.spending, users, sized, holds, shards, self._bytes * shards)
            plan = self._allocator.plan(query, stretch, inputs, left)
            if (self._bytes + plan.size_bytes) * shards <= MOST_OPEN_BYTES:
                break
        plan, end_ms = afforded(plan, ledger.spending), window_end_ms(query, stretch)
        plan = replace(plan, start_ms=stretch.start_ms, next_ms=stretch.end_ms, end_ms=end_ms)
        try:
            return promise_of(query, self._budget).bind(plan, ledger.spending)
        except ShareTakenError:
            self.notify(refusals.no_share(query.name, stretch.start_ms), skipped=False)
            raise LeftOutError from None

    def start(self, plan: Plan, elsewhere: Collection[HeldArcs] | None = None) -> OpenWindow:
        """Charges for a plan and draws its cells. Raises ArcsHeldError or SkippedError.

        A shard passes the tables in which other shards may have its users. Its plan is paid for.
        """
        if self._bytes + plan.size_bytes > MOST_OPEN_BYTES or len(self._open) >= MOST_OPEN_WINDOWS:
            raise PanstreamError(
                f"query {plan.query!r}: no room beside the {len(self._open):,} open windows (the "
                f"limits are {MOST_OPEN_WINDOWS:,} windows and {MOST_OPEN_BYTES >> 30} GiB); use a "
                "longer window, a shorter grace, fewer expected_users, or a shorter stretch of "
                "events"
            )
        beside: list[Tables] = []
        if is_limited := self._is_limited(plan):
            counted = {(hold.query, hold.start_ms) for hold in elsewhere or ()}
            own = filter(self._is_limited, [*self._open.values(), *self.unerased])
            beside += [item for item in own if (item.query, item.start_ms) not in counted]
            beside += elsewhere or ()
        ledger = self.ledger if elsewhere is None else Ledger()
        try:
            window = window_class(plan).start(plan, self._entropy, ledger, beside)
        except RefusedError as error:
            raise refusals.spent(error.spending, error.charge) from None
        if isinstance(window, OpenMaskedWindow) and (self._reads_files or not self._takes_events):
            window.keep_in_memory()
        if self._takes_events and not is_limited and plan.shares_circle:
            self._exempt.add((plan.query, plan.start_ms))
        return window

    def with_charged_roles(self, query: QueryConfig, stretch: Span, ledger: Ledger) -> QueryConfig:
        """The query as one window must take it, if an edit dropped tables that still cover it."""
        if query.draws or query.unit is Unit.EVENT:
            return query
        end_ms = window_end_ms(query, stretch)
        roles = roles_charged(ledger.spending, query.name, stretch.start_ms, end_ms)
        added = [role.value for role in sorted(roles - query.roles)]
        return query.model_copy(update={"statistics": (*query.statistics, *added)})

    def assume_past(self, ledger: Ledger) -> None:
        """Takes time that went unrecorded as spent, before a budget's first window."""
        if not self._budget or ledger.unknown_until_ms == MIN_MS or ledger.spending.terms:
            return
        inputs = Inputs(ledger.spending, users_by_query(self._queries, {})[0])
        known = {name: ledger.released_through_ms(name) for name in self._queries}
        for plan in self._open.values():
            known[plan.query] = max(known.get(plan.query, MIN_MS), plan.next_ms)
        self._allocator.assume_past(inputs, ledger.unknown_until_ms, known)
        if ledger.salt_lost:
            ledger.spending = ledger.spending.bounded(NEVER_MS, _STEPS_OF_A_LOST_PAST)
        # The time before that is closed to backfills and backlogs, under any name.
        spending = ledger.spending
        terms = spending.terms[-1] if spending.terms else self._allocator.terms(inputs)[0]
        until_ms = ledger.unknown_until_ms - 2 * terms.limit.period_ms
        past = spending.charge_for(UNKNOWN, terms, (), terms.limit.epsilon_nanos, MIN_MS, until_ms)
        spending.charges.insert(0, past)
