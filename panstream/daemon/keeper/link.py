"""Consults the keeper beside the owner's loop, which stays in its group and keeps checkpointing."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Sequence

from panstream.config.keeper import KeeperConfig
from panstream.core.keeper.window import MaskedWindow, Need, add_pads
from panstream.daemon.context import Context
from panstream.daemon.keeper.client import KeeperUnavailableError
from panstream.daemon.keeper.errands import Reply, run_errands, take_replies
from panstream.daemon.keeper.protocol import machine_mark
from panstream.daemon.status import Refusal
from panstream.state import hygiene

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 5.0
_CONTACT_SECONDS = 15
# The owner's loop gets its turn this often while a request is under way.
_TURN_SECONDS = 1


class KeeperLink:
    """One owner's dealings with the keeper. `windows` gives its masked windows as they are now."""

    def __init__(self, context: Context, windows: Callable[[], Sequence[MaskedWindow]]) -> None:
        self._context, self._windows, self._status = context, windows, context.status.keeper
        self._errands: asyncio.Task[None] | None = None
        self._replies: list[Reply] = []
        self._retry_seconds = 0.0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        contacts = asyncio.create_task(self._keep_in_contact())
        try:
            yield
        finally:
            contacts.cancel()
            await asyncio.gather(contacts, return_exceptions=True)
            await self.give_up()
            self._status.reached = None
            self._note_done()

    async def consult(self) -> bool:
        """Works a little on what the windows need of the keeper. Says whether that went well."""
        context, status = self._context, self._status
        status.waiting_since = status.waiting_since or context.clock.now_seconds()
        self._errands = self._errands or asyncio.create_task(self._run(self._windows()))
        if not (await asyncio.wait([self._errands], timeout=_TURN_SECONDS))[0]:
            return False
        errands, replies, self._errands, self._replies = self._errands, self._replies, None, []
        for text in filter(None, (reply.refusal for reply in replies)):
            status.refusals += 1
            status.last_refusal = Refusal([text], context.clock.now_seconds())
        try:
            await context.thread.run(self._take, replies, self._config.pad_every_ms)
            errands.result()
        except KeeperUnavailableError as error:
            self._note_failure(str(error))
        except OSError as error:
            self._note_failure(f"cannot pad a new window: {error.strerror}")
        else:
            self._note_done()
        return not self._retry_seconds

    async def give_up(self) -> None:
        """Drops the requests under way. Making them again gets the same replies."""
        if self._errands:
            self._errands.cancel()
            await asyncio.gather(self._errands, return_exceptions=True)
        self._errands, self._replies = None, []

    @property
    def _config(self) -> KeeperConfig:
        assert self._context.config.keeper
        return self._context.config.keeper

    async def _run(self, windows: Sequence[MaskedWindow]) -> None:
        await asyncio.sleep(self._retry_seconds)
        async with self._context.connect_keeper(self._config) as keeper:
            await run_errands(keeper, windows, self._replies)

    def _take(self, replies: Sequence[Reply], pad_every_ms: int) -> None:
        take_replies(replies)
        if new := [window for window in self._windows() if window.need is Need.FIRST_PAD]:
            try:
                add_pads(new, self._context.sealer, self._context.clock.now_ms(), pad_every_ms)
            finally:
                hygiene.scrub()

    def _names(self) -> set[str]:
        """Those of the registrations that should have a key, as the sketches' thread sees them."""
        return {window.name for window in self._windows() if window.expects_key}

    def _note_failure(self, problem: str) -> None:
        self._status.failures += 1
        self._retry_seconds = (
            min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS) or _FIRST_RETRY_SECONDS
        )
        self._context.status.set_problem(problem, role="keeper")

    def _note_done(self) -> None:
        self._status.waiting_since, self._retry_seconds = None, 0
        self._context.status.set_problem(None, role="keeper")

    async def _keep_in_contact(self) -> None:
        """Keeps the open windows' keys from expiring, and finds trouble before a window waits."""
        context, status = self._context, self._status
        while context.config.keeper:
            names = await context.thread.run(self._names)
            try:
                async with context.connect_keeper(self._config) as keeper:
                    greeting = await keeper.contact(names)
            except KeeperUnavailableError as error:
                if status.error != str(error):
                    log.warning("%s", error)
                status.reached, status.error = False, str(error)
                if status.waiting_since:
                    context.status.set_problem(status.error, role="keeper")
            else:
                still_open = await context.thread.run(self._names)
                unknown = len(still_open.intersection(greeting.unknown))
                if unknown > status.unknown:
                    log.warning("the keeper has no key for %d open windows", unknown)
                status.reached, status.error, status.unknown = True, None, unknown
                status.reached_at, status.version = context.clock.now_seconds(), greeting.version
                status.same_machine = greeting.machine == machine_mark() != ""
                with contextlib.suppress(OSError):
                    context.store.note_keeper(is_here=status.same_machine)
            await asyncio.sleep(_CONTACT_SECONDS)
