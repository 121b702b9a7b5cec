"""When a worker's shards are checkpointed, and the order of all that depends on it."""

import logging
import math
import time
from collections.abc import Iterable, Mapping

from panstream.daemon.checkpointer import LEAST_GAP_SECONDS
from panstream.daemon.context import Context
from panstream.daemon.kafka.trimmer import Trimmer
from panstream.daemon.reader import Reader
from panstream.daemon.shards.courier import Courier
from panstream.daemon.shards.restoring import Shard
from panstream.daemon.shards.source import ShardSource
from panstream.state import hygiene, snapshot
from panstream.state.plan_book import PlanBook
from panstream.state.snapshot import Outbox, Unsent
from panstream.windows.shards.messages import Part, to_line
from panstream.windows.shards.streams import Streams

log = logging.getLogger(__name__)

_LONGEST_SILENCE_SECONDS = 10


class ShardCheckpointer:
    """Each shard has a checkpoint of its own. They are written together, to share the pause."""

    def __init__(
        self,
        context: Context,
        source: ShardSource,
        book: PlanBook,
        courier: Courier,
        shards: Mapping[int, Shard],
        streams: Streams,
        reader: Reader,
    ) -> None:
        self._context = context
        self._source = source
        self._book = book
        self._courier = courier
        self._shards = shards
        self._streams = streams
        self._reader = reader
        self._trimmer = Trimmer(context, source)
        self._written_at = self._sent_at = self._looked_at = -math.inf
        self._standings: list[str] = []
        self._news_at_ms = streams.news_at_ms()
        # Why the last attempt to write failed, if it did.
        self.failure: str | None = None

    def submit(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self._shards[part.shard].unsent.append(to_line(part))

    @property
    def due(self) -> bool:
        age = time.monotonic() - self._written_at
        if age >= self._context.config.state.checkpoint_every_ms / 1000:
            return True
        news = (
            shard.unsent or shard.stream.watermark_ms >= self._news_at_ms[number]
            for number, shard in self._shards.items()
        )
        return age >= LEAST_GAP_SECONDS and (bool(self.failure) or any(news) or self._announced())

    async def checkpoint(self, finalized_ms: int | None = None) -> None:
        """Disk, then the receipts to Kafka, then the parts, and last the word that they are in."""
        receipts = await self.write()
        if receipts is None:
            return
        offsets = {part: self._streams.progress[part].offset for part in self._source.partitions}
        await self._source.commit_receipts(offsets, receipts)
        await self._courier.send([line for shard in self._shards.values() for line in shard.unsent])
        for shard in self._shards.values():
            shard.unsent.clear()
        self._standings = list(map(to_line, self._streams.standings(finalized_ms)))
        self._news_at_ms = self._streams.news_at_ms()
        await self._send_standings()
        await self._trimmer.trim(offsets)

    async def keep_in_touch(self) -> None:
        """Repeats the last standings, so that the merger waits for shards that are slow."""
        seconds = min(self._context.config.kafka.shard_timeout_ms / 4000, _LONGEST_SILENCE_SECONDS)
        if not self.failure and time.monotonic() - self._sent_at >= seconds:
            await self._send_standings()

    async def write(self) -> dict[int, str] | None:
        """The disk's part alone, which needs no broker. Returns the receipts."""
        context = self._context
        self._reader.drop_held()
        try:
            receipts = {
                n: await context.worker.run(self._commit, s) for n, s in self._shards.items()
            }
        except OSError as error:
            self.failure = f"cannot write a checkpoint to {context.store.folder}: {error.strerror}"
            context.status.checkpoint_failures += 1
            return None
        finally:
            await context.worker.run(hygiene.scrub)
            self._written_at = time.monotonic()
        self.failure = None
        if ownership := context.status.ownership:
            ownership.checkpointed_at = time.time()
        return receipts

    def _commit(self, shard: Shard) -> str:
        engine, store = shard.stream.engine, shard.store
        if announcements := store.announcements():
            log.warning(
                "an intrusion was announced: re-randomising the windows in %s", store.folder
            )
        engine.honour(announcements)
        outbox = Outbox(unsent=tuple(map(Unsent, shard.unsent)))
        id_rules = self._context.config.events.id_rules
        state = snapshot.capture(
            shard.stream, id_rules, outbox, self._book.mark(engine.queries.values())
        )
        return store.commit(state).to_metadata(engine.queries)

    def _announced(self) -> bool:
        """Listing every shard's folder after each fetch would cost more than the fetch."""
        if time.monotonic() - self._looked_at < LEAST_GAP_SECONDS:
            return False
        if any(shard.store.announcements() for shard in self._shards.values()):
            return True
        self._looked_at = time.monotonic()
        return False

    async def _send_standings(self) -> None:
        await self._courier.send(self._standings)
        self._sent_at = time.monotonic()
