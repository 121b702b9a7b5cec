"""What `kafka.scale` decides. All else in the daemon is the same for one shard as for many.

A shard is a state folder with the partitions that feed it. `single` has one shard, which takes
every partition and publishes its own releases. `sharded` has one for each partition number, and
their sums go to a merger.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from panstream.config.model import DaemonConfig
from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import SingleOwnerAssignor
from panstream.daemon.positions import reconcile, recover_shard
from panstream.daemon.publish.latest import Latest
from panstream.daemon.publish.publisher import Publisher
from panstream.daemon.publish.sinks import read_published
from panstream.daemon.source import Committed, Extent
from panstream.daemon.status import Ownership
from panstream.state.published import Published
from panstream.state.snapshot import Outbox, PlansMark
from panstream.state.store import Store
from panstream.windows.partitions import Partition
from panstream.windows.stream import Stream
from panstream.windows.streams import Streams


class Restored(NamedTuple):
    """The streams and the outboxes that the checkpoints held, by shard."""

    streams: Mapping[int, Stream]
    outboxes: Mapping[int, Outbox]


class Emitter(Protocol):
    """Keeps measurements until a checkpoint has them, and then sends them on."""

    ownership: Ownership

    def running(self) -> AbstractAsyncContextManager[None]: ...

    async def follow_config(self) -> None: ...

    async def tick(self, *, reading: bool) -> None:
        """Does what is periodic. The owner calls it at each turn of its loop."""

    async def measure(self, streams: Streams, finalized_ms: int | None = None) -> None:
        """Takes the releases that are due, or with a time, closes every window that has begun."""

    def outbox(self, shard: int) -> Outbox:
        """What the shard's next checkpoint must hold."""

    def mark(self, stream: Stream) -> PlansMark | None: ...

    def awaits_checkpoint(self, streams: Streams) -> bool: ...

    async def clear(self, streams: Streams, saved: Mapping[int, Outbox]) -> None:
        """Lets these outboxes go out, since they are on disk and Kafka has their receipts."""

    @property
    def full(self) -> bool:
        """Whether reading must pause, so that memory stays bounded."""

    @property
    def estimating(self) -> bool: ...

    @property
    def unsent(self) -> int: ...


class ScaleMode(Protocol):
    """Maps partitions to shards, and restores them. It lasts for one connection to Kafka."""

    # The consumer group's rule for assigning partitions.
    assignor: object
    # Why a member that was assigned nothing stands by, and why one without all cannot finalize.
    idle_reason: str
    not_alone: str

    def raise_failure(self) -> None: ...

    @property
    def failed(self) -> bool:
        """Whether a task beside the owner has failed, so that `raise_failure` would raise."""

    def shards_of(
        self, assigned: Collection[Partition], counts: Mapping[str, int]
    ) -> dict[int, set[Partition]]:
        """The shards that these partitions make up, if each topic has so many partitions."""

    def store(self, shard: int) -> Store: ...

    def name(self, shards: Collection[int]) -> str: ...

    async def published(self, committed: Mapping[Partition, Committed]) -> Collection[Published]:
        """The releases in the sinks that the shards' own ledgers must know of."""

    def restore(
        self,
        config: DaemonConfig,
        stores: Mapping[int, Store],
        committed: Mapping[Partition, Committed],
        extents: Mapping[Partition, Extent],
        published: Collection[Published] = (),
    ) -> Restored:
        """Restores the shards from their locked stores. It blocks."""

    def emitter(self, restored: Restored) -> Emitter: ...

    async def drain(self, stopping: asyncio.Event) -> bool:
        """After finalizing, waits for the releases to reach the sinks. Says whether they did."""


class Single:
    """`scale: single`: one shard reads every partition, and publishes its own releases."""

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
        """Does nothing, since no task runs beside the owner."""

    def shards_of(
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
        clock = self._context.clock
        recovered = recover_shard(config, stores[0], committed, published=published, clock=clock)
        try:
            reconcile(config, recovered, committed, extents, clock)
        except BaseException:
            recovered.stream.wipe()
            raise
        return Restored({0: recovered.stream}, {0: recovered.outbox})

    def emitter(self, restored: Restored) -> "_SinkEmitter":
        return _SinkEmitter(self._context, restored.outboxes[0])

    async def drain(self, stopping: asyncio.Event) -> bool:
        return True


class _SinkEmitter:
    """Estimates releases and hands them to the sinks."""

    def __init__(self, context: Context, outbox: Outbox) -> None:
        self._thread = context.thread
        self.ownership = Ownership(Latest(context.config))
        self._publisher = Publisher(context, outbox, self.ownership.latest)

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._publisher.running()

    async def follow_config(self) -> None:
        await self._publisher.follow_config()

    async def tick(self, *, reading: bool) -> None:
        self._publisher.raise_failure()
        self.ownership.unsent, self.ownership.backlog = self.unsent, self._publisher.backlog

    async def measure(self, streams: Streams, finalized_ms: int | None = None) -> None:
        self._publisher.submit(await self._thread.run(streams.shards[0].release, finalized_ms))

    def outbox(self, shard: int) -> Outbox:
        return self._publisher.outbox()

    def mark(self, stream: Stream) -> None:
        """Gives no mark, since no plans are shared."""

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
