"""What shards tell the merger. All of it is public: noisy sums, and the traffic's shape.

New fields need defaults, since workers of different versions share the topic.
"""

import msgspec

from panstream.clock import DAWN_MS
from panstream.core.plan import Measurement
from panstream.errors import PanstreamError
from panstream.windows.completeness.gaps import Gap
from panstream.windows.completeness.shortfall import Shortfall

VERSION = 2


class Part(msgspec.Struct, frozen=True, kw_only=True, tag="sums"):
    """One shard's measurement of one group."""

    shard: int
    # The shard passed the slots from this one to the measurement's at once, counting nothing.
    first_slot: int
    # These two tell a part that never existed from one that was lost. Before this measurement:
    # the window's last measured slot, and how far the shard had closed the query's windows.
    measured_slot: int
    closed_through_ms: int
    measurement: Measurement
    # The shard had no record in the window.
    empty: bool = False
    shortfall: Shortfall = msgspec.field(default_factory=Shortfall)


class Slots(msgspec.Struct, frozen=True, kw_only=True):
    """An open window: the last slot that the shard has passed, and the last that it measured."""

    query: str
    start_ms: int
    passed: int
    measured: int


class ShardStatus(msgspec.Struct, frozen=True, kw_only=True, tag="standing"):
    """Where a shard stood at a checkpoint. Every part made until then is earlier in the topic."""

    shard: int
    watermark_ms: int
    # Set by `run --finalize`: the shard is done with the windows that had begun by this time.
    finalized_ms: int | None
    # The calendar of each query that it counts.
    calendars: dict[str, str]
    closed_through_ms: dict[str, int]
    # Each query's first open window, and every one that has interim releases.
    windows: tuple[Slots, ...]
    gaps: tuple[Gap, ...]
    # The time of the earliest event that it has counted, rounded up.
    covered_from_ms: int = DAWN_MS
    # Where its partitions began, strays aside.
    bulk_from_ms: int = DAWN_MS


Message = Part | ShardStatus


class _Envelope(msgspec.Struct):
    version: int
    # The id of the sender's plans, which tells deployments apart.
    plans: str
    body: msgspec.Raw


def to_line(message: Message) -> str:
    return msgspec.json.encode(message).decode()


def to_record(line: str, plans_id: str) -> bytes:
    return msgspec.json.encode(_Envelope(VERSION, plans_id, msgspec.Raw(line)))


def from_record(value: bytes, plans_id: str) -> Message | None:
    """None for another deployment's. Raises msgspec.DecodeError for what is no message at all."""
    envelope = msgspec.json.decode(value, type=_Envelope)
    if envelope.plans != plans_id:
        return None
    if envelope.version > VERSION:
        raise PanstreamError(
            f"a shard reports in format version {envelope.version}, from a newer panstream; "
            f"this one reads up to version {VERSION}"
        )
    message: Message = msgspec.json.decode(envelope.body, type=Message)
    return message
