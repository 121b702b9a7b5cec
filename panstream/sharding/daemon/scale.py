"""`scale: sharded`: a shard for each partition number, and every worker offers to merge."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Mapping

from aiokafka import AIOKafkaProducer
from aiokafka.errors import InconsistentGroupProtocolError

from panstream.config.model import DaemonConfig
from panstream.daemon.context import Context
from panstream.daemon.kafka.assignment import Committed, Extent
from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_producer
from panstream.daemon.scale import Restored
from panstream.sharding.daemon.assignor import ShardAssignor
from panstream.sharding.daemon.merger import Merger
from panstream.sharding.daemon.preflight import prepare
from panstream.sharding.daemon.reporter import Reporter
from panstream.sharding.daemon.restoring import restore
from panstream.sharding.daemon.shard_count import count_shards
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
        self._merger = merger
        self._producer = producer
        self._count = 0
        self.assignor: object = ShardAssignor(context.config, plans_id)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, context: Context) -> AsyncIterator["Shards"]:
        kafka = context.config.kafka
        try:
            book = await prepare(context.config, context.worker)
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
                "or kafka.scale, topics, partitioner or shard_topic"
            ) from None

    def raise_failure(self) -> None:
        self._merger.raise_failure()

    @property
    def failed(self) -> bool:
        return self._merger.failed

    def deal(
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
        """None: the shared plans answer for releases, and `open` has checked them."""
        return ()

    def restore(
        self,
        config: DaemonConfig,
        stores: Mapping[int, Store],
        committed: Mapping[Partition, Committed],
        extents: Mapping[Partition, Extent],
        published: Collection[Published] = (),
    ) -> Restored:
        return restore(config, self._book, self._count, stores, committed, extents)

    def outlet(self, restored: Restored) -> Reporter:
        return Reporter(self._context, self._book, self._plans_id, self._producer, restored)

    async def drain(self, stopping: asyncio.Event) -> bool:
        return await self._merger.drain(stopping)
