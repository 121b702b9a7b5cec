"""`kafka.trim_source`: deletes the records that a checkpoint covers."""

import logging

from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.retention import delete_before
from panstream.daemon.kafka.source import Source
from panstream.windows.partitions import Partition

log = logging.getLogger(__name__)


class Trimmer:
    def __init__(self, context: Context, source: Source) -> None:
        self._context = context
        self._source = source
        self._trimmed_to: dict[Partition, int] = {}

    async def trim(self, offsets: dict[Partition, int]) -> bool:
        """Says if nothing is left to delete. A failure leaves raw events in Kafka for longer."""
        kafka = self._context.config.kafka
        if not kafka.trim_source:
            return True
        # Until reading has passed a partition's landmark, the offset may be of an earlier log.
        offsets = {
            part: end for part, end in offsets.items() if self._source.positions[part] >= end
        }
        if offsets == self._trimmed_to:
            return True
        try:
            await self._source.require_same_topics(offsets)
            await delete_before(kafka, offsets)
        except KafkaUnavailableError as error:
            self._context.status.trim_failures += 1
            log.warning("%s (kafka.trim_source); the next checkpoint tries again", error)
        else:
            self._trimmed_to = offsets
        return offsets == self._trimmed_to
