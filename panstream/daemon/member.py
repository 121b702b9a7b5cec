"""Membership of the consumer group: connect, stand by, own the state, and start over on trouble."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Collection, Iterator

from aiokafka import AIOKafkaConsumer

from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import (
    KafkaUnavailableError,
    connected,
    make_consumer,
    require_topics,
)
from panstream.daemon.kafka.group import RebalanceListener
from panstream.daemon.kafka.patches import fetching
from panstream.daemon.kafka.source import KafkaCommits, KafkaSource, count_partitions, poll
from panstream.daemon.owner import Assignment, own
from panstream.daemon.poller import POLL_MS
from panstream.daemon.preflight import takeover_problem
from panstream.daemon.scale import ScaleMode, Single
from panstream.errors import PanstreamError
from panstream.input.registry.client import forget_lookups
from panstream.sharding.daemon.scale import Shards
from panstream.sharding.windows.engine import LatePlanError, UndecodedFieldsError
from panstream.state import hygiene
from panstream.state.disk import FencedError
from panstream.state.store import Store
from panstream.windows.partitions import Partition

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 5.0
_CHECK_SECONDS, _LOCK_RETRY_SECONDS = 5.0, 0.5


class GroupMember:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._stopping = asyncio.Event()
        self._task: asyncio.Task[bool] | None = None
        self._consumer: AIOKafkaConsumer | None = None
        self._tried_locks_at = -math.inf
        # Whether a standby has lately compared its state folder with the group's.
        self._vetted = False

    def stop(self) -> None:
        """Asks it to stop. An owner checkpoints first, and anything else is dropped at once."""
        if self._task and not self._context.owned and not self._stopping.is_set():
            self._task.cancel()
        self._stopping.set()

    async def run(self) -> bool:
        """Runs until it is stopped or has finalized, and returns whether it finalized."""
        self._task = asyncio.create_task(self._keep_trying())
        sweeper = asyncio.create_task(self._keep_sweeping())
        try:
            return await self._task
        except asyncio.CancelledError:
            if not self._stopping.is_set():
                raise
            return False
        finally:
            sweeper.cancel()

    async def _keep_trying(self) -> bool:
        context, delay = self._context, _FIRST_RETRY_SECONDS
        kind = Shards if context.config.kafka.sharded else Single
        while not self._stopping.is_set():
            try:
                async with kind.open(context) as scale:
                    return await self._take_part(scale) and await scale.drain(self._stopping)
            except (KafkaUnavailableError, FencedError) as error:
                delay = min(2 * delay, _LONGEST_RETRY_SECONDS) if context.status.problem else 0
                delay = max(delay, _FIRST_RETRY_SECONDS)
                context.status.set_problem(str(error))
            finally:
                self._drop_records()
                self._consumer = None
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), delay)
        return False

    async def _keep_sweeping(self) -> None:
        """Wipes what a late fetch may bring to a process that makes no checkpoints."""
        context = self._context
        while True:
            await asyncio.sleep(context.config.state.checkpoint_every_ms / 1000)
            if not context.status.ownership:
                self._drop_records()
                await context.thread.run(hygiene.scrub)

    def _drop_records(self) -> None:
        if self._consumer:
            fetching.drop_prefetched(self._consumer)
        forget_lookups()
        hygiene.wipe_thread()

    async def _take_part(self, scale: ScaleMode) -> bool:
        """Joins with a new client, since one that has raised may have dropped records."""
        kafka, now = self._context.config.kafka, self._context.clock.monotonic
        self._consumer = make_consumer(kafka, scale.assignor)
        async with connected(self._consumer, kafka) as consumer:
            await require_topics(consumer, kafka)
            listener, checked_at, self._vetted = RebalanceListener(consumer), now(), False
            consumer.subscribe(list(kafka.topics), listener=listener)
            while not self._stopping.is_set():
                scale.raise_failure()
                await asyncio.sleep(POLL_MS / 1000)
                await poll(consumer)
                if now() - checked_at > _CHECK_SECONDS:
                    await require_topics(consumer, kafka)
                    checked_at, self._vetted = now(), False
                if not listener.current:
                    self._vetted = False
                    continue
                self._context.status.standing_by = not consumer.assignment()
                if not consumer.assignment():
                    await self._stand_by(scale, consumer)
                    continue
                async with listener.in_use:
                    if await self._own(scale, consumer, listener):
                        return True
        return False

    async def _stand_by(self, scale: ScaleMode, consumer: AIOKafkaConsumer) -> None:
        """Reports ready as a standby, but only if it could take over."""
        config, status = self._context.config, self._context.status
        if self._context.finalize:
            raise PanstreamError(scale.not_alone)
        if self._vetted:
            return
        status.forget_recent()
        problem = await takeover_problem(config, scale.store(0), consumer)
        if status.problems["reader"] and not problem:
            log.info("standing by: %s", scale.idle_reason)
        status.set_problem(problem)
        self._vetted = True

    async def _own(
        self, scale: ScaleMode, consumer: AIOKafkaConsumer, listener: RebalanceListener
    ) -> bool:
        """Owns the assigned shards, but for those whose locks a frozen worker still has."""
        context, kafka = self._context, self._context.config.kafka
        counts = await count_partitions(consumer, kafka)
        shards = scale.shards_of([Partition(*handle) for handle in consumer.assignment()], counts)
        if not (shards and listener.current):
            return False
        with _locking(scale, shards) as stores:
            withheld = shards.keys() - stores.keys()
            problem = f"another process holds {scale.name(withheld)}" if withheld else None
            partitions = {part for shard in stores for part in shards[shard]}
            if not stores:
                context.status.set_problem(problem)
                await asyncio.sleep(_LOCK_RETRY_SECONDS)
                return False
            if context.finalize and len(partitions) < sum(counts.values()):
                raise PanstreamError(scale.not_alone)

            def must_leave() -> bool:
                over = self._stopping.is_set() or not listener.current or scale.failed
                return over or self._any_freed(scale, withheld)

            source = KafkaSource(consumer, kafka, partitions)
            commits = KafkaCommits(consumer, kafka, source.answers)
            source.share_fetches(max(map(len, shards.values())))
            given = Assignment(scale, source, commits, stores, counts, must_leave, problem)
            try:
                with context.owning():
                    return await own(context, given)
            except UndecodedFieldsError:
                log.info("another worker's plan reads other fields; reading again to decode them")
                return False
            except LatePlanError:
                log.info("another worker has just planned a window; reading again to register it")
                return False
            finally:
                consumer.pause(*consumer.assignment())
                self._drop_records()

    def _any_freed(self, scale: ScaleMode, shards: Collection[int]) -> bool:
        now = self._context.clock.monotonic()
        if not shards or now - self._tried_locks_at < _LOCK_RETRY_SECONDS:
            return False
        self._tried_locks_at = now
        with _locking(scale, shards) as stores:
            return bool(stores)


@contextlib.contextmanager
def _locking(scale: ScaleMode, shards: Collection[int]) -> Iterator[dict[int, Store]]:
    """Locks the stores of those shards whose locks are free, and yields them."""
    stores: dict[int, Store] = {}
    try:
        for shard in sorted(shards):
            store = scale.store(shard)
            try:
                store.prepare()
                if store.try_lock():
                    stores[shard] = store
            except OSError as error:
                raise KafkaUnavailableError(
                    f"cannot write to {error.filename}: {error.strerror}"
                ) from None
        yield stores
    finally:
        for store in stores.values():
            store.unlock()
