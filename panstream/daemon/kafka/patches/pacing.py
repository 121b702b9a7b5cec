"""Decides when a consumer's fetches go out, and how long a broker may hold them.

aiokafka would ask again the moment that it has an answer. This relies on its private parts.
"""

import asyncio
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.protocol.fetch import FetchRequest

# Beside aiokafka's own two kinds of connection.
_FETCHING = 2
# Whatever gives aiokafka something to fetch also wakes it, so it need not look five times a second.
_LOOK_SECONDS = 5
# Behind a slow reader, aiokafka would go on until it held an answer for every partition.
_MOST_AHEAD_BYTES = 12 << 20


class Pace:
    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        # A broker waits for so much, or for so long.
        self.least_bytes, self.most_ms = 1, 100
        # Fetches wait for the first. The second is set by each answer, even an empty one.
        self.asking, self.answered = asyncio.Event(), asyncio.Event()
        self._ahead_bytes = 0
        self._send, consumer._client.send = consumer._client.send, self._paced
        self._fetcher = consumer._fetcher
        self._fetcher._fetcher_timeout = _LOOK_SECONDS

    @classmethod
    def of(cls, consumer: AIOKafkaConsumer) -> "Pace":
        """The consumer has been started."""
        pace = getattr(consumer._client.send, "__self__", None)
        return pace if isinstance(pace, cls) else cls(consumer)

    @property
    def full(self) -> bool:
        """Whether so much has come since the last `ask` that fetches wait for the next."""
        return self._ahead_bytes >= _MOST_AHEAD_BYTES

    def ask(self) -> None:
        self._ahead_bytes = 0
        self.asking.set()

    def limit_partitions(self, most_bytes: int) -> None:
        self._fetcher._max_partition_fetch_bytes = most_bytes

    async def _paced(self, node: int, request: Any, **options: Any) -> Any:
        if not isinstance(request, FetchRequest):
            return await self._send(node, request, **options)
        await self.asking.wait()
        request._min_bytes, request._max_wait_ms = self.least_bytes, self.most_ms
        # A broker answers in order, so other requests would wait for a fetch that is gathering.
        answer = await self._send(node, request, group=_FETCHING)
        parts = (part[-1] for _, parts in answer.topics for part in parts)
        self._ahead_bytes += sum(part.end - part.start for part in parts)
        if self.full:
            self.asking.clear()
        self.answered.set()
        return answer
