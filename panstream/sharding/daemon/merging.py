"""The merger's loop: gather, add up, estimate, save, and only then publish."""

import contextlib
import logging
import math
from collections.abc import Callable
from pathlib import Path

import msgspec

from panstream.daemon.context import Context
from panstream.daemon.poller import Poller
from panstream.daemon.publish.latest import Latest
from panstream.daemon.publish.publisher import Publisher
from panstream.daemon.status import Ownership
from panstream.daemon.threads import JobThread
from panstream.sharding.state import merger_state
from panstream.sharding.state.merger_state import MergerState
from panstream.sharding.state.plan_book import PlanBook
from panstream.sharding.windows.gathering import Gathering, Marks
from panstream.sharding.windows.reports import from_record
from panstream.state.disk import Fence, FencedError
from panstream.state.sealing import DamagedError
from panstream.windows.sizing import learnt

log = logging.getLogger(__name__)
# A longer gap between two looks at the topic is the merger's own, and no shard's silence.
_LONGEST_TICK_SECONDS = 2.0


class Merging:
    """Merges for as long as its caller has the lock of `folder`, whose fence this is."""

    def __init__(
        self, context: Context, book: PlanBook, folder: Path, fence: Fence, poller: Poller
    ) -> None:
        self._context, self._clock = context, context.clock
        self._book, self._folder, self._fence = book, folder, fence
        self._topic = context.config.kafka.reports_topic
        saved, index = _load(folder), book.index()
        # The plans know which windows were released even if the merger's own state is gone.
        for name, page in index.pages.items():
            marks = saved.marks.setdefault(name, Marks())
            marks.through_ms = max(marks.through_ms, page.merged_through_ms)
        self._first_offset = saved.offset if saved.topic == self._topic else 0
        self._gathering = Gathering(saved.marks, index.first_shards)
        self._inbox = Inbox(poller, index.id, self._gathering)
        self._ownership = Ownership(Latest(context.config))
        self._publisher = Publisher(context, saved.outbox, self._ownership.latest)
        self._thread = JobThread("merger")
        self._sizes = {name: page.sizes for name, page in index.pages.items() if page.sizes}
        self._retired_ms: dict[str, int] = {}
        self._silent: set[int] = set()
        self._saved_at, self._unsent_on_disk = -math.inf, False
        # All that was in the topic at this time has reached the sinks, or waits for some shard.
        self.idle_since = -math.inf
        self.working = True

    async def run(self, on_progress: Callable[[], None]) -> None:
        context, sharded = self._context, self._context.status.sharded
        assert sharded
        await self._inbox.start_at(self._first_offset)
        log.info("merging the shards' sums from %s", self._topic)
        async with self._publisher.running():
            config, sharded.merger = None, self._ownership
            try:
                while True:
                    if config is not context.config:
                        config = context.config
                        await self._publisher.follow_config()
                    await self._step()
                    sharded.silence_seconds = self._inbox.silence_seconds()
                    on_progress()
            finally:
                sharded.merger, sharded.silence_seconds = None, {}
                self._thread.close()
                # It only spares the sinks some repeats.
                with contextlib.suppress(OSError, FencedError):
                    merger_state.save(self._folder, self._fence, self._state())

    async def _step(self) -> None:
        publisher = self._publisher
        publisher.raise_failure()
        caught_up = await self._inbox.read()
        released_all = caught_up and await self._release()
        age_ms = 1000 * (self._clock.monotonic() - self._saved_at)
        delivered = self._unsent_on_disk and not publisher.unsent
        old = age_ms >= self._context.config.state.checkpoint_every_ms
        if publisher.awaits_checkpoint or delivered or old:
            await self._save()
        self._ownership.unsent, self._ownership.backlog = publisher.unsent, publisher.backlog
        self.working = publisher.estimating or not caught_up
        if released_all and not publisher.unsent:
            self.idle_since = self._inbox.read_as_of

    async def _release(self) -> bool:
        """Submits what is ready, with no await after marking it. Says if nothing is left."""
        queries = {query.name: query for query in self._context.config.queries}
        ready = self._gathering.release(self._note_silence())
        while not self._publisher.full:
            if (groups := next(ready, None)) is None:
                return True
            self._publisher.submit(groups)
            name = groups[0].plan.query
            is_guide = groups[0].final and not self._gathering.was_empty[name]
            query = queries.get(name)
            if is_guide and query and (query.top or len(groups) == len(query.groups)):
                before = self._sizes.get(name)
                if sizes := await self._thread.run(learnt, query, before, groups):
                    self._sizes[name] = sizes
        return False

    def _note_silence(self) -> set[int]:
        limit = self._context.config.kafka.shard_timeout_ms / 1000
        silent = {n for n, seconds in self._inbox.silence_seconds().items() if seconds >= limit}
        if silent - self._silent:
            log.warning(
                "shards %s have not reported for %g s (kafka.shard_timeout); releases go on "
                "without them, flagged partial",
                *(sorted(silent - self._silent), limit),
            )
        if self._silent - silent:
            log.info("shards %s report again", sorted(self._silent - silent))
        self._silent = silent
        return silent

    async def _save(self) -> None:
        """Saves the merger's state, then the plans' copy of its progress, and then publishes."""
        state = self._state()
        await self._thread.run(merger_state.save, self._folder, self._fence, state)
        through_ms = {name: marks.through_ms for name, marks in state.marks.items()}
        if through_ms != self._retired_ms:
            await self._thread.run(self._book.retire, through_ms, self._sizes)
            self._retired_ms = through_ms
        await self._publisher.clear(state.outbox)
        self._saved_at, self._unsent_on_disk = self._clock.monotonic(), bool(state.outbox.unsent)

    def _state(self) -> MergerState:
        offset = self._gathering.first_offset
        return MergerState(
            topic=self._topic,
            offset=self._inbox.position if offset is None else offset,
            marks=self._gathering.marks,
            outbox=self._publisher.outbox(),
        )


