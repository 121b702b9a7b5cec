"""Fetches an assignment's records, and tells from the answers whether more are waiting."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition

from panstream.clock import now_ms
from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.assignment import Assignment
from panstream.daemon.kafka.assignment import Committed as Committed
from panstream.daemon.kafka.assignment import Extent as Extent
from panstream.daemon.kafka.connection import KafkaUnavailableError, call
from panstream.daemon.kafka.patches import fetching, internals
from panstream.daemon.kafka.patches.pacing import Pace
from panstream.daemon.kafka.pieces import Piece, Reading
from panstream.daemon.kafka.record_batches import Records
from panstream.windows.partitions import Partition

POLL_MS = 100
LONGEST_REST_MS = 30_000
# A fetch is answered within a second. A partition without an answer for this long is stalled.
_STALL_MS = 3000
# With no answer from any partition for this long, the brokers are away.
_OUTAGE_MS = 10_000
_NOT_EVENTS = Reading()
_LONGEST_WAIT_MS = 1000
_LEAST_SHARE_BYTES = 1 << 20
# While it waits at leisure, a source asks this often whether its caller is in a hurry.
_GLANCE_MS = 500


@dataclass
class _Contact:
    """When a partition last answered or was resumed, and since when it has had nothing new."""

    heard_ms: int
    # The consumer's stamp on the last answer that was noted. It falls if the clock is set back.
    stamp_ms: int | None
    quiet_since_ms: int | None = None


async def poll(
    consumer: AIOKafkaConsumer, reading: Reading = _NOT_EVENTS
) -> dict[TopicPartition, Piece]:
    """Returns soon even during a rebalance, when `getmany` would wait for the next assignment."""

    async def briefly() -> dict[TopicPartition, Piece]:
        try:
            async with asyncio.timeout(2 * POLL_MS / 1000):
                return await fetching.take(consumer, reading)
        except TimeoutError:
            return {}

    return await call("fetch records", briefly())


class Source(Assignment):
    """The consumer starts paused. Any of its assignment that is not in `partitions` stays so.

    `hurried` says whether its caller has other work waiting. If it `gathers`, the broker holds a
    fetch at the log's end for more records than the first.
    """

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        kafka: KafkaConfig,
        partitions: Collection[Partition] | None = None,
        hurried: Callable[[], bool] = lambda: True,
        *,
        gathers: bool = False,
    ) -> None:
        consumer.pause(*consumer.assignment())
        super().__init__(consumer, kafka, partitions)
        self._states = {
            partition: internals.partition_state(consumer, handle)
            for partition, handle in self._handles.items()
        }
        self._contacts = {partition: self._new_contact(partition) for partition in self._handles}
        self._paused = set(self._handles)
        self.positions: dict[Partition, int] = {}
        self._hurried, self._gathers = hurried, gathers
        self._pace = Pace.of(consumer)
        # Those that have not answered since `caught_up` was last true.
        self._awaited = set(self._handles)
        # Whether the last fetch has left nothing to read, by a fresh answer for every partition.
        self.caught_up = False
        # No answer is expected before this time.
        self._rests_until_ms = 0
        # Fetches last waited for the reader until this time, so their absence was no outage.
        self._full_until_ms = 0
        self._epochs: dict[Partition, int] = {}
        # A new leader may have cut off records that were read, and put others in their place.
        self.newly_led: set[Partition] = set()
        self._set_pace(at_end=False)

    @property
    def pausing(self) -> bool:
        return bool(self._paused)

    def drop_prefetched(self) -> None:
        fetching.drop_prefetched(self._consumer)

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(self._handles[partition], offset)
        self.positions[partition] = offset
        self._hasten()

    def share_fetches(self, partitions: int) -> None:
        """So many partitions advance together. The fewer they are, the more each gives at once."""
        client = self.kafka.client
        share = max(client.fetch_max_bytes // partitions, _LEAST_SHARE_BYTES)
        self._pace.limit_partitions(client.max_partition_fetch_bytes or share)

    def rest(self, duration_ms: int) -> None:
        """Once it has caught up."""
        self._rests_until_ms = now_ms() + duration_ms

    async def is_resting(self) -> bool:
        """Waits out up to a second of the rest."""
        for _ in range(_LONGEST_WAIT_MS // _GLANCE_MS):
            left_ms = self._rests_until_ms - now_ms()  # too much, if the clock was set back
            if not 0 < left_ms <= LONGEST_REST_MS or self._hurried():
                return False
            await asyncio.sleep(min(left_ms, _GLANCE_MS) / 1000)
        return True

    async def fetch(
        self, paused: Collection[Partition], reading: Reading = _NOT_EVENTS
    ) -> dict[Partition, Records]:
        """In a backlog the next fetch goes out at once. At the log's end it waits for this call."""
        self._end_rest()
        self._pause_only(set(paused))
        self._await_afresh()
        if self._pace.full:
            self._full_until_ms = now_ms()
        self._pace.ask()
        polled = await self._await_answers(reading)
        at_end = not self.behind() - self._paused
        self.caught_up = at_end and not (self._awaited or self._paused or self._unread())
        self._set_pace(at_end=at_end, quiet=not polled)
        if self.caught_up:
            self._pace.asking.clear()
        await self.require_same_topics(polled)
        return {partition: piece.records for partition, piece in polled.items() if piece.records}

    def idle(self, active: Collection[Partition]) -> Iterable[tuple[Partition, int]]:
        """Partitions that have answered with no event for `idle_after`, and their last answer."""
        for partition, contact in self._contacts.items():
            if partition in self._paused:
                contact.quiet_since_ms = None
            elif partition in active and contact.quiet_since_ms is not None:
                contact.quiet_since_ms = contact.heard_ms
            since_ms = contact.quiet_since_ms
            if since_ms is None or partition in active:
                continue
            if contact.heard_ms - since_ms >= self.kafka.idle_after_ms:
                yield partition, contact.heard_ms

    def behind(self) -> set[Partition]:
        """Partitions that have more to read and are answering."""
        stalled_ms = now_ms() - _STALL_MS
        return {p for p in self._unread() if self._expected_ms(self._contacts[p]) >= stalled_ms}

    def require_answers(self, within_ms: int = _OUTAGE_MS) -> None:
        heard = [self._contacts[partition].heard_ms for partition in self.partitions - self._paused]
        if heard and now_ms() - max(self._rests_until_ms, self._full_until_ms, *heard) > within_ms:
            brokers = ", ".join(self.kafka.bootstrap_servers)
            raise KafkaUnavailableError(f"Kafka at {brokers} has stopped answering fetches")

    async def _await_answers(self, reading: Reading) -> dict[Partition, Piece]:
        """Until records come, or every partition has answered, or it has been too long."""
        answered, pieces = self._pace.answered, {}
        await asyncio.sleep(0)  # with records buffered, nothing below would let other tasks run
        for _ in range(1 + _LONGEST_WAIT_MS // _GLANCE_MS):
            if pieces := await self._take(reading):
                break
            hurried = self._paused or self._hurried()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout((POLL_MS if hurried else _GLANCE_MS) / 1000):
                    await answered.wait()
            if hurried or answered.is_set():
                pieces = await self._take(reading)
            if pieces or hurried or not self._awaited:
                break
        return pieces

    async def _take(self, reading: Reading) -> dict[Partition, Piece]:
        polled = await poll(self._consumer, reading)
        pieces = {Partition(*handle): piece for handle, piece in polled.items()}
        for partition, piece in pieces.items():
            self.positions[partition] = piece.next_offset
            if piece.leader_epoch > self._epochs.setdefault(partition, piece.leader_epoch):
                self._epochs[partition] = piece.leader_epoch
                self.newly_led.add(partition)
        self._note_answers()
        return pieces

    def _unread(self) -> set[Partition]:
        """Partitions whose last answer showed more than has been read, or that gave none."""
        ends = ((partition, state.lso) for partition, state in self._states.items())
        return {part for part, end in ends if end is None or self.positions[part] < end}

    def _await_afresh(self) -> None:
        if self.caught_up:
            self._note_answers()  # one that came during a rest says nothing of the present
            self._awaited, self.caught_up = set(self._handles), False

    def _end_rest(self) -> None:
        self._rests_until_ms = min(self._rests_until_ms, now_ms())

    def _hasten(self) -> None:
        self._await_afresh()
        self._end_rest()
        self._set_pace(at_end=False)

    def _expected_ms(self, contact: _Contact) -> int:
        """Since when its next answer has been due."""
        return max(contact.heard_ms, self._rests_until_ms)

    def _set_pace(self, *, at_end: bool, quiet: bool = False) -> None:
        client = self.kafka.client
        least_bytes = client.fetch_min_bytes if at_end and self._gathers else 1
        wait_ms = client.fetch_max_wait_ms
        if self._paused or not at_end:
            # A partition that is resumed must wait for the fetch that is under way.
            wait_ms = min(wait_ms, POLL_MS)
        elif quiet:
            # The first record ends this wait.
            least_bytes, wait_ms = 1, min(2 * wait_ms, _LONGEST_WAIT_MS)
        self._pace.least_bytes, self._pace.most_ms = least_bytes, wait_ms

    def _new_contact(self, partition: Partition) -> _Contact:
        return _Contact(now_ms(), self._states[partition].timestamp)

    def _note_answers(self) -> None:
        if self._pace.answered.is_set():
            self._pace.answered.clear()
            for partition in self._handles.keys() - self._paused:
                self._note_answer(partition)

    def _note_answer(self, partition: Partition) -> None:
        state, contact = self._states[partition], self._contacts[partition]
        if (answered_ms := state.timestamp) == contact.stamp_ms:
            return
        self._awaited.discard(partition)
        self._note_end(partition, state.lso or 0)
        # Not the last stable offset: an open transaction may yet commit its events.
        if self.positions[partition] < state.highwater:
            contact.quiet_since_ms = None
        elif contact.quiet_since_ms is None or answered_ms - self._expected_ms(contact) > _STALL_MS:
            contact.quiet_since_ms = answered_ms  # an outage is not silence
        contact.heard_ms = contact.stamp_ms = answered_ms

    def _pause_only(self, paused: set[Partition]) -> None:
        self._consumer.pause(*(self._handles[partition] for partition in paused - self._paused))
        for partition in self._paused - paused:
            self._consumer.resume(self._handles[partition])
            self._contacts[partition] = self._new_contact(partition)
            self._hasten()
        self._paused = paused
