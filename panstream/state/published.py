"""What the sinks show to have been released. It exposes a ledger that has forgotten.

The ledger's copy in Kafka expires with the group's offsets. A folder that is lost as well would
then pass for a first start, and every window would be released a second time.
"""

from typing import NamedTuple

from panstream.clock import to_text
from panstream.core.ledger import History, Ledger


class Published(NamedTuple):
    """One release that a sink has. Of two of the same window, the later is the greater."""

    query: str
    start_ms: int
    final: bool
    as_of_ms: int
    sequence: int
    # Where it was found, in words.
    place: str = ""

    def is_in(self, ledger: Ledger) -> bool:
        history = ledger.queries.get(self.query, History())
        if not history.is_unused(self.start_ms, self.start_ms + 1):
            return True
        for account in history.accounts:
            if account.start_ms == self.start_ms and not self.final:
                if account.counted_through_ms is None:
                    return self.sequence <= account.sequence
                return self.as_of_ms <= account.counted_through_ms
        return False

    def unknown_to(self, folder: object) -> str:
        return (
            f"{self.place} already has releases of query {self.query!r} that no ledger in {folder} "
            f"knows of, as for the window from {to_text(self.start_ms)}, so they would be made and "
            "paid for again (if they are of other people, use another sink)"
        )
