"""Finds the number of shards, which every topic must have as its number of partitions."""

from collections.abc import Mapping

from panstream.daemon.kafka.connection import KafkaUnavailableError


def count_shards(counts: Mapping[str, int]) -> int:
    """From each topic's number of partitions."""
    if len(set(counts.values())) > 1 or not all(counts.values()):
        found = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
        raise KafkaUnavailableError(
            f"`scale: sharded` needs as many partitions in one topic as in another, but {found}"
        )
    return max(counts.values())
