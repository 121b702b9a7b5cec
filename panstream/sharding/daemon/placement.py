"""Looks at the topics' newest records, to see whether they are partitioned by user."""

from typing import NamedTuple, get_args

import numpy as np
from aiokafka import AIOKafkaConsumer

from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.source import KafkaSource
from panstream.daemon.poller import Poller
from panstream.daemon.probing import Probe
from panstream.daemon.source import Extent
from panstream.daemon.threads import JobThread
from panstream.errors import PanstreamError
from panstream.sharding.windows.engine import partitions_of
from panstream.windows.batch import Needs, Partitioner
from panstream.windows.partitions import Turn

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
    newest = {
        part: Extent(max(first, end - _RECORDS_EACH * (part.partition in busy[:_MOST_SHARDS])), end)
        for part, (first, end) in extents.items()
    }
    counts = np.zeros(2, np.int64)

    def look(turn: Turn) -> None:
        batch = turn.rows.batch
        assert batch.key_hashes is not None
        usable, homes = batch.reasons == 0, partitions_of(batch.key_hashes, partitioner, shards)
        for partition, first, end, _ in turn.runs:
            own = homes[first:end][usable[first:end]]
            counts[:] += own.size, np.count_nonzero(own != partition.partition)

    await Probe(config, newest, Needs(partitioner=partitioner), look).run(
        poller, thread, _MOST_SECONDS
    )
    return Placement(*counts.tolist())
