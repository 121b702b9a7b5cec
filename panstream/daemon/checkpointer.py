"""When a checkpoint is made, and the order of all that depends on one."""

import logging
import math
import time

from panstream.daemon.context import Context
from panstream.daemon.kafka.source import Source
from panstream.daemon.kafka.trimmer import Trimmer
from panstream.daemon.publish.publisher import Publisher
from panstream.daemon.reader import Reader
from panstream.state import hygiene, snapshot
from panstream.state.receipt import Receipt
from panstream.state.snapshot import Outbox
from panstream.windows.stream import Stream

log = logging.getLogger(__name__)

# Releases share a checkpoint when they come faster than this, as they do in a backfill.
LEAST_GAP_SECONDS = 1.0


class Checkpointer:
    def __init__(
        self, context: Context, source: Source, stream: Stream, reader: Reader, publisher: Publisher
    ) -> None:
        self._context = context
        self._source = source
        self._stream = stream
        self._reader = reader
        self._publisher = publisher
        self._written_at = -math.inf
        self._trimmer = Trimmer(context, source)
        # Why the last attempt to write failed, if it did.
        self.failure: str | None = None

    @property
    def due(self) -> bool:
        age = time.monotonic() - self._written_at
        urgent = self.failure or self._publisher.awaits_checkpoint
        if age >= LEAST_GAP_SECONDS and (urgent or self._context.store.announcements()):
            return True
        return age >= self._context.config.state.checkpoint_every_ms / 1000

    async def checkpoint(self) -> None:
        """Disk, then Kafka, and only then the sinks and the trimming of the source.

        Kafka's copy of the receipt exposes a restored backup, so nothing goes out before it.
        """
        outbox = self._publisher.outbox()
        receipt = await self.write(outbox)
        if receipt is None:
            return
        offsets = {part: self._stream.progress[part].offset for part in self._source.partitions}
        await self._source.commit(offsets, receipt.to_metadata(self._stream.engine.queries))
        await self._publisher.clear(outbox)
        self._context.status.problem = None
        await self._trimmer.trim(offsets)

    async def write(self, outbox: Outbox) -> Receipt | None:
        """The disk's part alone, which needs no broker."""
        context, store = self._context, self._context.store
        self._reader.drop_held()
        if announcements := store.announcements():
            log.warning("an intrusion was announced: re-randomising the open windows")
        await context.worker.run(self._stream.engine.honour, announcements)
        state = snapshot.capture(self._stream, context.config.events.id_rules, outbox)
        try:
            receipt = await context.worker.run(store.commit, state)
        except OSError as error:
            self.failure = f"cannot write a checkpoint to {store.folder}: {error.strerror}"
            context.status.checkpoint_failures += 1
            context.status.set_problem(self.failure)
            return None
        finally:
            await context.worker.run(hygiene.scrub)
            self._written_at = time.monotonic()
        log.debug("wrote checkpoint %d", receipt.generation)
        self.failure = None
        if ownership := context.status.ownership:
            ownership.checkpointed_at = time.time()
        return receipt
