"""Reads a topic of our own from its start to its present end, outside any consumer group."""

from collections.abc import AsyncIterator

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.assignment import assign_all
from panstream.daemon.kafka.connection import call, connected, make_lone_consumer
from panstream.daemon.kafka.patches import internals
from panstream.daemon.kafka.source import Source


async def read_values(kafka: KafkaConfig, topic: str) -> AsyncIterator[list[bytes]]:
    """Some at a time. A topic that does not exist has none, and is not created."""
    internals.patch_fetcher()
    kafka = kafka.model_copy(update={"topics": (topic,)})
    async with connected(make_lone_consumer(kafka), kafka) as consumer:
        if topic not in await call("list the topics", consumer.topics()):
            return
        await assign_all(consumer, kafka)
        source = Source(consumer, kafka)
        extents = await source.extents()
        for partition, extent in extents.items():
            source.seek(partition, extent.first)
        while unread := {part for part in extents if source.positions[part] < extents[part].end}:
            for rows in (await source.fetch(paused=extents.keys() - unread)).values():
                yield [value for value in rows.values if value]
            source.require_answers()
