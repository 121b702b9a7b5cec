"""One tenure as the owner of some shards: restore, read and release, checkpoint, wipe."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from panstream.clock import now_ms
from panstream.config.model import DaemonConfig
from panstream.daemon import progress
from panstream.daemon.checkpointer import Checkpointer
from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.source import Extent, Source
from panstream.daemon.reader import Reader
from panstream.daemon.scale import Outlet, Scale
from panstream.daemon.status import Refusal
from panstream.errors import PanstreamError
from panstream.state import hygiene
from panstream.state.recovery import strictly
from panstream.state.store import Store
from panstream.windows.partitions import Partition
from panstream.windows.stream import Streams

log = logging.getLogger(__name__)

_FINAL_DELIVERY_SECONDS = 30
# In a backlog, turns come far more often than anyone looks at the status.
_REPORT_SECONDS = 0.1
# The sections of the config that the streams and the reader are built from.
_READ_WITH = ("queries", "budget", "events", "state")


@dataclass
class Tenure:
    scale: Scale
    source: Source
    # By shard. They are locked.
    stores: Mapping[int, Store]
    # How many partitions each topic had when the shards were dealt.
    counts: Mapping[str, int]
    must_leave: Callable[[], bool]
    # Why the daemon is not ready even while these shards are read.
    problem: str | None


async def own(context: Context, tenure: Tenure) -> bool:
    """Returns whether `--finalize` has closed the windows and sent their measurements on."""
    scale, source = tenure.scale, tenure.source
    committed = await source.committed()
    published, extents = await scale.published(committed), await source.extents()
    restored = await context.worker.run(
        scale.restore, context.config, tenure.stores, committed, extents, published
    )
    streams, owner = Streams(restored.streams), None
    try:
        windows = sum(len(stream.engine.windows) for stream in streams.shards.values())
        log.info("reading %d partitions, with %d windows open", len(extents), windows)
        owner = _Owner(context, tenure, scale.outlet(restored), streams, extents)
        del restored  # delivery uses its outboxes up
        return await owner.run()
    finally:
        context.status.ownership = None
        await _wipe(context, owner.streams if owner else streams)


async def _wipe(context: Context, streams: Streams) -> None:
    await context.worker.run(streams.wipe)
    await context.worker.run(hygiene.scrub)


class _Owner:
    def __init__(
        self,
        context: Context,
        tenure: Tenure,
        outlet: Outlet,
        streams: Streams,
        extents: Mapping[Partition, Extent],
    ) -> None:
        self._context = context
        self._tenure = tenure
        self._source = tenure.source
        self._outlet = outlet
        self._tally = context.status.tally
        self._finalized_at: float | None = None
        self._outgrown = False
        self._take_up(context.config, streams, extents)
        context.status.ownership = outlet.ownership

    def _take_up(
        self, config: DaemonConfig, streams: Streams, extents: Mapping[Partition, Extent]
    ) -> None:
        context, source = self._context, self._source
        reader = Reader(config, source, streams, context.worker, extents, finalize=context.finalize)
        self.streams, self._reader, self._reported_at = streams, reader, -math.inf
        self._checkpointer = Checkpointer(
            context, source, self._tenure.stores, streams, reader, self._outlet
        )
        self._report()

    async def run(self) -> bool:
        """Any other error may have left a batch half counted, so then nothing is saved."""
        follower = asyncio.create_task(progress.follow_ends(self._source))
        try:
            async with self._outlet.running():
                while not (self._tenure.must_leave() or self._outgrown or self._done):
                    await self._step()
        except KafkaUnavailableError:
            await self._checkpointer.write()
            raise
        finally:
            follower.cancel()
        try:
            await self._checkpointer.commit()
        except KafkaUnavailableError as error:
            log.info("%s; the checkpoint is complete all the same", error)
        if failure := self._checkpointer.failure:
            raise PanstreamError(f"{failure}; the next start goes on from the last good one")
        if self._done and self._outlet.unsent:
            raise PanstreamError(
                f"{self._outlet.unsent} releases did not reach every sink; "
                "they are in the checkpoint, and the next start sends them"
            )
        return self._done

    @property
    def _done(self) -> bool:
        if self._finalized_at is None:
            return False
        waited = time.monotonic() - self._finalized_at
        return not self._outlet.unsent or waited > _FINAL_DELIVERY_SECONDS

    async def _step(self) -> None:
        if proposal := self._context.proposal:
            await self._reload(proposal.config)
        if not self._source.caught_up:
            await self._keep_saved()
        elif await self._source.is_resting() and not self._checkpointer.due:
            await self._outlet.attend(reading=True)
            return
        failure = self._checkpointer.failure
        if failure or self._outlet.full or self._finalized_at is not None:
            await self._reader.stand_still()
        else:
            await self._reader.read(self._tally)
            self._source.require_answers()
            await self._release()
            if self._source.caught_up and not self._outgrown:
                # Just after reading, so that a rest leaves no checkpoint further behind.
                await self._keep_saved()
                if not self._outlet.awaits_checkpoint(self.streams):
                    self._reader.rest()
        if self._finalized_at is not None and self._outlet.estimating:
            self._finalized_at = time.monotonic()  # only the sinks' time counts against the limit
        await self._outlet.attend(reading=not failure)
        self._report()

    async def _keep_saved(self) -> None:
        if self._checkpointer.due and not self._checkpointer.renew():
            await self._commit()

    async def _commit(self) -> None:
        await self._checkpointer.commit()
        self._context.status.set_problem(self._checkpointer.failure or self._tenure.problem)

    def _report(self) -> None:
        self._context.status.mark_tally()
        for notice in self.streams.take_notices():
            log.warning("%s", notice.text)
            if notice.skipped:
                self._context.status.skipped_windows += 1
                self._context.status.last_skip = Refusal([notice.text])
        if not self._source.caught_up and time.monotonic() < self._reported_at + _REPORT_SECONDS:
            return
        self._reported_at = time.monotonic()
        progress.report(self._outlet.ownership, self._source, [*self.streams.shards.values()])
        progress.report_spent(self._outlet.ownership, self._context.config, self.streams)

    async def _reload(self, config: DaemonConfig) -> None:
        context, old = self._context, self.streams
        try:
            before = context.config
            if any(getattr(config, name) != getattr(before, name) for name in _READ_WITH):
                await self._restart(config)
        except PanstreamError as error:
            context.refuse(str(error))
            return
        if old is not self.streams:
            await _wipe(context, old)
        # Nothing waits between these, so a removed series is gone when the reload is answered.
        context.adopt()
        self._source.kafka = config.kafka
        await self._outlet.follow_config()

    async def _restart(self, config: DaemonConfig) -> None:
        """Checkpoint, and go on from that as a new process would. A failure changes nothing."""
        context, tenure = self._context, self._tenure
        await self._commit()
        if failure := self._checkpointer.failure:
            raise PanstreamError(failure)
        extents = await self._source.extents()
        try:
            restored = await context.worker.run(
                tenure.scale.restore, strictly(config), tenure.stores, {}, extents
            )
        except OSError as error:
            raise PanstreamError(f"cannot read the checkpoint: {error}") from None
        streams = Streams(restored.streams)
        try:
            self._take_up(config, streams, extents)
        except BaseException:
            await _wipe(context, streams)
            raise

    async def _release(self) -> None:
        streams, outlet = self.streams, self._outlet
        if not (streams.due or self._all_read):
            return
        # A window must not close without a partition that was added. The next tenure has it.
        self._outgrown = await self._source.count_partitions() != self._tenure.counts
        if self._outgrown:
            return
        while streams.due:
            await outlet.measure(streams)
            await self._reader.advance(self._tally)
            if outlet.full or self._checkpointer.due:
                return
        if self._all_read:
            await outlet.measure(streams, now_ms())
            self._finalized_at = time.monotonic()

    @property
    def _all_read(self) -> bool:
        return self._reader.finished == self._source.partitions
