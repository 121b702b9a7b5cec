"""The partitions that a consumer holds, and what the broker says about them when it is asked."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError, call
from panstream.daemon.kafka.patches import internals
from panstream.daemon.kafka.patches.topic_ids import topic_id
from panstream.windows.partitions import Partition

_COMMIT_SECONDS = 5.0


class Extent(NamedTuple):
    first: int
    end: int


class Committed(NamedTuple):
    offset: int
    metadata: str | None


def assign_paused(consumer: AIOKafkaConsumer, handles: Collection[TopicPartition]) -> None:
    """Takes partitions without joining the group, and fetches nothing until told where."""
    consumer.assign(list(handles))
    consumer.pause(*handles)
    for handle in handles:
        consumer.seek(handle, 0)


async def count_partitions(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> dict[str, int]:
    """Of each topic, by fresh metadata. The consumer subscribes to them, or was assigned them."""
    await call("refresh metadata", internals.refresh_metadata(consumer))
    return {topic: len(consumer.partitions_for_topic(topic) or ()) for topic in kafka.topics}


async def assign_all(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> dict[str, int]:
    """Takes every partition of the topics as `assign_paused` does, and says how many each has."""
    assign_paused(consumer, [TopicPartition(topic, 0) for topic in kafka.topics])
    counts = await count_partitions(consumer, kafka)
    assign_paused(consumer, [TopicPartition(t, n) for t in counts for n in range(counts[t])])
    return counts


class Assignment:
    """The extents and committed offsets of the consumer's partitions. It fetches nothing."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        kafka: KafkaConfig,
        partitions: Collection[Partition] | None = None,
    ) -> None:
        self._consumer = consumer
        self.kafka = kafka
        self._handles = {
            Partition(*handle): handle
            for handle in consumer.assignment()
            if partitions is None or Partition(*handle) in partitions
        }
        self._ends: dict[Partition, int] = {}
        self._topic_ids: dict[str, bytes] = {}

    @property
    def partitions(self) -> set[Partition]:
        return set(self._handles)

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

    async def require_same_topics(self, partitions: Iterable[Partition]) -> None:
        """A recreated topic may have filled up past our offsets while we were not looking."""
        for topic, partition in {part.topic: part for part in partitions}.items():
            request = topic_id(self._consumer, self._handles[partition])
            found = await call(f"look at the topic {topic}", request)
            if found and self._topic_ids.setdefault(topic, found) != found:
                raise KafkaUnavailableError(f"the topic {topic} was recreated")

    def _note_end(self, partition: Partition, end: int) -> None:
        self._ends[partition] = max(self._ends[partition], end)
