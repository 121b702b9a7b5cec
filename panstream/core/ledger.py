"""The public record of what has been released, which no restart may forget."""

import bisect
import copy

import msgspec

from panstream.core.budget.compaction import compacted
from panstream.core.budget.spending import Charge, Spending
from panstream.core.budget.terms import Terms
from panstream.core.epsilon import to_nanos
from panstream.core.names import MIN_MS, NEVER_MS
from panstream.core.plan import Plan
from panstream.core.prices import Epsilon

_MOST_UNUSED = 4
_WINDOWS_BETWEEN_COMPACTIONS = 32


class OverspendError(RuntimeError):
    """A release would break the guarantee. Only a bug gets this far."""


class RefusedError(Exception):
    """The budget has no room for a window."""

    def __init__(self, spending: Spending, charge: Charge) -> None:
        self.spending, self.charge = spending, charge


class Account(msgspec.Struct):
    """A window that has had interim releases or intrusions, and awaits its final release.

    For a rolling window `end_ms` is the next one's start, so a query's accounts never overlap.
    """

    start_ms: int
    end_ms: int
    state_nanos: int
    allowance_nanos: int
    spent_nanos: int = 0
    sequence: int = 0
    intrusions: int = 0
    # Whether the allowance is a rho, and not an epsilon.
    in_rho: bool = msgspec.field(default=False, name="gaussian")

    @property
    def counted_through_ms(self) -> int | None:
        """The end of the last step that `charge_step` recorded. None for a window of users."""
        return self.start_ms + self.sequence if self.spent_nanos == self.allowance_nanos else None


class History(msgspec.Struct):
    """What one query has released. Before `released_through_ms`, only `unused` time is left."""

    released_through_ms: int = MIN_MS
    accounts: list[Account] = []
    # Stretches that are known to have had no release, for a backfill.
    unused: list[tuple[int, int]] = []

    def is_unused(self, start_ms: int, end_ms: int) -> bool:
        spans = [*self.unused, (self.released_through_ms, NEVER_MS)]
        return any(first <= start_ms and end_ms <= until for first, until in spans)

    def use(self, start_ms: int, end_ms: int) -> None:
        """Record a window as released. Only the earliest few unused stretches are remembered."""
        spans = [*self.unused, (self.released_through_ms, start_ms)]
        parts = [part for a, b in spans for part in ((a, min(b, start_ms)), (max(a, end_ms), b))]
        self.unused = sorted((a, b) for a, b in parts if a < b)[:_MOST_UNUSED]
        self.released_through_ms = max(self.released_through_ms, end_ms)


