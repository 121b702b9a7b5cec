"""Hands checkpointed releases to one sink, in order, until it takes them."""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass

from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.publish.sinks import Sink
from panstream.daemon.status import Sending, Status

log = logging.getLogger(__name__)

_LONGEST_RETRY_SECONDS = 30


@dataclass
class Outgoing:
    line: str
    delivered_to: set[str]


class Delivery:
    """Each sink has a task of its own, so a failing one holds up no other."""

    def __init__(self, name: str, sink: Sink, status: Status) -> None:
        self._name = name
        self.sink = sink
        self._status = status
        self._waiting: deque[Outgoing] = deque()
        self._arrived = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def post(self, outgoing: Outgoing) -> None:
        if self._name not in outgoing.delivered_to:
            self._waiting.append(outgoing)
            self._arrived.set()

    async def close(self) -> None:
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)
        await self.sink.close()

    async def _run(self) -> None:
        while True:
            await self._arrived.wait()
            while self._waiting:
                sending = self._status.sending[self._name] = Sending()
                try:
                    await self._insist(self._waiting[0].line, sending)
                finally:
                    self._status.sending.pop(self._name, None)
                self._waiting.popleft().delivered_to.add(self._name)
            self._arrived.clear()

    async def _insist(self, line: str, sending: Sending) -> None:
        name, retry_seconds = self._name, 1
        while True:
            sink = self.sink
            try:
                return await sink.send(line)
            except (OSError, KafkaUnavailableError) as error:
                self._status.sink_failures[name] += 1
                sending.error = str(error)
                log.warning(
                    "sink %s: %s; retrying in %d s",
                    *(name, error, retry_seconds),
                    extra={"sink": name},
                )
            await sink.close()
            await asyncio.sleep(retry_seconds)
            retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
