"""Membership of the group in `sharded` mode: own the shards that are dealt, and offer to merge."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Collection, Iterator

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import InconsistentGroupProtocolError

from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import (
    KafkaUnavailableError,
    connected,
    make_consumer,
    make_producer,
    require_topics,
)
from panstream.daemon.kafka.source import poll
from panstream.daemon.member import Assignment, Member
from panstream.daemon.shards.assignor import ShardAssignor
from panstream.daemon.shards.courier import Courier
from panstream.daemon.shards.merger import Merger
from panstream.daemon.shards.owner import Spell, own
from panstream.daemon.shards.preflight import prepare
from panstream.daemon.shards.source import ShardSource, count_shards
from panstream.daemon.status import Sharded
from panstream.errors import PanstreamError
from panstream.state.plan_book import PlanBook, PlansUnavailableError
from panstream.state.shard_folders import ShardFolders
from panstream.state.store import Store
from panstream.windows.shards.engine import UndecodedFieldsError

log = logging.getLogger(__name__)

_CHECK_SECONDS, _LOCK_RETRY_SECONDS = 5.0, 1.0
_NOT_ALONE = "other workers hold shards; stop them all, then finalize"


class ShardMember(Member):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.status.sharded = Sharded()
        self._folders = ShardFolders(context.config.state)
        self._problems: dict[str, str | None] = {}
        self._tried_locks_at = -math.inf

    async def _session(self) -> bool:
        context = self._context
        self._problems = {"shards": context.status.problem or "starting"}
        try:
            book = await prepare(context.config, context.worker)
            merger = Merger(context, book, lambda problem: self._note("merger", problem))
            async with merger.running():
                if await self._take_part(book, merger):
                    return await merger.drain(self._stopping)
                return False
        except PlansUnavailableError as error:
            raise KafkaUnavailableError(str(error)) from None
        except KafkaUnavailableError as error:
            if InconsistentGroupProtocolError.message not in str(error):
                raise
            raise KafkaUnavailableError(
                "the group's other members differ in state.dir (all must share one), events.user, "
                "or kafka.scale, topics, partitioner or shard_topic"
            ) from None

    async def _take_part(self, book: PlanBook, merger: Merger) -> bool:
        config, loop = self._context.config, asyncio.get_running_loop()
        kafka, plans_id = config.kafka, (await asyncio.to_thread(book.index)).id
        async with (
            connected(make_producer(kafka), kafka) as producer,
            connected(make_consumer(kafka, ShardAssignor(config, plans_id)), kafka) as consumer,
        ):
            courier = Courier(producer, kafka.reports_topic, plans_id)
            assignment, checked_at = Assignment(consumer), loop.time()
            consumer.subscribe(list(kafka.topics), listener=assignment)
            while not self._stopping.is_set():
                merger.raise_failure()
                await poll(consumer)
                if loop.time() - checked_at > _CHECK_SECONDS:
                    await require_topics(consumer, kafka)
                    checked_at = loop.time()
                if not assignment.current:
                    continue
                if not consumer.assignment():
                    self._stand_by()
                    continue
                async with assignment.in_use:
                    if await self._own_shards(consumer, assignment, book, courier, merger):
                        return True
        return False

    def _stand_by(self) -> None:
        if self._context.finalize:
            raise PanstreamError(_NOT_ALONE)
        if self._problems["shards"]:
            log.info("standing by: there are more workers than shards")
        self._note("shards", None)

    async def _own_shards(
        self,
        consumer: AIOKafkaConsumer,
        assignment: Assignment,
        book: PlanBook,
        courier: Courier,
        merger: Merger,
    ) -> bool:
        """A shard whose lock a frozen worker still holds keeps no other shard waiting."""
        context = self._context
        count = await count_shards(consumer, context.config.kafka)
        dealt = {handle.partition for handle in consumer.assignment()}
        if not assignment.current:
            return False
        with self._locking(dealt) as stores:
            withheld = sorted(dealt - stores.keys())
            problem = f"another process holds shards {withheld}" if withheld else None
            if context.finalize and len(stores) < count:
                raise PanstreamError(_NOT_ALONE)
            if not stores:
                self._note("shards", problem)
                await asyncio.sleep(_LOCK_RETRY_SECONDS)
                return False
            spell = Spell(
                source=ShardSource(consumer, context.config.kafka, stores),
                book=book,
                courier=courier,
                stores=stores,
                count=count,
                must_leave=lambda: (
                    self._stopping.is_set()
                    or not assignment.current
                    or merger.failed
                    or self._any_freed(withheld)
                ),
                note_problem=lambda failure: self._note("shards", failure or problem),
            )
            try:
                with context.owning():
                    return await own(context, spell)
            except UndecodedFieldsError:
                log.info("another worker's plan reads other fields; reading again to decode them")
                return False
            finally:
                consumer.pause(*consumer.assignment())

    @contextlib.contextmanager
    def _locking(self, shards: Collection[int]) -> Iterator[dict[int, Store]]:
        stores: dict[int, Store] = {}
        try:
            for shard in sorted(shards):
                store = self._folders.store(shard)
                try:
                    store.prepare()
                    if store.try_lock():
                        stores[shard] = store
                except OSError as error:
                    raise PlansUnavailableError(
                        f"cannot write to {error.filename}: {error.strerror}"
                    ) from None
            yield stores
        finally:
            for store in stores.values():
                store.unlock()

    def _any_freed(self, shards: Collection[int]) -> bool:
        if not shards or time.monotonic() - self._tried_locks_at < _LOCK_RETRY_SECONDS:
            return False
        self._tried_locks_at = time.monotonic()
        with self._locking(shards) as stores:
            return bool(stores)

    def _note(self, role: str, problem: str | None) -> None:
        """The worker is ready when neither its shards nor its merger has a problem."""
        status, self._problems[role] = self._context.status, problem
        if problem:
            status.set_problem(problem)
        else:
            status.problem = next(filter(None, self._problems.values()), None)
