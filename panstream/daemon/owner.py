"""One spell as the owner of the state: restore, read and publish, checkpoint, wipe."""

import asyncio
import logging
import time
from collections.abc import Callable

from panstream.clock import now_ms
from panstream.config.model import DaemonConfig
from panstream.daemon import progress
from panstream.daemon.checkpointer import Checkpointer
from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.source import Source
from panstream.daemon.positions import reconcile
from panstream.daemon.publish.latest import Latest
from panstream.daemon.publish.publisher import Publisher
from panstream.daemon.reader import Reader
from panstream.daemon.resuming import resume
from panstream.daemon.status import Ownership
from panstream.errors import PanstreamError
from panstream.state import hygiene
from panstream.state.recovery import recover
from panstream.state.snapshot import Outbox
from panstream.windows.stream import Stream

log = logging.getLogger(__name__)

_OUTAGE_MS = 10_000
_FINAL_DELIVERY_SECONDS = 30
# The sections of the config that the stream and the reader are built from.
_READ_WITH = ("queries", "events", "state")


async def own(context: Context, source: Source, must_leave: Callable[[], bool]) -> bool:
    """The caller holds the store's lock. Returns whether `--finalize` has done its work."""
    config, status = context.config, context.status
    committed, extents = await source.committed(), await source.extents()
    metadata = [entry.metadata for entry in committed.values()]
    stream, outbox, loss, _ = await context.worker.run(
        recover, config, context.store, metadata, now_ms()
    )
    owner = None
    try:
        if loss:
            log.warning("%s; starting fresh, and flagging its windows data_loss", loss)
        resume_at = {part: entry.offset for part, entry in committed.items()} if loss else {}
        reconcile(config, stream, extents, resume_at, now_ms())
        log.info(
            "reading %d partitions, with %d windows open", len(extents), len(stream.engine.windows)
        )
        reader = Reader(config, source, stream, context.worker, extents, finalize=context.finalize)
        owner = _Owner(context, source, stream, reader, outbox)
        del reader, outbox  # a reload replaces the one, and delivery uses up the other
        return await owner.run(must_leave)
    finally:
        status.ownership = None
        await _wipe(context, owner.stream if owner else stream)


async def _wipe(context: Context, stream: Stream) -> None:
    await context.worker.run(stream.wipe)
    await context.worker.run(hygiene.scrub)


class _Owner:
    def __init__(
        self, context: Context, source: Source, stream: Stream, reader: Reader, outbox: Outbox
    ) -> None:
        self._context = context
        self._status = context.status
        self._source = source
        self.stream = stream
        self._reader = reader
        self._ownership = context.status.ownership = Ownership(Latest(context.config.queries))
        self._publisher = Publisher(context, outbox, self._ownership.latest)
        self._checkpointer = Checkpointer(context, source, stream, reader, self._publisher)
        self._finalized_at: float | None = None

    async def run(self, must_leave: Callable[[], bool]) -> bool:
        """Any other error may have left a batch half counted, so then nothing is saved."""
        follower = asyncio.create_task(progress.follow_ends(self._source))
        try:
            async with self._publisher.running():
                while not must_leave() and not self._done:
                    await self._step()
        except KafkaUnavailableError:
            await self._checkpointer.write(self._publisher.outbox())
            raise
        finally:
            follower.cancel()
        try:
            await self._checkpointer.checkpoint()
        except KafkaUnavailableError as error:
            log.info("%s; the checkpoint is complete all the same", error)
        if failure := self._checkpointer.failure:
            raise PanstreamError(f"{failure}; the next start goes on from the last good one")
        if self._done and self._publisher.unsent:
            raise PanstreamError(
                f"{self._publisher.unsent} releases did not reach every sink; "
                "they are in the checkpoint, and the next start sends them"
            )
        return self._done

    @property
    def _done(self) -> bool:
        if self._finalized_at is None:
            return False
        waited = time.monotonic() - self._finalized_at
        return not self._publisher.unsent or waited > _FINAL_DELIVERY_SECONDS

    async def _step(self) -> None:
        self._publisher.raise_failure()
        if proposal := self._context.proposal:
            await self._reload(proposal.config)
        if self._checkpointer.due:
            await self._checkpointer.checkpoint()
        if self._checkpointer.failure or self._publisher.full or self._finalized_at is not None:
            await self._reader.stand_still()
        else:
            await self._reader.read(self._status.tally)
            self._source.require_answers(_OUTAGE_MS)
            await self._release()
        if self._finalized_at is not None and self._publisher.estimating:
            self._finalized_at = time.monotonic()  # only the sinks' time counts against the limit
        progress.report(self._ownership, self._source, self.stream, self._publisher)

    async def _reload(self, config: DaemonConfig) -> None:
        context, old = self._context, self.stream
        try:
            before = context.config
            if any(getattr(config, name) != getattr(before, name) for name in _READ_WITH):
                await self._restart(config)
        except PanstreamError as error:
            context.refuse(str(error))
            return
        context.adopt()
        self._source.kafka = config.kafka
        progress.report(self._ownership, self._source, self.stream, self._publisher)
        await self._publisher.follow_config()
        if old is not self.stream:
            await _wipe(context, old)

    async def _restart(self, config: DaemonConfig) -> None:
        """Checkpoint, and go on from that as a new process would. A failure changes nothing."""
        context, source = self._context, self._source
        await self._checkpointer.checkpoint()
        if failure := self._checkpointer.failure:
            raise PanstreamError(failure)
        extents = await source.extents()
        stream = (await context.worker.run(resume, config, context.store)).stream
        try:
            reconcile(config, stream, extents, {}, now_ms())
            reader = Reader(config, source, stream, context.worker, extents, finalize=False)
        except BaseException:
            await _wipe(context, stream)
            raise
        self.stream, self._reader = stream, reader
        self._checkpointer = Checkpointer(context, source, stream, reader, self._publisher)

    async def _release(self) -> None:
        stream, worker = self.stream, self._context.worker
        if not (stream.due or self._all_read) or not await self._source.is_complete():
            return
        while stream.due and not self._publisher.full:
            self._publisher.submit(await worker.run(stream.release_due))
            await self._reader.advance(self._status.tally)
        if self._all_read:
            self._publisher.submit(await worker.run(stream.finalize, now_ms()))
            self._finalized_at = time.monotonic()

    @property
    def _all_read(self) -> bool:
        return self._reader.finished == self._source.partitions
