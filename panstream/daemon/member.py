"""Membership of the consumer group: connect, stand by, own the state, and start over on trouble."""

import asyncio
import contextlib
import logging
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener

from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import (
    KafkaUnavailableError,
    connected,
    make_consumer,
    require_topics,
)
from panstream.daemon.kafka.patches import internals
from panstream.daemon.kafka.source import Source, poll
from panstream.daemon.owner import own
from panstream.errors import PanstreamError

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 5.0
_CHECK_SECONDS = 5.0


class Assignment(ConsumerRebalanceListener):  # type: ignore[misc]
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


class Member:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._stopping = asyncio.Event()
        self._task: asyncio.Task[bool] | None = None

    def stop(self) -> None:
        """An owner checkpoints first. Anything else is dropped where it stands."""
        if self._task and not self._context.owned and not self._stopping.is_set():
            self._task.cancel()
        self._stopping.set()

    async def run(self) -> bool:
        """Until stopped or finalized. Returns whether it finalized."""
        internals.patch_fetcher()
        self._task = asyncio.create_task(self._keep_trying())
        try:
            return await self._task
        except asyncio.CancelledError:
            if not self._stopping.is_set():
                raise
            return False

    async def _keep_trying(self) -> bool:
        status, delay = self._context.status, _FIRST_RETRY_SECONDS
        while not self._stopping.is_set():
            try:
                return await self._session()
            except KafkaUnavailableError as error:
                delay = min(2 * delay, _LONGEST_RETRY_SECONDS) if status.problem else 0
                delay = max(delay, _FIRST_RETRY_SECONDS)
                status.set_problem(str(error))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), delay)
        return False

    async def _session(self) -> bool:
        """A client that has raised may have dropped records, so it is never used again."""
        kafka, loop = self._context.config.kafka, asyncio.get_running_loop()
        async with connected(make_consumer(kafka), kafka) as consumer:
            await require_topics(consumer, kafka)
            assignment = Assignment(consumer)
            consumer.subscribe(list(kafka.topics), listener=assignment)
            checked_at = loop.time()
            while not self._stopping.is_set():
                await poll(consumer)
                if loop.time() - checked_at > _CHECK_SECONDS:
                    await require_topics(consumer, kafka)
                    checked_at = loop.time()
                if not assignment.current:
                    continue
                topics = {partition.topic for partition in consumer.assignment()}
                if not topics:
                    self._stand_by()
                elif topics == set(kafka.topics) and await self._own(consumer, assignment):
                    return True
        return False

    def _stand_by(self) -> None:
        status = self._context.status
        if self._context.finalize:
            raise PanstreamError("another member of the group is reading; stop it, then finalize")
        if status.problem:
            log.info("standing by: another member of the group is reading")
        status.problem = None

    async def _own(self, consumer: AIOKafkaConsumer, assignment: Assignment) -> bool:
        context = self._context
        if not context.store.try_lock():
            context.status.set_problem(f"another process holds {context.store.folder}")
            return False
        try:
            with context.owning():
                async with assignment.in_use:
                    return await own(
                        context,
                        Source(consumer, context.config.kafka),
                        must_leave=lambda: self._stopping.is_set() or not assignment.current,
                    )
        finally:
            context.store.unlock()
