"""The public record of what has been released, which no restart may forget."""

import bisect
import copy

import msgspec

from panstream.core.names import DAWN_MS


class OverspendError(RuntimeError):
    """A release would break the guarantee. Only a bug gets this far."""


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

    @property
    def counted_through_ms(self) -> int | None:
        """The end of the last step that `charge_step` recorded. None for a window of users."""
        counts_events = self.spent_nanos == self.allowance_nanos
        return self.start_ms + self.sequence if counts_events else None


class History(msgspec.Struct):
    """One query name. No window that starts before `released_through_ms` is ever opened again."""

    released_through_ms: int = DAWN_MS
    accounts: list[Account] = []


class Ledger(msgspec.Struct):
    queries: dict[str, History] = {}

    def released_through_ms(self, query: str) -> int:
        return self.queries[query].released_through_ms if query in self.queries else DAWN_MS

    def charge(
        self, query: str, opening: Account, sequence: int, cost_nanos: int, *, final: bool
    ) -> Account:
        """Record one release before its noise is drawn, and return the window's account.

        `opening` is that account as it stands before anything has been charged to it.
        """
        account = self._account(query, opening)
        if sequence <= account.sequence:
            raise OverspendError(f"query {query!r} has already made release {sequence}")
        if not 0 <= cost_nanos <= account.allowance_nanos - account.spent_nanos:
            raise OverspendError(f"query {query!r} has no budget left for this window")
        account.spent_nanos += cost_nanos
        account.sequence = sequence
        if final:
            self.queries[query].accounts.remove(account)
            self.queries[query].released_through_ms = account.end_ms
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
        self.absorb(Ledger({query: History(through_ms)}))

    def _account(self, query: str, opening: Account) -> Account:
        history = self.queries.setdefault(query, History())
        if opening.start_ms < history.released_through_ms:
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
        for query, theirs in other.queries.items():
            ours = self.queries.setdefault(query, History())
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
