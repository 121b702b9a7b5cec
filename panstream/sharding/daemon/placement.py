"""Looks at the topics' newest records, to see whether they are partitioned by user."""

import time
from typing import NamedTuple, get_args

import numpy as np
from aiokafka import AIOKafkaConsumer

from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.source import KafkaSource
from panstream.daemon.poller import Poller
from panstream.daemon.reader import Reader
from panstream.daemon.threads import JobThread
from panstream.errors import PanstreamError
from panstream.sharding.windows.engine import partitions_of
from panstream.state import hygiene
from panstream.windows.batch import Needs, Partitioner, Tally
from panstream.windows.engine import Engine
from panstream.windows.partitions import Progress, Turn
from panstream.windows.stream import Stream
from panstream.windows.streams import Streams

REMEDY = "use `scale: single`, or re-key the topic by user id"

_MOST_SHARDS, _RECORDS_EACH, _MOST_SECONDS = 16, 100, 10
# A topic that ignores the id has at least half of its records elsewhere.
_MOST_MISPLACED = 0.25


class Placement(NamedTuple):
    events: int
    misplaced: int

    @property
    def fits(self) -> bool:
        return self.misplaced <= _MOST_MISPLACED * self.events


async def require_placement(
    config: DaemonConfig, consumer: AIOKafkaConsumer, shards: int, thread: JobThread
) -> Placement:
    """Raises unless the events fit the partitioner. The consumer has every partition."""
    chosen = config.kafka.partitioner
    found = await _sample(config, consumer, shards, thread, chosen)
    if found.fits:
        return found
    remedy = f"The topic is not partitioned by user: {REMEDY}"
    for other in get_args(Partitioner):
        if other != chosen and (await _sample(config, consumer, shards, thread, other)).fits:
            remedy = f"They do fit `partitioner: {other}`"
    raise PanstreamError(
        f"{found.misplaced:,} of the {found.events:,} newest events are not in the partition that "
        f"kafka.partitioner {chosen} gives their user id. {remedy}"
    )


class _Hashing(Engine):
    def __init__(self, config: DaemonConfig, partitioner: Partitioner) -> None:
        super().__init__(config.queries)
        self.partitioner = partitioner

    @property
    def needs(self) -> Needs:
        return Needs(partitioner=self.partitioner)


class _PlacementProbe(Stream):
    """Counts the events that are in the wrong partition, and opens no window."""

    def __init__(self, engine: _Hashing, progress: list[Progress], shards: int) -> None:
        super().__init__(engine, progress)
        self._partitioner, self._shards = engine.partitioner, shards
        self.found = Placement(0, 0)

    def offer_turn(self, turn: Turn, tally: Tally, now_ms: int) -> None:
        batch = turn.rows.batch
        assert batch.key_hashes is not None
        usable = batch.reasons == 0
        homes = partitions_of(batch.key_hashes, self._partitioner, self._shards)
        misplaced = sum(
            int(np.count_nonzero(usable[first:end] & (homes[first:end] != partition.partition)))
            for partition, first, end, _ in turn.runs
        )
        events = int(np.count_nonzero(usable))
        self.found = Placement(self.found.events + events, self.found.misplaced + misplaced)
        batch.wipe()


async def _sample(
    config: DaemonConfig,
    consumer: AIOKafkaConsumer,
    shards: int,
    thread: JobThread,
    partitioner: Partitioner,
) -> Placement:
    poller = Poller(KafkaSource(consumer, config.kafka), config.kafka)
    extents = await poller.extents()
    busy = sorted({part.partition for part, extent in extents.items() if extent.first < extent.end})
    progress = [
        Progress(part, max(first, end - _RECORDS_EACH * (part.partition in busy[:_MOST_SHARDS])))
        for part, (first, end) in extents.items()
    ]
    sample = _PlacementProbe(_Hashing(config, partitioner), progress, shards)
    reader = Reader(config, poller, Streams({0: sample}), thread, extents, finalize=True)
    deadline = time.monotonic() + _MOST_SECONDS
    try:
        while reader.finished != poller.partitions and time.monotonic() < deadline:
            await reader.read(Tally())
    finally:
        reader.drop_held()
        await thread.run(hygiene.scrub)
    return sample.found
