"""Moves records from the source into the stream, each exactly once."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Mapping

from panstream.clock import now_ms
from panstream.config.events import EventsConfig
from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.joining import Part, joinable
from panstream.daemon.kafka.pieces import Reading
from panstream.daemon.kafka.record_batches import KEY_FRAME, VALUE_FRAME, Records
from panstream.daemon.kafka.source import Extent, Source
from panstream.daemon.positions import restart_replaced
from panstream.daemon.resting import rest_ms
from panstream.daemon.worker import Worker
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder, Lookup
from panstream.input.registry.client import RegistryUnavailableError
from panstream.state.hygiene import wipe_thread
from panstream.windows.batch import Tally
from panstream.windows.partitions import Chunk, Partition, Run, Turn
from panstream.windows.stream import Streams

log = logging.getLogger(__name__)

# Junk can name a new schema in every record. Looking them all up must not hold up checkpoints.
_JUNK_SECONDS = 1.0
# Real schemas get longer: a checkpoint forgets them, so a turn cut short would gain little.
_LOOKUP_SECONDS = 30.0


class Reader:
    """With `finalize`, each partition is read only up to its end in `extents`."""

    def __init__(
        self,
        config: DaemonConfig,
        source: Source,
        streams: Streams,
        worker: Worker,
        extents: Mapping[Partition, Extent],
        *,
        finalize: bool,
    ) -> None:
        self._config = config
        self._source = source
        self._streams = streams
        self._worker = worker
        self._extents = dict(extents)
        # Whether records have come since the last `drop_held`.
        self.has_fetched = True
        # When it last caught up, and how many records have come since.
        self._caught_up_ms, self._records = now_ms(), 0
        self._reading = _reading(config.events)
        self._ends = {part: extent.end for part, extent in extents.items()} if finalize else {}
        self._decoder = Decoder(BatchBuilder(config.events, streams.needs), config.kafka.topics)
        if registry := self._decoder.registry:
            self._decoder.keep_fresh()
            # Going on would report ready, only to stop again at the same record.
            with _retried_like_kafka():
                registry.require_recovery(wipe_thread)
        for partition in extents:
            self._seek_landmark(partition)

    @property
    def finished(self) -> set[Partition]:
        positions = self._source.positions
        return {
            partition
            for partition, end in self._ends.items()
            if min(self._streams.progress[partition].offset, positions[partition]) >= end
        }

    async def read(self, tally: Tally) -> None:
        """Fetch once, and count what can be counted before the next release."""
        source, streams = self._source, self._streams
        paused = streams.waiting | self.finished
        fetched = await source.fetch(paused, self._reading)
        self.has_fetched |= bool(fetched)
        self._records += sum(map(len, fetched.values()))
        if source.newly_led:
            fetched = await self._doubt(fetched)
        fresh = {partition: self._unread(partition, rows) for partition, rows in fetched.items()}
        waiting = await self._look_up_schemas(fresh) if self._decoder.registry else set()
        parts = [Part(part, rows, self._next_offset(part)) for part, rows in fresh.items() if rows]
        if parts:
            await self._worker.run(self._offer, parts, tally)
        for partition in source.partitions - streams.held:
            # Transaction markers and aborted records move the position without giving a record.
            progress = streams.progress[partition]
            progress.offset = max(progress.offset, self._next_offset(partition))
        await self.advance(tally)
        active = streams.take_active() | streams.held | waiting
        for partition, quiet_through_ms in source.idle(active):
            streams.of[partition].follow_clock(partition, quiet_through_ms)

    def rest(self) -> None:
        """If it has caught up, and may."""
        if not self._source.caught_up or self._ends:
            return
        streams, at_ms = self._streams, now_ms()
        rate = self._records / max(at_ms - self._caught_up_ms, 1)
        self._caught_up_ms, self._records = at_ms, 0
        calm_ms = streams.no_release_before_ms - at_ms
        idle_after_ms = self._source.kafka.idle_after_ms
        self._source.rest(rest_ms(streams.table_count, rate, calm_ms, idle_after_ms))

    async def advance(self, tally: Tally) -> None:
        for partition in self.finished:
            self._streams.of[partition].finish([partition], now_ms())
        source, kafka = self._source, self._config.kafka
        ends = self._ends or source.ends()
        unread = {part for part, end in ends.items() if source.positions[part] < end}
        patience_ms = 0 if self._ends else min(kafka.settle_after_ms, kafka.idle_after_ms)
        advance = self._streams.advance
        await self._worker.run(advance, source.behind(), tally, unread, now_ms() - patience_ms)

    async def stand_still(self) -> None:
        """Stay in the group without reading."""
        await self._source.fetch(paused=self._source.partitions)

    def drop_held(self) -> None:
        """Before each checkpoint, on the thread that fetches."""
        self._source.drop_prefetched()
        self._decoder.forget()
        wipe_thread()
        self.has_fetched = False
        for partition in self._streams.drop_held():
            self._source.seek(partition, self._streams.progress[partition].offset)

    def _seek_landmark(self, partition: Partition) -> None:
        """Starting there shows whether this is still the same log."""
        progress = self._streams.progress[partition]
        landmark, first = progress.last_record, self._extents[partition].first
        kept = landmark and landmark[0] >= first
        self._source.seek(partition, landmark[0] if landmark and kept else progress.offset)

    async def _doubt(self, fetched: dict[Partition, Records]) -> dict[Partition, Records]:
        """Goes back to the landmarks of the partitions that have a new leader."""
        source = self._source
        doubted, source.newly_led = source.newly_led, set()
        self._extents = await source.extents()
        for partition in doubted | self._streams.drop_held():
            self._seek_landmark(partition)
            fetched.pop(partition, None)
        return fetched

    def _next_offset(self, partition: Partition) -> int:
        position = self._source.positions[partition]
        return min(position, self._ends.get(partition, position))

    def _unread(self, partition: Partition, rows: Records) -> Records:
        progress = self._streams.progress[partition]
        if progress.is_replaced_by(int(rows.offsets[0]), int(rows.times_ms[0])):
            stream = self._streams.of[partition]
            restart_replaced(self._config, stream, partition, self._extents[partition])
            self._source.seek(partition, progress.offset)
            return rows[:0]
        return rows.between(progress.offset, self._next_offset(partition))

    async def _look_up_schemas(self, fresh: dict[Partition, Records]) -> set[Partition]:
        """Cuts `fresh` short where time runs out. Returns the partitions that will be read again.

        An outage raises before any of these records counts, and before any offset or watermark
        moves: the owner then checkpoints and starts over, as it does when Kafka is away.
        """
        self._decoder.keep_fresh()
        spent, wasted, waiting = 0.0, 0.0, set()
        for partition, rows in fresh.items():
            for lookup in await self._worker.run(self._lookups, rows):
                if wasted > _JUNK_SECONDS or spent > _LOOKUP_SECONDS:
                    self._source.seek(partition, int(rows.offsets[lookup.place]))
                    fresh[partition] = rows[: lookup.place]
                    waiting.add(partition)
                    break
                began = time.monotonic()
                with _retried_like_kafka():
                    offset = int(rows.offsets[lookup.place])
                    found = await asyncio.to_thread(_look_up, lookup, partition, offset)
                seconds = time.monotonic() - began
                spent, wasted = spent + seconds, wasted + (0 if found else seconds)
        return waiting

    def _lookups(self, rows: Records) -> list[Lookup]:
        return self._decoder.lookups(rows.values, rows.keys if self._decoder.reads_keys else None)

    def _offer(self, fetched: list[Part], tally: Tally) -> None:
        for parts in joinable(fetched):
            with_keys = self._decoder.reads_keys
            rows = Records.joined([part.records for part in parts], with_keys=with_keys)
            batch, origins = self._decoder.decode(rows.values, rows.keys, rows.times_ms)
            counts = itertools.accumulate((len(part.records) for part in parts), initial=0)
            edges = itertools.pairwise(origins.searchsorted(list(counts)).tolist())
            runs = [
                Run(part.partition, first, end, part.next_offset)
                for part, (first, end) in zip(parts, edges, strict=True)
            ]
            each = slice(None) if len(batch) == len(rows) else origins
            chunk = Chunk(batch, rows.offsets[each], rows.times_ms[each], 0)
            self._streams.offer_turn(Turn(chunk, origins, runs), tally, now_ms())


def _reading(events: EventsConfig) -> Reading:
    formats = {VALUE_FRAME: events.format, KEY_FRAME: events.key_format}
    frames = [name for name in formats if events.registry and formats[name] in ("avro", "protobuf")]
    return Reading(events.max_record_bytes, frozenset(frames))


def _look_up(lookup: Lookup, partition: Partition, offset: int) -> bool:
    try:
        return lookup.run()
    except RegistryUnavailableError as error:
        if error.unusable:
            log.warning(
                "the schema of the record at offset %d of %s, partition %d, cannot be used; "
                "`panstream check --sample` on that record names it and says why",
                *(offset, partition.topic, partition.partition),
            )
        raise
    finally:
        wipe_thread()


@contextlib.contextmanager
def _retried_like_kafka() -> Iterator[None]:
    try:
        yield
    except RegistryUnavailableError as error:
        raise KafkaUnavailableError(error.loggable) from None
