"""Small uses of aiokafka's private parts. pyproject.toml pins the versions that they hold for."""

import asyncio
import functools
import logging
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka import client as client_module
from aiokafka.errors import KafkaConnectionError, KafkaError, UnknownError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from panstream.daemon.kafka.patches.fetching import patch_fetching
from panstream.daemon.kafka.patches.receiving import patch_receiving
from panstream.input.native import compiled

log = logging.getLogger(__name__)

_may_create_topics = ContextVar("may_create_topics", default=True)


@functools.cache
def patch_fetcher() -> None:
    """Patches how aiokafka fetches, for the whole process, before its first consumer is made."""
    patch_fetching()
    patch_receiving()
    if not compiled.AVAILABLE:
        log.info("installed without a C compiler, so reading will be several times slower")


def partition_state(consumer: AIOKafkaConsumer, handle: TopicPartition) -> Any:
    """Gives aiokafka's own record of the partition's last answer, in this assignment."""
    return consumer._subscription.subscription.assignment.state_value(handle)


def report_unhandled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs a task's unhandled error, unless it is of a commit that its caller has given up on."""
    task, error = context.get("future"), context.get("exception")
    is_commit = isinstance(task, asyncio.Task) and "_do_commit_offsets" in repr(task.get_coro())
    if not (is_commit and isinstance(error, KafkaError)):
        loop.default_exception_handler(context)


def forbid_creating_topics(consumer: AIOKafkaConsumer) -> None:
    """Keeps a question about a deleted topic from making the broker create it again."""
    update = consumer._client._metadata_update

    async def without_creating(*arguments: Any) -> Any:
        token = _may_create_topics.set(False)
        try:
            return await update(*arguments)
        finally:
            _may_create_topics.reset(token)

    client_module.MetadataRequest = lambda topics: MetadataRequest(topics, _may_create_topics.get())
    consumer._client._metadata_update = without_creating


async def refresh_metadata(consumer: AIOKafkaConsumer) -> None:
    """Fetches the topics' metadata. A change in their partitions also starts a rebalance."""
    if not await consumer._client.force_metadata_update():
        raise KafkaConnectionError("no broker answered")


async def committed_with_metadata(
    consumer: AIOKafkaConsumer, handles: Collection[TopicPartition]
) -> dict[TopicPartition, tuple[int, str | None]]:
    """Reads the group's offsets and their metadata, and raises unless every partition is answered.

    aiokafka takes an error about the group for "no offsets", and a stale folder would then pass.
    """
    coordinator = consumer._coordinator
    await coordinator.ensure_coordinator_known()
    topics = {handle.topic for handle in handles}
    asked = [(topic, [h.partition for h in handles if h.topic == topic]) for topic in topics]
    response = await coordinator._send_req(OffsetFetchRequest(coordinator.group_id, asked))
    answers = {TopicPartition(t, row[0]): row[1:] for t, rows in response.topics for row in rows}
    for code in [getattr(response, "error_code", 0), *(row[-1] for row in answers.values())]:
        if code:
            raise for_code(code)()
    if answers.keys() != set(handles):
        raise UnknownError
    return {handle: (row[0], row[-2]) for handle, row in answers.items() if row[0] >= 0}


async def abandon(client: AIOKafkaConsumer | AIOKafkaProducer) -> None:
    """Finishes a `stop` that failed or hung: ends the client's tasks and its connections."""
    is_consumer = isinstance(client, AIOKafkaConsumer)
    owners = [client._coordinator, client._fetcher] if is_consumer else [client._sender]
    members = [value for owner in owners if owner for value in vars(owner).values()]
    members += getattr(getattr(client, "_fetcher", None), "_pending_tasks", ())
    for task in members:
        if isinstance(task, asyncio.Task):
            task.cancel()
    await (client._client if is_consumer else client.client).close()