class Inbox:
    """Reads the shards' messages. It counts silence only while it has read everything."""

    def __init__(self, poller: Poller, plans_id: str, gathering: Gathering) -> None:
        self._poller = poller
        (self._partition,) = poller.partitions
        self._plans_id, self._gathering = plans_id, gathering
        # All that was in the topic at this time has been read.
        self.read_as_of = -math.inf
        self._listened, self._ticked_at = 0.0, poller.clock.monotonic()
        self._heard_at: dict[int, float] = {}

    @property
    def position(self) -> int:
        return self._poller.positions[self._partition]

    async def start_at(self, offset: int) -> None:
        """Seeks to the offset, or to the start. A loss shows later, as a part that never came."""
        extent = (await self._poller.extents())[self._partition]
        if not extent.first <= offset <= extent.end:
            log.info(
                "%s no longer has offset %d; reading it from its start", self._partition, offset
            )
            offset = extent.first
        self._poller.seek(self._partition, offset)

    async def read(self) -> bool:
        """Fetches once. Returns whether that has brought in all that was there before."""
        for rows in (await self._poller.fetch(paused=())).values():
            for row in rows:
                self._take(row.value or b"", row.offset)
        self._poller.require_answers()
        if not self._poller.caught_up:
            return False
        now = self._poller.clock.monotonic()
        self._listened += min(now - self._ticked_at, _LONGEST_TICK_SECONDS)
        # The answer was asked for after the one before it had come.
        self.read_as_of, self._ticked_at = self._ticked_at, now
        return True

    def silence_seconds(self) -> dict[int, float]:
        """How long each shard has been silent, at most since the merger learnt that it exists."""
        return {
            shard: self._listened - self._heard_at.setdefault(shard, self._listened)
            for shard in range(self._gathering.shards)
        }

    def _take(self, value: bytes, offset: int) -> None:
        try:
            if message := from_record(value, self._plans_id):
                self._gathering.take(message, offset)
                self._heard_at[message.shard] = self._listened
        except (msgspec.DecodeError, ValueError):
            log.warning("%s: offset %d is no usable message; skipping it", self._partition, offset)


def _load(folder: Path) -> MergerState:
    try:
        return merger_state.load(folder)
    except DamagedError as error:
        log.warning("%s; going on from the plans and the topic, without its unsent releases", error)
        return MergerState()
