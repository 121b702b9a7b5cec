"""What lasts as long as the process."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from panstream.config.model import DaemonConfig
from panstream.daemon.publish.history import History
from panstream.daemon.publish.sinks import sink_name
from panstream.daemon.status import Status
from panstream.daemon.web.access import Access
from panstream.daemon.worker import Worker
from panstream.state.store import Store


@dataclass
class Proposal:
    """A reloaded config, waiting for the owner to reach a point where it can take it."""

    config: DaemonConfig
    access: Access
    refusal: str | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Context:
    config: DaemonConfig
    access: Access
    finalize: bool
    as_json: bool
    store: Store
    history: History
    status: Status
    # The one thread that touches sketches.
    worker: Worker
    proposal: Proposal | None = None
    owned: bool = False

    async def propose(self, proposal: Proposal) -> None:
        """One at a time. Returns once it is adopted or refused."""
        self.proposal = proposal
        if not self.owned:
            self.adopt()
        await proposal.answered.wait()

    def adopt(self) -> None:
        assert self.proposal
        self.config, self.access = self.proposal.config, self.proposal.access
        self.status.name_sinks(map(sink_name, self.config.sinks))
        self._answer()

    def refuse(self, reason: str) -> None:
        assert self.proposal
        self.proposal.refusal = reason
        self._answer()

    @contextlib.contextmanager
    def owning(self) -> Iterator[None]:
        """Meanwhile only the owner changes the config."""
        self.owned = True
        try:
            yield
        finally:
            self.owned = False
            if self.proposal:
                self.adopt()

    def _answer(self) -> None:
        assert self.proposal
        self.proposal.answered.set()
        self.proposal = None
