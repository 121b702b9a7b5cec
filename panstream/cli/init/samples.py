"""The two kinds of sample. Each gives a few whole records, and then many as the daemon would."""

import asyncio
import contextlib
import io
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from panstream.config.kafka import KafkaConfig
from panstream.config.values import Dialect
from panstream.daemon.kafka import connection
from panstream.daemon.kafka.record_batches import RawRecords
from panstream.daemon.kafka.source import KafkaSource, assign_all
from panstream.daemon.poller import Poller
from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.input.files.headers import ColumnPath
from panstream.input.files.parts import Columns, Input, ReadRequest
from panstream.input.files.reading import read_batches
from panstream.input.files.tables import read_pieces
from panstream.input.formats.json_records import json_parser
from panstream.windows.batch import Batch

_NO_HEADER = "neither JSON Lines nor CSV with a header"
_DIALECT_OPTION = "--dialect"
_WHOLE_RECORDS = 2000
_MOST_RECORD_BYTES = 1 << 20
_MOST_TOPIC_RECORDS, _MOST_TOPIC_BYTES, _MOST_TOPIC_SECONDS = 500_000, 256 << 20, 30


class Sample(Protocol):
    name: str

    def records(self, names: Sequence[str]) -> list[Any]:
        """Decoded whole. A table's header is the first line with one of these names, if any is."""

    def batches(self, builder: BatchBuilder) -> Iterator[Batch]: ...


class FileSample:
    def __init__(self, name: str, dialect: Dialect | None) -> None:
        self._dialect = dialect
        self.name = "standard input" if name == "-" else name
        self._data = sys.stdin.buffer.read() if name == "-" else None

    def records(self, names: Sequence[str]) -> list[Any]:
        with contextlib.suppress(PanstreamError):
            return self._first(names)
        return self._first([])

    def batches(self, builder: BatchBuilder) -> Iterator[Batch]:
        return read_batches(self._input(), self.name, builder, dialect_setting=_DIALECT_OPTION)

    def _input(self) -> Input:
        return Path(self.name) if self._data is None else io.BufferedReader(io.BytesIO(self._data))

    def _first(self, names: Sequence[str]) -> list[Any]:
        def every_column(header: Sequence[str]) -> dict[str, ColumnPath]:
            return {name: ColumnPath(column, []) for column, name in enumerate(header) if name}

        records: list[Any] = []
        rules = _MOST_RECORD_BYTES, self._dialect, _DIALECT_OPTION
        # Which lines would count is not known until the user and the time are: `batches` tells.
        request = ReadRequest(every_column, names, _NO_HEADER, *rules, any_counts=lambda _: False)
        for _, piece in read_pieces(self._input(), self.name, request):
            if isinstance(piece, Columns):
                rows = zip(*piece.values.values(), strict=True)
                for _, row in zip(range(_WHOLE_RECORDS), rows, strict=False):
                    records.append(dict(zip(piece.values, row, strict=True)))
            else:
                values = list(piece.values[:_WHOLE_RECORDS])
                records += values if piece.typed else _parsed(values)
            if len(records) >= _WHOLE_RECORDS:
                break
        return records


class TopicSample:
    """The newest records of each partition. It joins no group, and commits nothing."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self.name = f"topic {kafka.topics[0]}"
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        try:
            self._fetched = asyncio.run(_newest(kafka))
        except connection.KafkaUnavailableError as error:
            raise PanstreamError(
                f"{error}. If the brokers need TLS or SASL, save some records as a file, "
                "and give that"
            ) from None

    def records(self, names: Sequence[str]) -> list[Any]:
        each = _WHOLE_RECORDS // (len(self._fetched) or 1) + 1
        return _parsed([value for rows in self._fetched for value in rows[:each].values])

    def batches(self, builder: BatchBuilder) -> Iterator[Batch]:
        decoder = Decoder(builder)
        return (
            decoder.decode(rows.values, rows.keys, rows.times_ms).batch for rows in self._fetched
        )


def _parsed(texts: Sequence[Any]) -> list[Any]:
    return json_parser(None).parse_all(texts, _MOST_RECORD_BYTES)


async def _newest(kafka: KafkaConfig) -> list[RawRecords]:
    (topic,) = kafka.topics
    async with connection.connected(connection.make_lone_consumer(kafka), kafka) as consumer:
        await connection.require_topics(consumer, kafka)
        count = (await assign_all(consumer, kafka))[topic]
        source = Poller(KafkaSource(consumer, kafka), kafka)
        extents = await source.extents()
        for partition, (first, end) in extents.items():
            source.seek(partition, max(first, end - _MOST_TOPIC_RECORDS // count))
        fetched: list[RawRecords] = []
        room, deadline = _MOST_TOPIC_BYTES, time.monotonic() + _MOST_TOPIC_SECONDS
        while room > 0 and time.monotonic() < deadline:
            done = {part for part in extents if source.positions[part] >= extents[part].end}
            if done == extents.keys():
                break
            for rows in (await source.fetch(done)).values():
                fetched.append(rows)
                room -= sum(len(value or b"") for value in rows.values)
        return fetched
