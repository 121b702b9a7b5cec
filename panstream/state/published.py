"""What the sinks show to have been released. It exposes a ledger that has forgotten.

The ledger's copy in Kafka expires with the group's offsets. A folder that is lost as well would
then pass for a first start, and every window would be released a second time.
"""

from typing import NamedTuple

from panstream.clock import to_text
from panstream.core.ledger import History, Ledger


class Published(NamedTuple):
    """The latest window of one query of which a sink has a release."""

    sink: str
    query: str
    start_ms: int

    def is_in(self, ledger: Ledger) -> bool:
        history = ledger.queries.get(self.query, History())
        starts_ms = [account.start_ms for account in history.accounts]
        return self.start_ms < history.released_through_ms or self.start_ms in starts_ms

    def unknown_to(self, folder: object) -> str:
        """Says what is wrong, where the ledger in this folder lacks it."""
        return (
            f"{self.sink} already has releases of query {self.query!r}, up to the window from "
            f"{to_text(self.start_ms)}, and no ledger in {folder} knows of them, so they would be "
            "made and paid for again (if they are of other people, use another sink)"
        )
