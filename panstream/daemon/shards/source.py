"""The partitions of the shards that a worker holds."""

from collections.abc import Collection, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError, call
from panstream.daemon.kafka.patches import internals
from panstream.daemon.kafka.source import Source
from panstream.windows.stream import Partition

_COMMIT_SECONDS = 5.0


class _Narrowed:
    """A consumer that shows part of its assignment. The rest stays paused."""

    def __init__(self, consumer: AIOKafkaConsumer, shards: Collection[int]) -> None:
        self._whole = consumer
        self._handles = {handle for handle in consumer.assignment() if handle.partition in shards}

    def assignment(self) -> set[TopicPartition]:
        return self._handles

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)


class ShardSource(Source):
    def __init__(
        self, consumer: AIOKafkaConsumer, kafka: KafkaConfig, shards: Collection[int]
    ) -> None:
        super().__init__(_Narrowed(consumer, shards), kafka)
        self._client = consumer
        consumer.pause(*consumer.assignment())

    async def count_shards(self) -> int:
        return await count_shards(self._client, self.kafka)

    async def commit_receipts(
        self, offsets: Mapping[Partition, int], receipts: Mapping[int, str]
    ) -> None:
        entries = {
            TopicPartition(*part): (offset, receipts[part.partition])
            for part, offset in offsets.items()
        }
        await call("commit offsets", self._client.commit(entries), _COMMIT_SECONDS)


async def count_shards(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> int:
    """By fresh metadata. The consumer has subscribed to the topics, or been assigned them."""
    await call("refresh metadata", internals.refresh_metadata(consumer))
    counts = {topic: len(consumer.partitions_for_topic(topic) or ()) for topic in kafka.topics}
    if len(set(counts.values())) > 1 or not all(counts.values()):
        found = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
        raise KafkaUnavailableError(
            f"`scale: sharded` needs as many partitions in one topic as in another, but {found}"
        )
    return counts[kafka.topics[0]]


def assign_paused(consumer: AIOKafkaConsumer, handles: Collection[TopicPartition]) -> None:
    """Takes partitions without joining the group, and fetches nothing until told where."""
    consumer.assign(list(handles))
    consumer.pause(*handles)
    for handle in handles:
        consumer.seek(handle, 0)


async def assign_all(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> int:
    """Every partition of the source topics. Returns the number of shards."""
    assign_paused(consumer, [TopicPartition(topic, 0) for topic in kafka.topics])
    shards = await count_shards(consumer, kafka)
    assign_paused(consumer, [TopicPartition(t, n) for t in kafka.topics for n in range(shards)])
    return shards
