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

from panstream.daemon.kafka.pieces import Answer, Piece, Reading, pieces

# Of all partitions together. The rest stays packed until the next call.
_MOST_UNPACKED_BYTES = 32 << 20
# Beside aiokafka's own two kinds of connection.
_FETCHING = 2


@dataclass
class _Allowance:
    reading: Reading
    unpacked_bytes: int = _MOST_UNPACKED_BYTES


_allowance: ContextVar[_Allowance] = ContextVar("allowance")


def patch_fetching() -> None:
    """For the whole process."""
    fetcher.MemoryRecords = _Buffer
    fetcher.PartitionRecords = _Fetched
    fetcher.FetchResult = _Result
    for request in FetchRequest._CLASSES:
        partition = request.RESPONSE_TYPE.SCHEMA.fields[-1].array_of.fields[-1].array_of
        partition.fields = (*partition.fields[:-1], _InPlace)


def fetch_apart(consumer: AIOKafkaConsumer) -> None:
    """A broker answers in order, so other requests would wait for a fetch that is gathering."""
    send = consumer._client.send

    def routed(node: int, request: Any, **options: Any) -> Any:
        if isinstance(request, FetchRequest):
            options["group"] = _FETCHING
        return send(node, request, **options)

    consumer._client.send = routed


def gather(consumer: AIOKafkaConsumer, least_bytes: int, most_ms: int) -> None:
    """From the next fetch on, a broker waits for so much, or for so long."""
    consumer._fetcher._fetch_min_bytes = least_bytes
    consumer._fetcher._fetch_max_wait_ms = most_ms


async def take(
    consumer: AIOKafkaConsumer, timeout_ms: int, reading: Reading
) -> dict[TopicPartition, Piece]:
    _allowance.set(_Allowance(reading))
    fetched = await consumer.getmany(timeout_ms=timeout_ms)
    return {handle: piece for handle, (piece,) in fetched.items()}


def drop_prefetched(consumer: AIOKafkaConsumer) -> None:
    """It is fetched again. aiokafka would keep a paused partition's raw records for ever."""
    if owner := consumer._fetcher:
        for handle, result in list(owner._records.items()):
            if isinstance(result, _Result):
                del owner._records[handle]
        owner._notify(owner._wait_consume_future)


class _InPlace:
    """Leaves a partition's batches in the buffer that they came in."""

    @staticmethod
    def decode(file: io.BytesIO) -> Answer:
        size, start = max(int.from_bytes(file.read(4), signed=True), 0), file.tell()
        data = file.getvalue()  # no copy, since nothing was written
        if file.seek(start + size) > len(data):
            raise ValueError("the answer is cut off")
        return Answer(data, start, start + size)

    @staticmethod
    def repr(answer: Answer) -> str:
        return f"{answer.end - answer.start} bytes"


class _Buffer:
    def __init__(self, answer: Answer) -> None:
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
        allowance, fetched = _allowance.get(), self._partition_records
        if not self.check_assignment(self._topic_partition) or allowance.unpacked_bytes <= 0:
            return []
        self._pieces = self._pieces or pieces(
            fetched.answer, fetched.next_fetch_offset, fetched.aborted, allowance.reading
        )
        piece = next(piece for piece in self._pieces if piece.records or piece.is_last)
        allowance.unpacked_bytes -= piece.unpacked_bytes
        fetched.next_fetch_offset = piece.next_offset
        self._update_position()
        if piece.is_last:
            self._partition_records = None
        return [piece]
