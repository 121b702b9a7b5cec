"""A partition, and how far it has been counted."""

from typing import NamedTuple

import msgspec

from panstream.clock import DAWN_MS
from panstream.windows.grain import fingerprint, minute_of


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Progress(msgspec.Struct, omit_defaults=True):
    """Everything before `offset` has been counted, and nothing after it."""

    partition: Partition
    offset: int
    watermark_ms: int = DAWN_MS
    # Records were skipped. Their times are unknown until the next one is read.
    gap_flag: str | None = None
    # The last record read: its offset, and the fingerprint of its Kafka time. They tell this log
    # from a recreated one.
    landmark: tuple[int, int] | None = msgspec.field(default=None, name="last_record")
    # How many records have been seen since those that were skipped.
    after_gap: int = 0
    # Older checkpoints have the last record with its time itself.
    timed_landmark: tuple[int, int] | None = msgspec.field(default=None, name="landmark")

    def __post_init__(self) -> None:
        if self.timed_landmark:
            self.note_last(*self.timed_landmark)
            self.timed_landmark = None

    @property
    def lag_ms(self) -> int | None:
        """About how far its events' times are behind their Kafka times, once it has had some."""
        if self.landmark is None or self.watermark_ms == DAWN_MS:
            return None
        return max(minute_of(self.landmark[1]) - self.watermark_ms, 0)

    def note_last(self, offset: int, record_time_ms: int) -> None:
        self.landmark = (offset, fingerprint(record_time_ms))

    def is_replaced_by(self, offset: int, record_time_ms: int) -> bool:
        """Whether this record stands where the last one read did, and is another."""
        mark = self.landmark
        return bool(mark and mark[0] == offset and mark[1] != fingerprint(record_time_ms))
