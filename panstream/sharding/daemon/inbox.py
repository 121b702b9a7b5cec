"""The merger's end of the shard topic."""

import logging
import math
import time

import msgspec

from panstream.daemon.kafka.source import Source
from panstream.sharding.windows.gathering import Gathering
from panstream.sharding.windows.reports import from_record

log = logging.getLogger(__name__)

# A longer gap between two looks at the topic is the merger's own, and no shard's silence.
_LONGEST_TICK_SECONDS = 2.0


class Inbox:
    """Its clock runs only while it is known to have read everything."""

    def __init__(self, source: Source, plans_id: str, gathering: Gathering) -> None:
        self._source = source
        (self._partition,) = source.partitions
        self._plans_id = plans_id
        self._gathering = gathering
        # All that was in the topic at this time has been read.
        self.read_as_of = -math.inf
        self._clock, self._ticked_at = 0.0, time.monotonic()
        self._heard_at: dict[int, float] = {}

    @property
    def position(self) -> int:
        return self._source.positions[self._partition]

    async def start_at(self, offset: int) -> None:
        """What is lost here shows later, when a shard's account has a part that never came."""
        extent = (await self._source.extents())[self._partition]
        if not extent.first <= offset <= extent.end:
            log.info(
                "%s no longer has offset %d; reading it from its start", self._partition, offset
            )
            offset = extent.first
        self._source.seek(self._partition, offset)

    async def read(self) -> bool:
        """Fetches once. Returns whether that has brought in all that was there before."""
        for rows in (await self._source.fetch(paused=())).values():
            for row in rows:
                self._take(row.value or b"", row.offset)
        self._source.require_answers()
        if not self._source.caught_up:
            return False
        now = time.monotonic()
        self._clock += min(now - self._ticked_at, _LONGEST_TICK_SECONDS)
        # The answer was asked for after the one before it had come.
        self.read_as_of, self._ticked_at = self._ticked_at, now
        return True

    def silence_seconds(self) -> dict[int, float]:
        """For a shard never heard from, since the merger learnt that it exists."""
        return {
            shard: self._clock - self._heard_at.setdefault(shard, self._clock)
            for shard in range(self._gathering.shards)
        }

    def _take(self, value: bytes, offset: int) -> None:
        try:
            if message := from_record(value, self._plans_id):
                self._gathering.take(message, offset)
                self._heard_at[message.shard] = self._clock
        except (msgspec.DecodeError, ValueError):
            log.warning("%s: offset %d is no usable message; skipping it", self._partition, offset)
