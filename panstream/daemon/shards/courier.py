"""Sends the shards' checkpointed messages to the merger."""

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer

from panstream.daemon.kafka.connection import call
from panstream.windows.shards.messages import to_record

# One partition keeps all messages in order, however many the topic has.
PARTITION = 0
_AT_ONCE = 200


class Courier:
    def __init__(self, producer: AIOKafkaProducer, topic: str, plans_id: str) -> None:
        self._producer = producer
        self._topic = topic
        self._plans_id = plans_id

    async def send(self, lines: Sequence[str]) -> None:
        """Returns once the broker has them all."""
        for first in range(0, len(lines), _AT_ONCE):
            doing = f"write to {self._topic} (kafka.shard_topic)"
            await call(doing, self._send(lines[first : first + _AT_ONCE]))

    async def _send(self, lines: Sequence[str]) -> None:
        records = [to_record(line, self._plans_id) for line in lines]
        answers = [await self._producer.send(self._topic, r, partition=PARTITION) for r in records]
        await asyncio.gather(*answers)
