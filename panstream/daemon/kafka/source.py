"""The partitions of one assignment: fetching from them, and what the broker says about them."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from panstream.clock import now_ms
from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError, call
from panstream.daemon.kafka.patches import fetching, internals
from panstream.daemon.kafka.record_batches import Records
from panstream.windows.stream import Partition

POLL_MS = 100
# Fetches answer several times a second. A partition without an answer for this long is stalled.
_STALL_MS = 3000
_COMMIT_SECONDS = 5.0
# For records that are not events, such as the shards' sums.
_MOST_RECORD_BYTES = 64 << 20


class Extent(NamedTuple):
    first: int
    end: int


class Committed(NamedTuple):
    offset: int
    metadata: str | None


@dataclass
class _Contact:
    """When a partition last answered or was resumed, and since when it has had nothing new."""

    heard_ms: int
    quiet_since_ms: int | None = None


async def poll(
    consumer: AIOKafkaConsumer, most_record_bytes: int = _MOST_RECORD_BYTES
) -> dict[TopicPartition, Records]:
    """Returns soon even during a rebalance, when `getmany` would wait for the next assignment."""

    async def briefly() -> dict[TopicPartition, Records]:
        try:
            async with asyncio.timeout(3 * POLL_MS / 1000):
                return await fetching.take(consumer, POLL_MS, most_record_bytes)
        except TimeoutError:
            return {}

    await asyncio.sleep(0)  # with records buffered, `getmany` would never let other tasks run
    return await call("fetch records", briefly())


async def count_partitions(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> dict[str, int]:
    """Of each topic, by fresh metadata. The consumer subscribes to them, or was assigned them."""
    await call("refresh metadata", internals.refresh_metadata(consumer))
    return {topic: len(consumer.partitions_for_topic(topic) or ()) for topic in kafka.topics}


class Source:
    """The consumer starts paused. Any of its assignment that is not in `partitions` stays so."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        kafka: KafkaConfig,
        partitions: Collection[Partition] | None = None,
    ) -> None:
        consumer.pause(*consumer.assignment())
        self._consumer = consumer
        self.kafka = kafka
        self._handles = {
            Partition(*handle): handle
            for handle in consumer.assignment()
            if partitions is None or Partition(*handle) in partitions
        }
        self._contacts = {partition: _Contact(now_ms()) for partition in self._handles}
        self._paused = set(self._handles)
        self._ends: dict[Partition, int] = {}
        self.positions: dict[Partition, int] = {}

    @property
    def partitions(self) -> set[Partition]:
        return set(self._handles)

    @property
    def pausing(self) -> bool:
        return bool(self._paused)

    def ends(self) -> dict[Partition, int]:
        """The furthest that each partition is known to reach, without asking the broker."""
        return dict(self._ends)

    async def extents(self) -> dict[Partition, Extent]:
        handles = list(self._handles.values())
        firsts = await call("read the log's start", self._consumer.beginning_offsets(handles))
        ends = await call("read the log's end", self._consumer.end_offsets(handles))
        self._ends = {Partition(*handle): ends[handle] for handle in handles}
        return {Partition(*handle): Extent(firsts[handle], ends[handle]) for handle in handles}

    async def committed(self) -> dict[Partition, Committed]:
        request = internals.committed_with_metadata(self._consumer, self._handles.values())
        entries = await call("read the group's offsets", request)
        return {Partition(*handle): Committed(*entry) for handle, entry in entries.items()}

    async def commit(
        self, offsets: Mapping[Partition, int], receipts: Mapping[Partition, str]
    ) -> None:
        entries = {
            handle: (offsets[partition], receipts.get(partition, ""))
            for partition, handle in self._handles.items()
        }
        await call("commit offsets", self._consumer.commit(entries), _COMMIT_SECONDS)

    async def count_partitions(self) -> dict[str, int]:
        return await count_partitions(self._consumer, self.kafka)

    def drop_prefetched(self) -> None:
        internals.drop_prefetched(self._consumer)
        fetching.drop_begun(self._consumer)

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(self._handles[partition], offset)
        self.positions[partition] = offset

    async def fetch(
        self, paused: Collection[Partition], most_record_bytes: int = _MOST_RECORD_BYTES
    ) -> dict[Partition, Records]:
        self._pause_only(set(paused))
        polled = await poll(self._consumer, most_record_bytes)
        fetched = {Partition(*handle): rows for handle, rows in polled.items()}
        for partition in self.partitions - self._paused:
            handle = self._handles[partition]
            self.positions[partition] = await self._consumer.position(handle)
            self._note_answer(partition)
        return fetched

    def idle(self, active: Collection[Partition]) -> Iterable[tuple[Partition, int]]:
        """Partitions that have answered with no event for `idle_after`, and their last answer."""
        for partition, contact in self._contacts.items():
            if partition in active or partition in self._paused:
                contact.quiet_since_ms = None
            since_ms = contact.quiet_since_ms
            if since_ms is not None and contact.heard_ms - since_ms >= self.kafka.idle_after_ms:
                yield partition, contact.heard_ms

    def behind(self) -> set[Partition]:
        """Partitions that have more to read and are answering."""
        ends = {
            partition: self._consumer.last_stable_offset(handle)
            for partition, handle in self._handles.items()
            if now_ms() - self._contacts[partition].heard_ms <= _STALL_MS
        }
        return {part for part, end in ends.items() if end is None or self.positions[part] < end}

    def require_answers(self, within_ms: int) -> None:
        heard = [self._contacts[partition].heard_ms for partition in self.partitions - self._paused]
        if heard and now_ms() - max(heard) > within_ms:
            brokers = ", ".join(self.kafka.bootstrap_servers)
            raise KafkaUnavailableError(f"Kafka at {brokers} has stopped answering fetches")

    def _note_answer(self, partition: Partition) -> None:
        handle, contact = self._handles[partition], self._contacts[partition]
        answered_ms = self._consumer.last_poll_timestamp(handle) or 0
        if answered_ms <= contact.heard_ms:
            return
        stable = self._consumer.last_stable_offset(handle) or 0
        self._ends[partition] = max(self._ends[partition], stable)
        # Not the last stable offset: an open transaction may yet commit its events.
        if self.positions[partition] < self._consumer.highwater(handle):
            contact.quiet_since_ms = None
        elif contact.quiet_since_ms is None or answered_ms - contact.heard_ms > _STALL_MS:
            contact.quiet_since_ms = answered_ms  # an outage is not silence
        contact.heard_ms = answered_ms

    def _pause_only(self, paused: set[Partition]) -> None:
        self._consumer.pause(*(self._handles[partition] for partition in paused - self._paused))
        for partition in self._paused - paused:
            self._consumer.resume(self._handles[partition])
            self._contacts[partition] = _Contact(now_ms())
        self._paused = paused
