"""The role of merger: whichever worker holds its lock adds up the shards' sums and publishes."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator

from aiokafka import TopicPartition

from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_lone_consumer
from panstream.daemon.kafka.source import KafkaSource, assign_paused
from panstream.daemon.poller import Poller
from panstream.errors import PanstreamError
from panstream.sharding.daemon.merging import Merging
from panstream.sharding.daemon.reporter import PARTITION
from panstream.sharding.state.plan_book import PlanBook, PlansUnavailableError, ShardFolders
from panstream.state import disk
from panstream.state.disk import Fence, FencedError, Lock

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_FINAL_DELIVERY_SECONDS = 30


class Merger:
    """Keeps offering to merge. The role moves when its holder lets go, not with a rebalance."""

    def __init__(self, context: Context, book: PlanBook) -> None:
        assert context.status.sharded
        self._context, self._clock, self._sharded = context, context.clock, context.status.sharded
        self._book = book
        self._note_problem = functools.partial(context.status.set_problem, role="merger")
        self._folder = ShardFolders(context.config.state).merger
        self._task: asyncio.Task[None] | None = None
        self._merging: Merging | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._task = asyncio.create_task(self._keep_offering())
        try:
            yield
        finally:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
            self._sharded.merger_elsewhere = False
            self._note_problem(None)

    @property
    def failed(self) -> bool:
        return bool(self._task and self._task.done())

    def raise_failure(self) -> None:
        if self._task and self._task.done():
            self._task.result()

    async def drain(self, stopping: asyncio.Event) -> bool:
        """Waits, for `--finalize`, until all that the shards have sent has reached the sinks."""
        asked_at = busy_at = self._clock.monotonic()
        while not stopping.is_set():
            self.raise_failure()
            merging = self._merging
            if merging and merging.idle_since > asked_at:
                return True
            if merging and merging.working:
                busy_at = self._clock.monotonic()  # only the sinks' time counts against the limit
            if self._clock.monotonic() - busy_at > _FINAL_DELIVERY_SECONDS:
                raise PanstreamError(
                    "the windows are closed, but their releases did not reach every sink; "
                    "run it again to send them"
                    if merging
                    else f"the windows are closed, but another process holds {self._folder}, "
                    "or it cannot be used; run it again to release them"
                )
            await asyncio.sleep(0.05)
        return False

    async def _keep_offering(self) -> None:
        lock = Lock(self._folder)
        while True:
            try:
                disk.make_private_folder(self._folder)
                self._sharded.merger_elsewhere = not lock.try_acquire()
                if not self._sharded.merger_elsewhere:
                    await self._merge(lock.fence)
                self._note_problem(None)
            except (KafkaUnavailableError, PlansUnavailableError, FencedError) as error:
                self._note_problem(f"cannot merge: {error}")
            except OSError as error:
                self._context.status.checkpoint_failures += 1
                self._note_problem(f"cannot merge in {self._folder}: {error.strerror}")
            finally:
                self._merging = None
                lock.release()
            await asyncio.sleep(_RETRY_SECONDS)

    def _has_work(self) -> bool:
        publishing = self._context.status.publishing
        return bool(self._context.finalize or (publishing and publishing.unsent))

    async def _merge(self, fence: Fence) -> None:
        context, kafka = self._context, self._context.config.kafka
        async with connected(make_lone_consumer(kafka), kafka) as consumer:
            assign_paused(consumer, [TopicPartition(kafka.reports_topic, PARTITION)])
            poller = Poller(KafkaSource(consumer, kafka), kafka, self._clock, self._has_work)
            self._merging = Merging(context, self._book, self._folder, fence, poller)
            await self._merging.run(on_progress=lambda: self._note_problem(None))
