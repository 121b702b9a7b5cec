"""Membership of the consumer group: connect, stand by, own the state, and start over on trouble."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Collection, Iterator

from aiokafka import AIOKafkaConsumer

from panstream.daemon.context import Context
from panstream.daemon.kafka.assignment import count_partitions
from panstream.daemon.kafka.connection import (
    KafkaUnavailableError,
    connected,
    make_consumer,
    require_topics,
)
from panstream.daemon.kafka.group import Assignment
from panstream.daemon.kafka.patches import fetching, internals
from panstream.daemon.kafka.source import POLL_MS, Source, poll
from panstream.daemon.owner import Tenure, own
from panstream.daemon.preflight import takeover_problem
from panstream.daemon.scale import Scale
from panstream.daemon.single import Single
from panstream.errors import PanstreamError
from panstream.input.registry.client import forget_lookups
from panstream.sharding.daemon.scale import Shards
from panstream.sharding.windows.engine import UndecodedFieldsError
from panstream.state import hygiene
from panstream.state.disk import FencedError
from panstream.state.store import Store
from panstream.windows.partitions import Partition

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 5.0
_CHECK_SECONDS, _LOCK_RETRY_SECONDS = 5.0, 0.5


class Member:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._stopping = asyncio.Event()
        self._task: asyncio.Task[bool] | None = None
        self._consumer: AIOKafkaConsumer | None = None
        self._tried_locks_at = -math.inf
        # Whether a standby has lately compared its state folder with the group's.
        self._vetted = False

    def stop(self) -> None:
        """An owner checkpoints first. Anything else is dropped where it stands."""
        if self._task and not self._context.owned and not self._stopping.is_set():
            self._task.cancel()
        self._stopping.set()

    async def run(self) -> bool:
        """Until stopped or finalized. Returns whether it finalized."""
        internals.patch_fetcher()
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
        """An owner sweeps at each checkpoint. In any other state, a fetch may still come in."""
        context = self._context
        while True:
            await asyncio.sleep(context.config.state.checkpoint_every_ms / 1000)
            if not context.status.ownership:
                self._drop_records()
                await context.worker.run(hygiene.scrub)

    def _drop_records(self) -> None:
        if self._consumer:
            fetching.drop_prefetched(self._consumer)
        forget_lookups()
        hygiene.wipe_thread()

    async def _take_part(self, scale: Scale) -> bool:
        """A client that has raised may have dropped records, so it is never used again."""
        kafka, loop = self._context.config.kafka, asyncio.get_running_loop()
        self._consumer = make_consumer(kafka, scale.assignor)
        async with connected(self._consumer, kafka) as consumer:
            await require_topics(consumer, kafka)
            assignment, checked_at, self._vetted = Assignment(consumer), loop.time(), False
            consumer.subscribe(list(kafka.topics), listener=assignment)
            while not self._stopping.is_set():
                scale.raise_failure()
                await asyncio.sleep(POLL_MS / 1000)
                await poll(consumer)
                if loop.time() - checked_at > _CHECK_SECONDS:
                    await require_topics(consumer, kafka)
                    checked_at, self._vetted = loop.time(), False
                if not assignment.current:
                    self._vetted = False
                    continue
                self._context.status.standing_by = not consumer.assignment()
                if not consumer.assignment():
                    await self._stand_by(scale, consumer)
                    continue
                async with assignment.in_use:
                    if await self._own(scale, consumer, assignment):
                        return True
        return False

    async def _stand_by(self, scale: Scale, consumer: AIOKafkaConsumer) -> None:
        """Ready only if it could take over."""
        config, status = self._context.config, self._context.status
        if self._context.finalize:
            raise PanstreamError(scale.not_alone)
        if self._vetted:
            return
        problem = await takeover_problem(config, scale.store(0), consumer)
        if status.problems["reader"] and not problem:
            log.info("standing by: %s", scale.idle_reason)
        status.set_problem(problem)
        self._vetted = True

    async def _own(self, scale: Scale, consumer: AIOKafkaConsumer, assignment: Assignment) -> bool:
        """A shard whose lock a frozen worker still holds keeps no other shard waiting."""
        context, kafka = self._context, self._context.config.kafka
        counts = await count_partitions(consumer, kafka)
        dealt = scale.deal([Partition(*handle) for handle in consumer.assignment()], counts)
        if not (dealt and assignment.current):
            return False
        with _locking(scale, dealt) as stores:
            withheld = dealt.keys() - stores.keys()
            problem = f"another process holds {scale.name(withheld)}" if withheld else None
            partitions = {part for shard in stores for part in dealt[shard]}
            if not stores:
                context.status.set_problem(problem)
                await asyncio.sleep(_LOCK_RETRY_SECONDS)
                return False
            if context.finalize and len(partitions) < sum(counts.values()):
                raise PanstreamError(scale.not_alone)

            def must_leave() -> bool:
                over = self._stopping.is_set() or not assignment.current or scale.failed
                return over or self._any_freed(scale, withheld)

            def hurried() -> bool:
                ownership = context.status.ownership
                busy = context.finalize or context.proposal or (ownership and ownership.unsent)
                return bool(busy or must_leave())

            source = Source(consumer, kafka, partitions, hurried, gathers=not context.finalize)
            source.share_fetches(max(map(len, dealt.values())))
            try:
                with context.owning():
                    return await own(
                        context, Tenure(scale, source, stores, counts, must_leave, problem)
                    )
            except UndecodedFieldsError:
                log.info("another worker's plan reads other fields; reading again to decode them")
                return False
            finally:
                consumer.pause(*consumer.assignment())
                self._drop_records()

    def _any_freed(self, scale: Scale, shards: Collection[int]) -> bool:
        if not shards or time.monotonic() - self._tried_locks_at < _LOCK_RETRY_SECONDS:
            return False
        self._tried_locks_at = time.monotonic()
        with _locking(scale, shards) as stores:
            return bool(stores)


@contextlib.contextmanager
def _locking(scale: Scale, shards: Collection[int]) -> Iterator[dict[int, Store]]:
    """The stores of those shards whose locks are free."""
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