class Ledger(msgspec.Struct):
    queries: dict[str, History] = {}
    spending: Spending = msgspec.field(default_factory=Spending)
    # For each announced intrusion: the end of the last open window, and the state that it showed.
    intrusions: list[tuple[int, int]] = []
    # What was spent up to this time went unrecorded.
    unknown_until_ms: int = MIN_MS
    # Whether it may have been spent on a circle whose salt is gone.
    salt_lost: bool = False

    def reserve(self, plan: Plan) -> None:
        """Charge the budget for all the readings that a window may have. Twice is as once.

        The window's account, which no restart forgets, keeps its readings within that. Masked
        tables pay each time, since the keeper answers each registration by itself.
        """
        spending, allowance = self.spending, plan.allowance
        self._require_salt(plan.query, plan.terms)
        accounts = self.queries.get(plan.query, History()).accounts
        # An account that another plan opened may allow more than this plan asks for.
        allowed = [item.allowance_nanos for item in accounts if item.start_ms == plan.start_ms]
        nanos, most_nanos = allowance.released_nanos, max([allowance.released_nanos, *allowed])
        if isinstance(allowance.final, Epsilon):
            nanos = to_nanos(plan.epsilon) * plan.memberships
            most_nanos = max(nanos, (allowance.state_nanos + most_nanos) * plan.memberships)
        charge = spending.charge_for(
            plan.query, plan.terms, plan.arcs, nanos, plan.start_ms, plan.end_ms
        )
        if not plan.masked and spending.has(msgspec.structs.replace(charge, nanos=most_nanos)):
            return
        self._spend(charge, plan.terms)

    def reserve_survey(self, query: str, terms: Terms, nanos: int, span: tuple[int, int]) -> None:
        """Charge for one survey. A repeat pays again."""
        self._require_salt(query, terms)
        self._spend(self.spending.survey_charge(query, terms, nanos, span), terms)

    def _require_salt(self, query: str, terms: Terms | None) -> None:
        if terms and self.spending.salt not in (None, terms.salt):
            raise OverspendError(f"query {query!r} would move the ids on the circle")

    def _spend(self, charge: Charge, terms: Terms | None) -> None:
        spending = self.spending
        if not spending.allows(charge):
            raise RefusedError(spending, charge)
        spending.add(charge)
        if terms and not spending.windows % _WINDOWS_BETWEEN_COMPACTIONS:
            spending.charges = compacted(spending.charges, terms.limit.period_ms)

    def released_through_ms(self, query: str) -> int:
        return self.queries[query].released_through_ms if query in self.queries else MIN_MS

    def charge(
        self, query: str, opening: Account, sequence: int, cost_nanos: int, *, final: bool
    ) -> Account:
        """Record one release before its noise is drawn, and return the window's account.

        `opening` is that account as it stands before anything has been charged to it.
        """
        account = self._account(query, opening)
        if sequence <= account.sequence:
            raise OverspendError(f"query {query!r} has already made release {sequence}")
        left_nanos = account.allowance_nanos - account.spent_nanos
        if account.in_rho != opening.in_rho or not 0 <= cost_nanos <= left_nanos:
            raise OverspendError(f"query {query!r} has no budget left for this window")
        account.spent_nanos += cost_nanos
        account.sequence = sequence
        if final:
            self.queries[query].accounts.remove(account)
            self.queries[query].use(account.start_ms, account.end_ms)
        return account

    def charge_step(self, query: str, opening: Account, end_ms: int, *, final: bool) -> None:
        """Record the release of a step of events. Each spends the allowance, of its own events.

        Its number is its end, in milliseconds into the window. So the ledger alone says what time
        has been released, however the steps are redefined.
        """
        spent = msgspec.structs.replace(opening, spent_nanos=opening.allowance_nanos)
        self.charge(query, spent, end_ms - opening.start_ms, 0, final=final)

    def charge_intrusion(self, query: str, opening: Account) -> None:
        self._account(query, opening).intrusions += 1

    def forfeit(self, query: str, through_ms: int) -> None:
        """Count all before this time as released, where what was spent on it is not known."""
        history = self.queries.setdefault(query, History())
        history.released_through_ms = max(history.released_through_ms, through_ms)
        history.accounts = [item for item in history.accounts if item.start_ms >= through_ms]

    def _account(self, query: str, opening: Account) -> Account:
        history = self.queries.setdefault(query, History())
        if not history.is_unused(opening.start_ms, opening.end_ms):
            raise OverspendError(f"query {query!r} has already released this window")
        for account in history.accounts:
            if account.start_ms == opening.start_ms:
                return account
        bisect.insort(history.accounts, opening, key=lambda account: account.start_ms)
        return opening

    def covers(self, other: "Ledger") -> bool:
        """Whether this ledger knows of all the spending that the other does."""
        merged = copy.deepcopy(self)
        merged.absorb(other)
        return merged == self

    def absorb(self, other: "Ledger") -> None:
        """Take over whatever another copy of the ledger knows to have been spent."""
        later = other.spending.windows > self.spending.windows
        self.spending = _joined(self.spending, other.spending)
        self.intrusions = max(self.intrusions, other.intrusions, key=len)
        self.unknown_until_ms = max(self.unknown_until_ms, other.unknown_until_ms)
        self.salt_lost |= other.salt_lost
        for query, theirs in other.queries.items():
            ours = self.queries.setdefault(query, History())
            if later:
                ours.unused = list(theirs.unused)
            ours.released_through_ms = max(ours.released_through_ms, theirs.released_through_ms)
            by_spending = sorted(
                theirs.accounts + ours.accounts,
                key=lambda item: (item.spent_nanos, item.sequence, item.intrusions),
            )
            most_spent = {account.start_ms: account for account in by_spending}
            ours.accounts = [
                most_spent[start]
                for start in sorted(most_spent)
                if start >= ours.released_through_ms
            ]


def _joined(ours: Spending, theirs: Spending) -> Spending:
    """Join two records of spending: take the later of two copies, or add up two circles."""
    if None in (ours.salt, theirs.salt) or ours.salt == theirs.salt:
        # A record without a salt has spent from no budget, however long it is.
        later = max(ours, theirs, key=lambda item: (item.salt is not None, item.windows))
        return ours if later is ours else copy.deepcopy(theirs)
    theirs = theirs.bounded(NEVER_MS, steps=24, salt=ours.salt)
    moved = [
        msgspec.structs.replace(item, terms=(item.terms or 0) + len(ours.terms))
        for item in theirs.charges
    ]
    return Spending(ours.terms + theirs.terms, moved + ours.charges, ours.windows + theirs.windows)
