"""What a worker makes sure of before it joins the group."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Collection, Mapping

from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code

from panstream.clock import Clock
from panstream.config.kafka import KafkaConfig
from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.connection import (
    KafkaUnavailableError,
    administering,
    call,
    connected,
    make_lone_consumer,
    require_topics,
)
from panstream.daemon.kafka.source import assign_all
from panstream.daemon.publish.sinks import read_published
from panstream.daemon.threads import JobThread
from panstream.errors import PanstreamError
from panstream.sharding.daemon.placement import require_placement
from panstream.sharding.state.plan_book import PlanBook, ShardFolders
from panstream.sharding.state.plan_recovery import open_plans

log = logging.getLogger(__name__)


async def prepare(config: DaemonConfig, thread: JobThread, clock: Clock) -> PlanBook:
    """Checks the topics and opens the plans. An unfit topic leaves nothing behind on disk."""
    kafka = config.kafka
    async with connected(make_lone_consumer(kafka), kafka) as consumer:
        await require_topics(consumer, kafka)
        shards = count_shards(await assign_all(consumer, kafka))
        metadata = await _committed_metadata(kafka, list(consumer.assignment()))
        if not metadata and not ShardFolders(config.state).root.exists():
            await require_placement(config, consumer, shards, thread)
        if kafka.reports_topic not in await call("list the topics", consumer.topics()):
            await _create_topic(kafka)
    published = await read_published(config, metadata)
    try:
        book, loss = await asyncio.to_thread(
            open_plans, config, shards, metadata, clock.now_ms(), published
        )
    except OSError as error:
        raise PanstreamError(f"cannot use {error.filename}: {error.strerror}") from None
    if loss:
        log.warning("%s; starting fresh, and giving up the windows that had begun", loss)
    return book


async def shard_findings(config: DaemonConfig, topics: Collection[str]) -> AsyncIterator[str]:
    """Yields the lines about sharding for `check --connect`."""
    kafka = config.kafka
    try:
        with contextlib.closing(JobThread("sample")) as thread:
            async with connected(make_lone_consumer(kafka), kafka) as consumer:
                shards = count_shards(await assign_all(consumer, kafka))
                yield f"there are {shards} shards, one for each partition"
                found = await require_placement(config, consumer, shards, thread)
    except KafkaUnavailableError as error:
        raise PanstreamError(str(error)) from None
    if found.events:
        yield (
            f"{found.events - found.misplaced:,} of the {found.events:,} newest events are in the "
            f"partition that {kafka.partitioner} gives their user id"
        )
    else:
        yield "there is no event yet to show whether the topics are partitioned by user"
    exists = "exists" if kafka.reports_topic in topics else "does not exist yet; `run` creates it"
    yield f"shard topic {kafka.reports_topic} {exists}"


def count_shards(counts: Mapping[str, int]) -> int:
    """The number of shards, which every topic must have as its number of partitions."""
    if len(set(counts.values())) > 1 or not all(counts.values()):
        found = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
        raise KafkaUnavailableError(
            f"`scale: sharded` needs as many partitions in one topic as in another, but {found}"
        )
    return max(counts.values())


async def _committed_metadata(
    kafka: KafkaConfig, handles: list[TopicPartition]
) -> list[str | None]:
    doing = "read the group's offsets"
    async with administering(kafka) as admin:
        request = admin.list_consumer_group_offsets(kafka.group_id, partitions=handles)
        entries = await call(doing, request)
    # aiokafka overlooks an error about the whole group, which would pass for a first start.
    if len(entries) < len(handles):
        raise KafkaUnavailableError(f"cannot {doing}: they are loading, or may not be read")
    return [entry.metadata for entry in entries.values() if entry.offset >= 0]


async def _create_topic(kafka: KafkaConfig) -> None:
    topic = NewTopic(kafka.reports_topic, 1, 1, topic_configs={"cleanup.policy": "delete"})
    topic.replication_factor = -1  # the broker's default, which the constructor would refuse
    doing = f"create the topic {kafka.reports_topic} (kafka.shard_topic)"
    async with administering(kafka) as admin:
        response = await call(doing, admin.create_topics([topic]))
    code = response.topic_errors[0][1]
    if code not in (0, TopicAlreadyExistsError.errno):
        raise KafkaUnavailableError(f"cannot {doing}: the broker answered {for_code(code).message}")
