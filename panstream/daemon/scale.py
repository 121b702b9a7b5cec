"""What `kafka.scale` decides. All else in the daemon is the same for one shard as for many.

A shard is a state folder with the partitions that feed it. `single` has one shard, which takes
every partition and publishes its own releases. `sharded` has one for each partition number, and
their sums go to a merger.
"""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.assignment import Committed, Extent
from panstream.daemon.status import Ownership
from panstream.state.published import Published
from panstream.state.snapshot import Outbox, PlansMark
from panstream.state.store import Store
from panstream.windows.partitions import Partition
from panstream.windows.stream import Stream, Streams


class Restored(NamedTuple):
    """By shard."""

    streams: Mapping[int, Stream]
    outboxes: Mapping[int, Outbox]


class Outlet(Protocol):
    """Holds measurements until a checkpoint has them, and then sends them on."""

    ownership: Ownership

    def running(self) -> AbstractAsyncContextManager[None]: ...

    async def follow_config(self) -> None: ...

    async def attend(self, *, reading: bool) -> None:
        """Called at each turn of the owner's loop."""

    async def measure(self, streams: Streams, finalized_ms: int | None = None) -> None:
        """Take the releases that are due, or with a time, close every window that has begun."""

    def outbox(self, shard: int) -> Outbox:
        """What the shard's next checkpoint must hold."""

    def mark(self, stream: Stream) -> PlansMark | None: ...

    def awaits_checkpoint(self, streams: Streams) -> bool: ...

    async def clear(self, streams: Streams, saved: Mapping[int, Outbox]) -> None:
        """These outboxes are on disk and Kafka has their receipts, so they may go out."""

    @property
    def full(self) -> bool:
        """Reading must pause, so that memory stays bounded."""

    @property
    def estimating(self) -> bool: ...

    @property
    def unsent(self) -> int: ...


class Scale(Protocol):
    """It lasts for one connection to Kafka."""

    # The consumer group's rule for dealing partitions out.
    assignor: object
    # Why a member that was dealt nothing stands by, and why one without all cannot finalize.
    idle_reason: str
    not_alone: str

    def raise_failure(self) -> None: ...

    @property
    def failed(self) -> bool:
        """Whether `raise_failure` would."""

    def deal(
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
        """Blocks. The stores are locked."""

    def outlet(self, restored: Restored) -> Outlet: ...

    async def drain(self, stopping: asyncio.Event) -> bool:
        """After finalizing, waits for the releases to reach the sinks. Says whether they did."""
