"""One spell as the owner of some shards: restore, read and report, checkpoint, wipe."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from panstream.clock import now_ms
from panstream.daemon import progress
from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.source import Extent
from panstream.daemon.publish.latest import Latest
from panstream.daemon.reader import Reader
from panstream.daemon.shards.checkpointer import ShardCheckpointer
from panstream.daemon.shards.courier import Courier
from panstream.daemon.shards.placement import REMEDY
from panstream.daemon.shards.restoring import Shard, restore
from panstream.daemon.shards.source import ShardSource
from panstream.daemon.status import Ownership
from panstream.errors import PanstreamError
from panstream.state import hygiene
from panstream.state.plan_book import PlanBook
from panstream.state.store import Store
from panstream.windows.batch import Reason
from panstream.windows.shards.streams import Streams
from panstream.windows.stream import Partition

log = logging.getLogger(__name__)

_OUTAGE_MS = 10_000
_WARNING_SECONDS = 60


@dataclass
class Spell:
    """The stores are locked. There are `count` shards in all."""

    source: ShardSource
    book: PlanBook
    courier: Courier
    stores: Mapping[int, Store]
    count: int
    must_leave: Callable[[], bool]
    # Takes why the shards are not being read, or None when they are.
    note_problem: Callable[[str | None], None]


async def own(context: Context, spell: Spell) -> bool:
    """Returns whether `--finalize` has closed the windows and reported them."""
    status, worker, source = context.status, context.worker, spell.source
    assert status.sharded
    committed, extents = await source.committed(), await source.extents()
    shards = await worker.run(
        restore, context.config, spell.book, spell.count, spell.stores, committed, extents
    )
    try:
        windows = sum(len(shard.stream.engine.windows) for shard in shards.values())
        log.info("reading %d of %d shards, with %d windows open", len(shards), spell.count, windows)
        status.sharded.held = tuple(shards)
        return await _Owner(context, spell, shards, extents).run()
    finally:
        status.ownership, status.sharded.held = None, ()
        for shard in shards.values():
            await worker.run(shard.stream.wipe)
        await worker.run(hygiene.scrub)


class _Owner:
    def __init__(
        self,
        context: Context,
        spell: Spell,
        shards: Mapping[int, Shard],
        extents: Mapping[Partition, Extent],
    ) -> None:
        self._context = context
        self._spell = spell
        self._source = source = spell.source
        self._tally = context.status.tally
        self._streams = Streams({number: shard.stream for number, shard in shards.items()})
        self._reader = Reader(
            context.config,
            source,
            self._streams,
            context.worker,
            extents,
            finalize=context.finalize,
        )
        self._checkpointer = ShardCheckpointer(
            context, source, spell.book, spell.courier, shards, self._streams, self._reader
        )
        self._ownership = context.status.ownership = Ownership(Latest(()))
        self._finalized_ms: int | None = None
        self._outgrown = False
        self._misplaced, self._warned_at = self._tally.rejected[Reason.MISPLACED], -math.inf
        self._report()

    async def run(self) -> bool:
        """Any other error may have left a batch half counted, so then nothing is saved.

        A reloaded config is taken between two spells, as a new process would take it.
        """
        context, checkpointer = self._context, self._checkpointer
        follower = asyncio.create_task(progress.follow_ends(self._source))
        try:
            while not (self._spell.must_leave() or self._outgrown or self._finalized_ms):
                if context.proposal or checkpointer.due:
                    await checkpointer.checkpoint()
                    self._spell.note_problem(checkpointer.failure)
                    if context.proposal and not checkpointer.failure:
                        return False
                    if context.proposal and checkpointer.failure:
                        context.refuse(checkpointer.failure)
                await self._step()
        except KafkaUnavailableError:
            await checkpointer.write()
            raise
        finally:
            follower.cancel()
        try:
            await checkpointer.checkpoint(self._finalized_ms)
        except KafkaUnavailableError as error:
            if self._finalized_ms:
                raise
            log.info("%s; the checkpoint is complete all the same", error)
        if failure := checkpointer.failure:
            raise PanstreamError(f"{failure}; the next start goes on from the last good one")
        return self._finalized_ms is not None

    async def _step(self) -> None:
        if self._checkpointer.failure:
            await self._reader.stand_still()
        else:
            await self._reader.read(self._tally)
            self._source.require_answers(_OUTAGE_MS)
            await self._release()
            await self._checkpointer.keep_in_touch()
        self._warn_of_misplaced()
        self._report()

    def _report(self) -> None:
        progress.report_reading(self._ownership, self._source, [*self._streams.shards.values()])

    async def _release(self) -> None:
        streams, worker, checkpointer = self._streams, self._context.worker, self._checkpointer
        if not (streams.due or self._all_read):
            return
        # The next spell flags the windows that partitions were added to.
        self._outgrown = await self._source.count_shards() != self._spell.count
        if self._outgrown:
            return
        while streams.due:
            checkpointer.submit(await worker.run(streams.parts_due))
            await self._reader.advance(self._tally)
            if checkpointer.due:
                return
        if self._all_read:
            self._finalized_ms = now_ms()
            checkpointer.submit(await worker.run(streams.final_parts, self._finalized_ms))

    @property
    def _all_read(self) -> bool:
        return self._reader.finished == self._source.partitions

    def _warn_of_misplaced(self) -> None:
        misplaced = self._tally.rejected[Reason.MISPLACED]
        if misplaced > self._misplaced and time.monotonic() - self._warned_at > _WARNING_SECONDS:
            log.warning(
                "%d events were not in the partition that kafka.partitioner %s gives their user "
                "id, so their windows will be flagged partial. Unless partitions were added after "
                "those windows began, %s",
                *(misplaced - self._misplaced, self._context.config.kafka.partitioner, REMEDY),
            )
            self._misplaced, self._warned_at = misplaced, time.monotonic()
