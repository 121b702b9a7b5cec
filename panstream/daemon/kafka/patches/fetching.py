"""Makes aiokafka's `getmany` give each partition's records as one `Records`, of bounded size.

aiokafka would unpack each batch whole, and it raises at every attempt on a header key that is not
UTF-8 and on a transaction marker that compaction has emptied. So it only fetches, and `pieces`
reads what it fetched. This relies on its private parts.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.record.memory_records import MemoryRecords

from panstream.daemon.kafka.pieces import Piece, pieces
from panstream.daemon.kafka.record_batches import Records

# Of all partitions together. The rest stays packed until the next call.
_MOST_UNPACKED_BYTES = 32 << 20


@dataclass
class _Allowance:
    most_record_bytes: int
    unpacked_bytes: int = _MOST_UNPACKED_BYTES


_allowance: ContextVar[_Allowance] = ContextVar("allowance")


def patch_fetching() -> None:
    """For the whole process."""
    fetcher.MemoryRecords = _Buffer
    fetcher.PartitionRecords = _Answer
    fetcher.FetchResult = _Result


async def take(
    consumer: AIOKafkaConsumer, timeout_ms: int, most_record_bytes: int
) -> dict[TopicPartition, Records]:
    _allowance.set(_Allowance(most_record_bytes))
    fetched = await consumer.getmany(timeout_ms=timeout_ms)
    return {handle: records for handle, (records,) in fetched.items()}


def drop_begun(consumer: AIOKafkaConsumer) -> None:
    """Frees the answers that have been read in part. Their remainder is fetched again."""
    owner = consumer._fetcher
    for handle, result in list(owner._records.items()):
        if isinstance(result, _Result) and result.pieces:
            del owner._records[handle]
            owner._notify(owner._wait_consume_future)


class _Buffer:
    def __init__(self, data: bytes) -> None:
        records = MemoryRecords(data)
        self.data = data
        self.has_next = records.has_next
        self.size_in_bytes = records.size_in_bytes


class _Answer:
    def __init__(self, _handle: Any, buffer: _Buffer, aborted: Any, offset: int, *_: Any) -> None:
        self.data, self.aborted, self.next_fetch_offset = buffer.data, aborted or (), offset


class _Result(fetcher.FetchResult):  # type: ignore[misc]
    _partition_records: Any
    pieces: Iterator[Piece] | None = None

    def getall(self, max_records: int | None = None) -> list[Records]:
        allowance, answer = _allowance.get(), self._partition_records
        if not self.check_assignment(self._topic_partition) or allowance.unpacked_bytes <= 0:
            return []
        self.pieces = self.pieces or pieces(
            answer.data, answer.next_fetch_offset, answer.aborted, allowance.most_record_bytes
        )
        piece = next(piece for piece in self.pieces if piece.records or piece.is_last)
        allowance.unpacked_bytes -= piece.unpacked_bytes
        answer.next_fetch_offset = piece.next_offset
        self._update_position()
        if piece.is_last:
            self._partition_records = None
        return [piece.records] if piece.records else []
