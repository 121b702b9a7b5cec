"""`scale: sharded`: a shard for each partition number, and every worker offers to merge."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.errors import InconsistentGroupProtocolError

from panstream.config.model import DaemonConfig
from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_producer
from panstream.daemon.scale import Restored
from panstream.daemon.source import Committed, Extent
from panstream.sharding.daemon.merger import Merger
from panstream.sharding.daemon.preflight import count_shards, prepare
from panstream.sharding.daemon.reporter import Reporter
from panstream.sharding.daemon.restoring import restore
from panstream.sharding.state.plan_book import PlanBook, PlansUnavailableError, ShardFolders
from panstream.state.published import Published
from panstream.state.store import Store
from panstream.windows.partitions import Partition


class Shards:
    idle_reason = "there are more workers than shards"
    not_alone = "other workers hold shards; stop them all, then finalize"

    def __init__(
        self,
        context: Context,
        book: PlanBook,
        plans_id: str,
        merger: Merger,
        producer: AIOKafkaProducer,
    ) -> None:
        self._context = context
        self._book, self._plans_id = book, plans_id
        self._merger, self._producer = merger, producer
        self._count = 0
        self.assignor: object = ShardAssignor(context.config, plans_id)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, context: Context) -> AsyncIterator["Shards"]:
        kafka = context.config.kafka
        try:
            book = await prepare(context.config, context.thread, context.clock)
            plans_id, merger = (await asyncio.to_thread(book.index)).id, Merger(context, book)
            async with merger.running(), connected(make_producer(kafka), kafka) as producer:
                yield cls(context, book, plans_id, merger, producer)
        except PlansUnavailableError as error:
            raise KafkaUnavailableError(str(error)) from None
        except KafkaUnavailableError as error:
            if InconsistentGroupProtocolError.message not in str(error):
                raise
            raise KafkaUnavailableError(
                "the group's other members differ in state.dir (all must share one), events.user, "
                "having a keeper, or kafka.scale, topics, partitioner or shard_topic"
            ) from None

    def raise_failure(self) -> None:
        self._merger.raise_failure()

    @property
    def failed(self) -> bool:
        return self._merger.failed

    def shards_of(
        self, assigned: Collection[Partition], counts: Mapping[str, int]
    ) -> dict[int, set[Partition]]:
        self._count = count_shards(counts)
        return {
            part.partition: {Partition(topic, part.partition) for topic in counts}
            for part in assigned
        }

    def store(self, shard: int) -> Store:
        return ShardFolders(self._context.config.state).store(shard)

    def name(self, shards: Collection[int]) -> str:
        return f"shards {sorted(shards)}"

    async def published(self, committed: Mapping[Partition, Committed]) -> Collection[Published]:
        """Gives none: the shared plans answer for releases, and `open` has checked them."""
        return ()

    def restore(
        self,
        config: DaemonConfig,
        stores: Mapping[int, Store],
        committed: Mapping[Partition, Committed],
        extents: Mapping[Partition, Extent],
        published: Collection[Published] = (),
    ) -> Restored:
        clock = self._context.clock
        return restore(config, self._book, self._count, stores, committed, extents, clock)

    def emitter(self, restored: Restored) -> Reporter:
        return Reporter(self._context, self._book, self._plans_id, self._producer, restored)

    async def drain(self, stopping: asyncio.Event) -> bool:
        return await self._merger.drain(stopping)


class ShardAssignor:
    """Deals the shards out in turn. Each rebalance has everyone restore, so none need stay put.

    Kafka admits to a group only members whose rules have one name. This one's name covers all that
    the workers must agree on, so one with a state folder of its own is never let in.
    """

    def __init__(self, config: DaemonConfig, plans_id: str) -> None:
        kafka = config.kafka
        agreed = [plans_id, sorted(set(kafka.topics)), kafka.reports_topic, kafka.partitioner]
        keeping = ["keeper"] * bool(config.keeper)
        digest = hashlib.sha256(
            repr([*agreed, config.events.id_rules, *keeping]).encode()
        ).hexdigest()
        self.name = f"panstream-sharded-{digest[:16]}"

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), b"")

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        names = sorted(members)
        topics = sorted(members[names[0]].subscription)
        shards = min(len(cluster.partitions_for_topic(topic) or ()) for topic in topics)
        given = {name: list(range(place, shards, len(names))) for place, name in enumerate(names)}
        return {
            name: ConsumerProtocolMemberAssignment(0, [(t, own) for t in topics if own], b"")
            for name, own in given.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        """Does nothing, since no shard need stay where it was."""
