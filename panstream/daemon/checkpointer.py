"""Decides when a checkpoint is made, and owns the order of all that depends on one."""

import logging
import math
import time
from collections.abc import Mapping

from panstream.clock import DAWN_MS, now_ms
from panstream.daemon.context import Context
from panstream.daemon.kafka.source import Source
from panstream.daemon.kafka.trimmer import Trimmer
from panstream.daemon.reader import Reader
from panstream.daemon.scale import Outlet
from panstream.state import hygiene, snapshot
from panstream.state.snapshot import Outbox
from panstream.state.store import Store
from panstream.windows.partitions import Partition
from panstream.windows.stream import Streams

log = logging.getLogger(__name__)

# Releases share a checkpoint when they come faster than this, as they do in a backlog.
_LEAST_GAP_SECONDS = 1.0
# Even a silent topic gets one checkpoint in so many, which finds a disk that has failed.
_MOST_RENEWALS = 9


class Checkpointer:
    """Each shard has a checkpoint of its own. They are written together, to share the pause."""

    def __init__(
        self,
        context: Context,
        source: Source,
        stores: Mapping[int, Store],
        streams: Streams,
        reader: Reader,
        outlet: Outlet,
    ) -> None:
        self._context = context
        self._source = source
        self._stores = stores
        self._streams = streams
        self._reader = reader
        self._outlet = outlet
        self._trimmer = Trimmer(context, source)
        self._written_at = self._looked_at = -math.inf
        # Of the last commit: its offsets, how long they can stay current, and how often they have.
        self._offsets: dict[Partition, int] = {}
        self._current_until_ms, self._renewals = DAWN_MS, 0
        # Why the last attempt to write failed, if it did.
        self.failure: str | None = None

    @property
    def due(self) -> bool:
        age = time.monotonic() - self._written_at
        if age >= self._context.config.state.checkpoint_every_ms / 1000:
            return True
        if self._streams.awaits_erasure and not self.failure:
            return True
        return age >= _LEAST_GAP_SECONDS and (
            bool(self.failure) or self._outlet.awaits_checkpoint(self._streams) or self._announced()
        )

    def renew(self) -> bool:
        """Lets the last checkpoint stand for the next, if only watermarks have moved since."""
        if (
            self._reader.has_fetched
            or self._renewals >= _MOST_RENEWALS
            or now_ms() >= self._current_until_ms
            or self._offsets != self._read_offsets()
            or self._outlet.awaits_checkpoint(self._streams)
            or self._any_announcement()
        ):
            return False
        self._reader.drop_held()
        self._renewals += 1
        self._written_at, self._outlet.ownership.checkpointed_at = time.monotonic(), time.time()
        return True

    async def commit(self) -> None:
        """Disk, then Kafka, and only then the outlet and the trimming of the source.

        Kafka's copy of the receipt exposes a restored backup, so nothing goes out before it.
        """
        written = await self.write()
        if written is None:
            return
        outboxes, receipts = written
        offsets = self._read_offsets()
        await self._source.commit(offsets, receipts)
        await self._outlet.clear(self._streams, outboxes)
        trimmed = await self._trimmer.trim(offsets)
        if trimmed and not any(box.unsent or box.measurements for box in outboxes.values()):
            self._offsets, self._current_until_ms = offsets, self._streams.no_release_before_ms

    async def write(self) -> tuple[dict[int, Outbox], dict[Partition, str]] | None:
        """The disk's part alone, which needs no broker. Returns what was saved, and receipts."""
        context = self._context
        receipts: dict[Partition, str] = {}
        self._current_until_ms, self._renewals = DAWN_MS, 0
        self._reader.drop_held()
        outboxes = {shard: self._outlet.outbox(shard) for shard in self._stores}
        try:
            for shard, outbox in outboxes.items():
                receipts |= await context.worker.run(self._save, shard, outbox)
        except OSError as error:
            self.failure = f"cannot write a checkpoint to {context.store.folder}: {error.strerror}"
            context.status.checkpoint_failures += 1
            return None
        finally:
            await context.worker.run(hygiene.scrub)
            self._written_at = time.monotonic()
        self.failure = None
        self._outlet.ownership.checkpointed_at = time.time()
        return outboxes, receipts

    def _save(self, shard: int, outbox: Outbox) -> dict[Partition, str]:
        """The receipt goes with each topic's partition of the shard's own number."""
        store, stream = self._stores[shard], self._streams.shards[shard]
        if announcements := store.announcements():
            log.warning(
                "an intrusion was announced: re-randomising the windows in %s", store.folder
            )
        stream.engine.honour(announcements)
        id_rules = self._context.config.events.id_rules
        receipt = store.commit(
            snapshot.capture(stream, id_rules, outbox, self._outlet.mark(stream))
        )
        stream.engine.opener.unerased.clear()
        log.debug("wrote checkpoint %d", receipt.generation)
        metadata = receipt.to_metadata(stream.engine.queries)
        return {part: metadata for part in stream.progress if part.partition == shard}

    def _announced(self) -> bool:
        """Listing every shard's folder after each fetch would cost more than the fetch."""
        if time.monotonic() - self._looked_at < _LEAST_GAP_SECONDS:
            return False
        if self._any_announcement():
            return True
        self._looked_at = time.monotonic()
        return False

    def _any_announcement(self) -> bool:
        return any(store.announcements() for store in self._stores.values())

    def _read_offsets(self) -> dict[Partition, int]:
        return {part: self._streams.progress[part].offset for part in self._source.partitions}
