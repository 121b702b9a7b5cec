"""`scale: single`: one shard reads every partition, and publishes its own releases."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Mapping

from panstream.config.model import DaemonConfig
from panstream.daemon.context import Context
from panstream.daemon.kafka.assignment import Committed, Extent
from panstream.daemon.kafka.assignor import SingleOwnerAssignor
from panstream.daemon.positions import reconcile, recover_shard
from panstream.daemon.publish.latest import Latest
from panstream.daemon.publish.publisher import Publisher
from panstream.daemon.publish.readback import read_published
from panstream.daemon.scale import Restored
from panstream.daemon.status import Ownership
from panstream.state.published import Published
from panstream.state.snapshot import Outbox
from panstream.state.store import Store
from panstream.windows.partitions import Partition
from panstream.windows.stream import Stream, Streams


class Single:
    idle_reason = "another member of the group is reading"
    not_alone = "another member of the group is reading; stop it, then finalize"
    failed = False

    def __init__(self, context: Context) -> None:
        self._context = context
        self.assignor: object = SingleOwnerAssignor()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, context: Context) -> AsyncIterator["Single"]:
        yield cls(context)

    def raise_failure(self) -> None:
        """Nothing runs beside the owner."""

    def deal(
        self, assigned: Collection[Partition], counts: Mapping[str, int]
    ) -> dict[int, set[Partition]]:
        every = {Partition(topic, n) for topic, count in counts.items() for n in range(count)}
        return {0: every} if set(assigned) == every and all(counts.values()) else {}

    def store(self, shard: int) -> Store:
        return self._context.store

    def name(self, shards: Collection[int]) -> str:
        return str(self._context.store.folder)

    async def published(self, committed: Mapping[Partition, Committed]) -> Collection[Published]:
        metadata = (entry.metadata for entry in committed.values())
        return await read_published(self._context.config, metadata)

    def restore(
        self,
        config: DaemonConfig,
        stores: Mapping[int, Store],
        committed: Mapping[Partition, Committed],
        extents: Mapping[Partition, Extent],
        published: Collection[Published] = (),
    ) -> Restored:
        recovered = recover_shard(config, stores[0], committed, published=published)
        try:
            reconcile(config, recovered, committed, extents)
        except BaseException:
            recovered.stream.wipe()
            raise
        return Restored({0: recovered.stream}, {0: recovered.outbox})

    def outlet(self, restored: Restored) -> "_Publishing":
        return _Publishing(self._context, restored.outboxes[0])

    async def drain(self, stopping: asyncio.Event) -> bool:
        return True


class _Publishing:
    """The outlet that estimates releases and hands them to the sinks."""

    def __init__(self, context: Context, outbox: Outbox) -> None:
        self._worker = context.worker
        self.ownership = Ownership(Latest(context.config))
        self._publisher = Publisher(context, outbox, self.ownership.latest)

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._publisher.running()

    async def follow_config(self) -> None:
        await self._publisher.follow_config()

    async def attend(self, *, reading: bool) -> None:
        self._publisher.raise_failure()
        self.ownership.unsent, self.ownership.backlog = self.unsent, self._publisher.backlog

    async def measure(self, streams: Streams, finalized_ms: int | None = None) -> None:
        self._publisher.submit(await self._worker.run(streams.shards[0].release, finalized_ms))

    def outbox(self, shard: int) -> Outbox:
        return self._publisher.outbox()

    def mark(self, stream: Stream) -> None:
        """No plans are shared."""

    def awaits_checkpoint(self, streams: Streams) -> bool:
        return self._publisher.awaits_checkpoint

    async def clear(self, streams: Streams, saved: Mapping[int, Outbox]) -> None:
        await self._publisher.clear(saved[0])

    @property
    def full(self) -> bool:
        return self._publisher.full

    @property
    def estimating(self) -> bool:
        return self._publisher.estimating

    @property
    def unsent(self) -> int:
        return self._publisher.unsent
