"""Sends the merger the shards' checkpointed sums, and heartbeats that say how far they are."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Mapping, Sequence

from aiokafka import AIOKafkaProducer

from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import call
from panstream.daemon.publish.latest import Latest
from panstream.daemon.scale import Restored
from panstream.daemon.status import Ownership
from panstream.sharding.daemon.placement import REMEDY
from panstream.sharding.state.plan_book import PlanBook
from panstream.sharding.windows import reports
from panstream.sharding.windows.reports import to_line, to_record
from panstream.state.snapshot import Outbox, PlansMark, Unsent
from panstream.windows.batch import Reason
from panstream.windows.stream import Stream
from panstream.windows.streams import Streams

log = logging.getLogger(__name__)

# One partition keeps all messages in order, however many the topic has.
PARTITION = 0
_AT_ONCE = 200
_LONGEST_SILENCE_SECONDS = 10
_WARNING_SECONDS = 60


class Reporter:
    full = estimating = False

    def __init__(
        self,
        context: Context,
        book: PlanBook,
        plans_id: str,
        producer: AIOKafkaProducer,
        restored: Restored,
    ) -> None:
        self._context, self._clock = context, context.clock
        self._book, self._plans_id = book, plans_id
        self._producer = producer
        self.ownership = Ownership(Latest(context.config))
        # Parts that the broker may not have yet, as the very text that every retry sends.
        self._parts = {shard: list(item.unsent) for shard, item in restored.outboxes.items()}
        self._heartbeats: list[str] = []
        self._news_at_ms = reports.news_at_ms(restored.streams)
        self._finalized_ms: int | None = None
        self._owes_heartbeat = False
        self._sent_at = self._warned_at = -math.inf
        self._misplaced = context.status.tally.rejected[Reason.MISPLACED]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        sharded = self._context.status.sharded
        assert sharded
        sharded.held = tuple(self._parts)
        try:
            yield
        finally:
            sharded.held = ()

    async def follow_config(self) -> None:
        """Does nothing, since the merger follows the config by itself."""

    async def tick(self, *, reading: bool) -> None:
        """Repeats the last heartbeats, so that the merger waits for shards that are slow."""
        seconds = min(self._context.config.kafka.shard_timeout_ms / 4000, _LONGEST_SILENCE_SECONDS)
        if reading and self._clock.monotonic() - self._sent_at >= seconds:
            await self._send(self._heartbeats)
        self._warn_of_misplaced()

    async def measure(self, streams: Streams, finalized_ms: int | None = None) -> None:
        for part in await self._context.thread.run(reports.parts, streams.shards, finalized_ms):
            self._parts[part.shard].append(Unsent(to_line(part)))
        self._finalized_ms, self._owes_heartbeat = finalized_ms, finalized_ms is not None

    def outbox(self, shard: int) -> Outbox:
        return Outbox(unsent=tuple(self._parts[shard]))

    def mark(self, stream: Stream) -> PlansMark:
        return self._book.mark(stream.engine.queries.values())

    def awaits_checkpoint(self, streams: Streams) -> bool:
        unread = {part.partition for part, lag in self.ownership.lag.items() if lag}
        return bool(self.unsent) or reports.have_news(streams.shards, self._news_at_ms, unread)

    async def clear(self, streams: Streams, saved: Mapping[int, Outbox]) -> None:
        """Sends the saved parts, and then the heartbeats that say that they are in."""
        await self._send([item.line for outbox in saved.values() for item in outbox.unsent])
        for shard, outbox in saved.items():
            del self._parts[shard][: len(outbox.unsent)]
        self._heartbeats = list(map(to_line, reports.statuses(streams.shards, self._finalized_ms)))
        self._news_at_ms = reports.news_at_ms(streams.shards)
        await self._send(self._heartbeats)
        self._owes_heartbeat = False

    @property
    def unsent(self) -> int:
        return sum(map(len, self._parts.values())) + self._owes_heartbeat

    async def _send(self, lines: Sequence[str]) -> None:
        """Sends the lines, and returns once the broker has them all."""
        topic = self._context.config.kafka.reports_topic

        async def send(some: Sequence[str]) -> None:
            records = [to_record(line, self._plans_id) for line in some]
            answers = [await self._producer.send(topic, r, partition=PARTITION) for r in records]
            await asyncio.gather(*answers)

        for first in range(0, len(lines), _AT_ONCE):
            await call(f"write to {topic} (kafka.shard_topic)", send(lines[first:][:_AT_ONCE]))
        self._sent_at = self._clock.monotonic()

    def _warn_of_misplaced(self) -> None:
        misplaced = self._context.status.tally.rejected[Reason.MISPLACED]
        now = self._clock.monotonic()
        if misplaced > self._misplaced and now - self._warned_at > _WARNING_SECONDS:
            log.warning(
                "%d events were not in the partition that kafka.partitioner %s gives their user "
                "id, so their windows will be flagged partial. Unless partitions were added after "
                "those windows began, %s",
                *(misplaced - self._misplaced, self._context.config.kafka.partitioner, REMEDY),
            )
            self._misplaced, self._warned_at = misplaced, now
