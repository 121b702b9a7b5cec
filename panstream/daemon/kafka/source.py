"""The partitions of one assignment: fetching from them, and what the broker says about them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from panstream.clock import now_ms
from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError, call
from panstream.daemon.kafka.patches import fetching, internals
from panstream.daemon.kafka.patches.topic_ids import topic_id
from panstream.daemon.kafka.pieces import Piece, Reading
from panstream.daemon.kafka.record_batches import Records
from panstream.windows.stream import Partition

POLL_MS = 100
# Fetches answer several times a second. A partition without an answer for this long is stalled.
_STALL_MS = 3000
_COMMIT_SECONDS = 5.0
_NOT_EVENTS = Reading()
# While nothing is in a hurry, a turn of reading waits for so many polls, each so long.
_POLLS_AT_LEISURE, _LEISURELY_POLL_MS = 4, 250
_LONGEST_WAIT_MS = 1000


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
    consumer: AIOKafkaConsumer, reading: Reading = _NOT_EVENTS, wait_ms: int = POLL_MS
) -> dict[TopicPartition, Piece]:
    """Returns soon even during a rebalance, when `getmany` would wait for the next assignment."""

    async def briefly() -> dict[TopicPartition, Piece]:
        try:
            async with asyncio.timeout((wait_ms + 2 * POLL_MS) / 1000):
                return await fetching.take(consumer, wait_ms, reading)
        except TimeoutError:
            return {}

    await asyncio.sleep(0)  # with records buffered, `getmany` would never let other tasks run
    return await call("fetch records", briefly())


async def count_partitions(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> dict[str, int]:
    """Of each topic, by fresh metadata. The consumer subscribes to them, or was assigned them."""
    await call("refresh metadata", internals.refresh_metadata(consumer))
    return {topic: len(consumer.partitions_for_topic(topic) or ()) for topic in kafka.topics}


class Source:
    """The consumer starts paused. Any of its assignment that is not in `partitions` stays so.

    `hurried` says whether its caller has other work waiting. Without it, no fetch gathers records.
    """

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        kafka: KafkaConfig,
        partitions: Collection[Partition] | None = None,
        hurried: Callable[[], bool] | None = None,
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
        self._hurried = hurried
        self._topic_ids: dict[str, bytes] = {}
        self._epochs: dict[Partition, int] = {}
        # A new leader may have cut off records that were read, and put others in their place.
        self.newly_led: set[Partition] = set()
        self._pace(at_end=False)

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
        await self.require_same_topics(p for p in self._handles if p.topic not in self._topic_ids)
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
        fetching.drop_prefetched(self._consumer)

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(self._handles[partition], offset)
        self.positions[partition] = offset
        self._pace(at_end=False)

    async def fetch(
        self, paused: Collection[Partition], reading: Reading = _NOT_EVENTS
    ) -> dict[Partition, Records]:
        """At the log's end the broker gathers records, since each turn has a fixed cost."""
        self._pause_only(set(paused))
        for _ in range(_POLLS_AT_LEISURE):
            hurried = self._paused or (self._hurried and self._hurried())
            polled = await poll(self._consumer, reading, POLL_MS if hurried else _LEISURELY_POLL_MS)
            if polled or hurried or self._hurried is None:
                break
        fetched = {}
        for handle, piece in polled.items():
            partition = Partition(*handle)
            self.positions[partition] = piece.next_offset
            if piece.leader_epoch > self._epochs.setdefault(partition, piece.leader_epoch):
                self._epochs[partition] = piece.leader_epoch
                self.newly_led.add(partition)
            if piece.records:
                fetched[partition] = piece.records
        for partition in self._handles.keys() - self._paused:
            self._note_answer(partition)
        self._pace(at_end=not self.behind() - self._paused, quiet=not polled)
        await self.require_same_topics(Partition(*handle) for handle in polled)
        return fetched

    async def require_same_topics(self, partitions: Iterable[Partition]) -> None:
        """A recreated topic may have filled up past our offsets while we were not looking."""
        for topic, partition in {part.topic: part for part in partitions}.items():
            request = topic_id(self._consumer, self._handles[partition])
            found = await call(f"look at the topic {topic}", request)
            if found and self._topic_ids.setdefault(topic, found) != found:
                raise KafkaUnavailableError(f"the topic {topic} was recreated")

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

    def _pace(self, *, at_end: bool, quiet: bool = False) -> None:
        client = self.kafka.client
        least_bytes = (client.fetch_min_bytes or 1) if at_end and self._hurried else 1
        wait_ms = client.fetch_max_wait_ms
        if self._paused or not at_end:
            # A partition that is resumed must wait for the fetch that is under way.
            wait_ms = min(wait_ms, POLL_MS)
        elif quiet:
            # The first record ends this wait.
            least_bytes, wait_ms = 1, min(2 * wait_ms, _LONGEST_WAIT_MS)
        fetching.gather(self._consumer, least_bytes, wait_ms)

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
            self._pace(at_end=False)
        self._paused = paused
