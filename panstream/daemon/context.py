"""Holds what the daemon's parts share for the life of the process, and swaps its config."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from panstream.clock import Clock
from panstream.config.keeper import KeeperConfig
from panstream.config.model import DaemonConfig
from panstream.core.keeper.seals import Sealer
from panstream.daemon.keeper.client import KeeperClient, connect
from panstream.daemon.publish.history import ReleaseHistory
from panstream.daemon.publish.sinks import sink_name
from panstream.daemon.status import Status
from panstream.daemon.surveys.process import survey_afresh
from panstream.daemon.surveys.rereading import Job, Outcome
from panstream.daemon.threads import JobThread
from panstream.daemon.web.access import Access
from panstream.state.sealer import seal_afresh
from panstream.state.store import Store


@dataclass
class PendingReload:
    """A reloaded config, waiting for the owner to reach a point where it can take it."""

    config: DaemonConfig
    access: Access
    refusal: str | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Context:
    config: DaemonConfig
    access: Access
    clock: Clock
    finalize: bool
    as_json: bool
    store: Store
    history: ReleaseHistory
    status: Status
    # The one thread that touches sketches.
    thread: JobThread
    pending: PendingReload | None = None
    owned: bool = False
    connect_keeper: Callable[[KeeperConfig], AbstractAsyncContextManager[KeeperClient]] = connect
    sealer: Sealer = seal_afresh
    survey: Callable[[Job], Awaitable[Outcome]] = survey_afresh

    async def propose(self, pending: PendingReload) -> None:
        """Offers a config, one at a time, and returns once it is adopted or refused."""
        self.pending = pending
        if not self.owned:
            self.answer()
        await pending.answered.wait()

    def answer(self, refusal: str | None = None) -> None:
        """Adopts the pending config, unless there is a reason to refuse it."""
        pending, self.pending = self.pending, None
        assert pending
        if refusal is None:
            self.config, self.access = pending.config, pending.access
            self.status.name_sinks(map(sink_name, self.config.sinks))
        pending.refusal = refusal
        pending.answered.set()

    @contextlib.contextmanager
    def owning(self) -> Iterator[None]:
        """Leaves it to the owner, meanwhile, to adopt or refuse a reloaded config."""
        self.owned = True
        try:
            yield
        finally:
            self.owned = False
            if self.pending:
                self.answer()
