"""Taking the partitions of the consumer group, and keeping them while the state is in use."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import call, connected, make_consumer, require_topics
from panstream.daemon.kafka.source import KafkaCommits, KafkaSource, poll
from panstream.daemon.poller import POLL_MS
from panstream.errors import PanstreamError

log = logging.getLogger(__name__)

# A member that crashed keeps its place until its session has expired.
_JOIN_SECONDS = 120


class RebalanceListener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Keeps a rebalance waiting until the owner has checkpointed, wiped and unlocked."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self.current = False
        self.in_use = asyncio.Lock()

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        # Nothing may be fetched, or be reset, before the checkpoint has said where to start.
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        self.current = True

    async def on_partitions_revoked(self, _revoked: set[Any]) -> None:
        self.current = False
        async with self.in_use:
            log.debug("the group is rebalancing")


@contextlib.asynccontextmanager
async def joined_group(kafka: KafkaConfig) -> AsyncIterator[tuple[KafkaSource, KafkaCommits]]:
    """Joins the group without fetching, for a command that spends from the daemon's ledger.

    Only the member with the partitions commits, so no daemon and no second command can change the
    ledger's copy in Kafka between a look at it and a commit.
    """
    async with connected(make_consumer(kafka), kafka) as consumer:
        await require_topics(consumer, kafka)
        listener = RebalanceListener(consumer)
        consumer.subscribe(list(kafka.topics), listener=listener)

        async def join() -> None:
            while not listener.current:
                await asyncio.sleep(POLL_MS / 1000)
                await poll(consumer)

        await call(f"join the group {kafka.group_id}", join(), _JOIN_SECONDS)
        if not consumer.assignment():
            raise PanstreamError(
                f"a daemon is reading in the group {kafka.group_id} (kafka.group_id); stop it first"
            )
        async with listener.in_use:
            source = KafkaSource(consumer, kafka)
            yield source, KafkaCommits(consumer, kafka, source.answers)
