"""Every use of aiokafka's private parts. pyproject.toml pins the versions that they hold for."""

import asyncio
import functools
import logging
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka import client as client_module
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException, KafkaConnectionError, UnknownError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record import default_records, memory_records
from aiokafka.record.util import decode_varint

from panstream.daemon.kafka.patches.receiving import patch_receiving
from panstream.daemon.kafka.record_batches import RawBatch, Record, Records, raw_batches, split
from panstream.input.native import compiled

log = logging.getLogger(__name__)

# Of one partition, at one fetch. The batches beyond it are fetched again.
_MOST_UNPACKED_BYTES = 4 << 20

_may_create_topics = ContextVar("may_create_topics", default=True)


@functools.cache
def patch_fetcher() -> None:
    """Make `getmany` give each partition's records as one `Records`, whatever their headers.

    Unpatched, a header key that is not UTF-8 raises on every attempt, so one record would stop its
    partition for good. The patch is process-wide. Checking CRCs, and skipping aborted and control
    batches, are still aiokafka's to do.
    """
    fetcher.MemoryRecords = _Buffer
    fetcher.PartitionRecords = _PartitionRecords
    patch_receiving()
    if not compiled.AVAILABLE:
        log.info("installed without a C compiler, so reading will be several times slower")


def forbid_creating_topics(consumer: AIOKafkaConsumer) -> None:
    """Unpatched, asking about a topic that has been deleted makes the broker create it again."""
    update = consumer._client._metadata_update

    async def without_creating(*arguments: Any) -> Any:
        token = _may_create_topics.set(False)
        try:
            return await update(*arguments)
        finally:
            _may_create_topics.reset(token)

    client_module.MetadataRequest = lambda topics: MetadataRequest(topics, _may_create_topics.get())
    consumer._client._metadata_update = without_creating


async def refresh_metadata(consumer: AIOKafkaConsumer) -> None:
    """A change in the partitions also starts a rebalance."""
    if not await consumer._client.force_metadata_update():
        raise KafkaConnectionError("no broker answered")


async def committed_with_metadata(
    consumer: AIOKafkaConsumer, handles: Collection[TopicPartition]
) -> dict[TopicPartition, tuple[int, str | None]]:
    """aiokafka's own request takes an error about the whole group for "no offsets".

    A stale state folder would then pass for current, so every partition must be answered.
    """
    coordinator = consumer._coordinator
    await coordinator.ensure_coordinator_known()
    topics = {handle.topic for handle in handles}
    asked = [(topic, [h.partition for h in handles if h.topic == topic]) for topic in topics]
    response = await coordinator._send_req(OffsetFetchRequest(coordinator.group_id, asked))
    answers = {TopicPartition(t, row[0]): row[1:] for t, rows in response.topics for row in rows}
    for code in [getattr(response, "error_code", 0), *(row[-1] for row in answers.values())]:
        if code:
            raise for_code(code)()
    if answers.keys() != set(handles):
        raise UnknownError
    return {handle: (row[0], row[-2]) for handle, row in answers.items() if row[0] >= 0}


def drop_prefetched(consumer: AIOKafkaConsumer) -> None:
    """aiokafka keeps raw records for partitions that are paused, or that it has lost."""
    if fetching := consumer._fetcher:
        wanted = consumer.assignment() - consumer.paused()
        for handle in fetching._records.keys() - wanted:
            del fetching._records[handle]
        fetching._notify(fetching._wait_consume_future)


async def abandon(client: AIOKafkaConsumer | AIOKafkaProducer) -> None:
    """Finish a `stop` that failed or hung: end the client's tasks and close its connections."""
    is_consumer = isinstance(client, AIOKafkaConsumer)
    owners = [client._coordinator, client._fetcher] if is_consumer else [client._sender]
    members = [value for owner in owners if owner for value in vars(owner).values()]
    members += getattr(getattr(client, "_fetcher", None), "_pending_tasks", ())
    for task in members:
        if isinstance(task, asyncio.Task):
            task.cancel()
    await (client._client if is_consumer else client.client).close()


class _Buffer:
    """aiokafka's MemoryRecords, with the bytes kept for a second attempt."""

    def __init__(self, data: bytes) -> None:
        records = memory_records.MemoryRecords(data)
        self.data = data
        self.has_next = records.has_next
        self.next_batch = records.next_batch
        self.size_in_bytes = records.size_in_bytes


class _RawBuffer:
    def __init__(self, data: bytes, batches: list[RawBatch]) -> None:
        self._data, self._batches = data, batches[::-1]
        self._last: RawBatch | None = None
        self._unpacked_bytes = 0

    def has_next(self) -> bool:
        if self._last and self._last.unpacked:
            self._unpacked_bytes += len(self._last.unpacked)
        return bool(self._batches) and self._unpacked_bytes < _MOST_UNPACKED_BYTES

    def next_batch(self) -> Any:
        batch = self._last = self._batches.pop()
        if batch.is_control_batch:
            return default_records.DefaultRecordBatch(self._data[batch.start : batch.end])
        return batch


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int
    _aborted_transactions: list[tuple[int, int]]
    _records: Any

    def _unpack_records(self) -> Iterator[Records]:
        data, first_offset = self._records.data, self.next_fetch_offset
        if compiled.AVAILABLE and (batches := raw_batches(data)):
            self._records = _RawBuffer(data, batches)
            list(super()._unpack_records())
            records = split(data, [batch for batch in batches if batch.wanted])
            records = records.between(first_offset, self.next_fetch_offset)
        else:
            records = Records.of(self._one_by_one())
        if records:
            yield records

    def _one_by_one(self) -> list[Record]:
        offset, aborted = self.next_fetch_offset, list(self._aborted_transactions)
        try:
            records = list(super()._unpack_records())
        except (UnicodeDecodeError, CorruptRecordException):
            self.next_fetch_offset, self._aborted_transactions = offset, aborted
            self._aborted_producers.clear()
            self._records = _HeaderlessBuffer(self._records.data)
            records = list(super()._unpack_records())
        return records

    def _consumer_record(self, _partition: object, record: Record) -> Record:
        return record


class _HeaderlessBuffer(memory_records._MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        data = self._next_slice
        batch = super().next_batch()
        return _HeaderlessBatch(data) if data[self.MAGIC_OFFSET] >= 2 else batch


class _HeaderlessBatch(default_records._DefaultRecordBatchPy):  # type: ignore[misc]
    _pos: int

    def _read_msg(self) -> Record:
        length, place = decode_varint(self._buffer, self._pos)
        self._pos = place + length
        time_delta, place = decode_varint(self._buffer, place + 1)  # past the attributes byte
        offset_delta, place = decode_varint(self._buffer, place)
        key, place = self._bytes_at(place)
        value, _ = self._bytes_at(place)
        appended = self.timestamp_type == self.LOG_APPEND_TIME
        timestamp = self.max_timestamp if appended else self.first_timestamp + time_delta
        return Record(self.base_offset + offset_delta, timestamp, key, value)

    def _bytes_at(self, place: int) -> tuple[bytes | None, int]:
        size, place = decode_varint(self._buffer, place)
        if size < 0:
            return None, place
        return bytes(self._buffer[place : place + size]), place + size
