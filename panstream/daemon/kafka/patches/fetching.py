"""Makes aiokafka's `getmany` give each partition's records as one `Piece`, of bounded size.

aiokafka would unpack each batch whole, and it raises at every attempt on a header key that is not
UTF-8 and on a transaction marker that compaction has emptied. So it only fetches, and `pieces`
reads what it fetched. This relies on its private parts.
"""

import io
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.protocol.fetch import FetchRequest

from panstream.daemon.kafka.patches.receiving import forget_frames
from panstream.daemon.kafka.pieces import PartitionData, Piece, Reading, pieces

# Of all partitions together. The rest stays packed until the next call.
_MOST_UNPACKED_BYTES = 32 << 20


@dataclass
class _UnpackingLimit:
    reading: Reading
    unpacked_bytes: int = _MOST_UNPACKED_BYTES


_limit: ContextVar[_UnpackingLimit] = ContextVar("limit")


def patch_fetching() -> None:
    """Replaces aiokafka's parsing of fetched records, for the whole process."""
    fetcher.MemoryRecords = _Buffer
    fetcher.PartitionRecords = _Fetched
    fetcher.FetchResult = _Result
    for request in FetchRequest._CLASSES:
        partition = request.RESPONSE_TYPE.SCHEMA.fields[-1].array_of.fields[-1].array_of
        partition.fields = (*partition.fields[:-1], _InPlace)


async def take(consumer: AIOKafkaConsumer, reading: Reading) -> dict[TopicPartition, Piece]:
    """Takes the records that have come. It waits only during a rebalance."""
    _limit.set(_UnpackingLimit(reading))
    fetched = await consumer.getmany()
    return {handle: piece for handle, (piece,) in fetched.items()}


def drop_prefetched(consumer: AIOKafkaConsumer) -> None:
    """Drops raw records, to be fetched again. aiokafka keeps a paused partition's for ever."""
    forget_frames()
    if owner := consumer._fetcher:
        for handle, result in list(owner._records.items()):
            if isinstance(result, _Result):
                del owner._records[handle]
        owner._notify(owner._wait_consume_future)


class _InPlace:
    """Leaves a partition's batches in the buffer that they came in."""

    @staticmethod
    def decode(file: io.BytesIO) -> PartitionData:
        size, start = max(int.from_bytes(file.read(4), signed=True), 0), file.tell()
        data = file.getvalue()  # no copy, since nothing was written
        if file.seek(start + size) > len(data):
            raise ValueError("the answer is cut off")
        return PartitionData(data, start, start + size)

    @staticmethod
    def repr(answer: PartitionData) -> str:
        return f"{answer.end - answer.start} bytes"


class _Buffer:
    def __init__(self, answer: PartitionData) -> None:
        self.answer = answer

    def has_next(self) -> bool:
        return self.answer.has_whole_batch

    def size_in_bytes(self) -> int:
        return self.answer.end - self.answer.start


class _Fetched:
    def __init__(self, _handle: Any, buffer: _Buffer, aborted: Any, offset: int, *_: Any) -> None:
        self.answer, self.aborted, self.next_fetch_offset = buffer.answer, aborted or (), offset


class _Result(fetcher.FetchResult):  # type: ignore[misc]
    _partition_records: Any
    _pieces: Iterator[Piece] | None = None

    def getall(self, max_records: int | None = None) -> list[Piece]:
        limit, fetched = _limit.get(), self._partition_records
        if not self.check_assignment(self._topic_partition) or limit.unpacked_bytes <= 0:
            return []
        self._pieces = self._pieces or pieces(
            fetched.answer, fetched.next_fetch_offset, fetched.aborted, limit.reading
        )
        piece = next(piece for piece in self._pieces if piece.records or piece.is_last)
        limit.unpacked_bytes -= piece.unpacked_bytes
        fetched.next_fetch_offset = piece.next_offset
        self._update_position()
        if piece.is_last:
            self._partition_records = None
        return [piece]
