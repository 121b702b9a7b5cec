"""Takes a sharded deployment's partitions by hand, outside the consumer group."""

from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.source import assign_paused, count_partitions


def count_shards(counts: Mapping[str, int]) -> int:
    """From each topic's number of partitions."""
    if len(set(counts.values())) > 1 or not all(counts.values()):
        found = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
        raise KafkaUnavailableError(
            f"`scale: sharded` needs as many partitions in one topic as in another, but {found}"
        )
    return max(counts.values())


async def assign_all(consumer: AIOKafkaConsumer, kafka: KafkaConfig) -> int:
    """Every partition of the source topics. Returns the number of shards."""
    assign_paused(consumer, [TopicPartition(topic, 0) for topic in kafka.topics])
    shards = count_shards(await count_partitions(consumer, kafka))
    assign_paused(consumer, [TopicPartition(t, n) for t in kafka.topics for n in range(shards)])
    return shards
