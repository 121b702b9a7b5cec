"""What shards tell the merger. All of it is public: noisy sums, and the traffic's shape.

New fields need defaults, since workers of different versions share the topic.
"""

import itertools
from collections.abc import Collection, Mapping

import msgspec

from panstream.clock import MIN_MS
from panstream.config.calendar import stretch_from
from panstream.core.plan import Measurement
from panstream.errors import PanstreamError
from panstream.sharding.windows.engine import ShardEngine
from panstream.sharding.windows.plans import calendars_of
from panstream.windows.completeness.coverage import Gap, Shortfall, with_gap
from panstream.windows.engine import Engine
from panstream.windows.stream import FIRST_DEADLINE_MS, Stream
from panstream.windows.watermark import next_deadline_ms

VERSION = 2


class ShardPart(msgspec.Struct, frozen=True, kw_only=True, tag="sums"):
    """One shard's measurement of one group."""

    shard: int
    # The shard passed the releases from this one to the measurement's at once, counting nothing.
    first_sequence: int = msgspec.field(name="first_slot")
    # These two tell a part that never existed from one that was lost. Before this measurement:
    # the window's last measured release, and how far the shard had closed the query's windows.
    measured_sequence: int = msgspec.field(name="measured_slot")
    closed_through_ms: int
    measurement: Measurement
    # The shard had no record in the window.
    empty: bool = False
    shortfall: Shortfall = msgspec.field(default_factory=Shortfall)


class WindowStatus(msgspec.Struct, frozen=True, kw_only=True):
    """An open window: the last release that the shard has passed, and the last that it measured."""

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
    windows: tuple[WindowStatus, ...]
    gaps: tuple[Gap, ...]
    # The time of the earliest event that it has counted, rounded up.
    covered_from_ms: int = MIN_MS
    # Where its partitions began, strays aside.
    bulk_from_ms: int = MIN_MS


Message = ShardPart | ShardStatus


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
    """Decodes a message, or gives None for another deployment's. Raises msgspec.DecodeError."""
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


def parts(shards: Mapping[int, Stream], finalized_ms: int | None = None) -> list[ShardPart]:
    """Measures what is due, or with a time, every window that has begun by then."""
    return [
        part
        for shard, stream in shards.items()
        if stream.due or finalized_ms is not None
        for part in _parts(shard, stream, finalized_ms)
    ]


def statuses(shards: Mapping[int, Stream], finalized_ms: int | None = None) -> list[ShardStatus]:
    return [_status(*item, finalized_ms) for item in shards.items()]


def news_at_ms(shards: Mapping[int, Stream]) -> dict[int, int]:
    """For each shard, the watermark at which a release may next be waiting for word from it."""
    return {
        shard: min(next_deadline_ms(q, stream.watermark_ms) for q in stream.engine.queries.values())
        if stream.watermark_ms > MIN_MS
        else FIRST_DEADLINE_MS
        for shard, stream in shards.items()
    }


def have_news(
    shards: Mapping[int, Stream], at_ms: Mapping[int, int], unread: Collection[int]
) -> bool:
    """Whether the merger needs a status. A first one waits until every shard has begun to read."""
    starting = any(shards[shard].watermark_ms == MIN_MS for shard in shards.keys() & unread)
    return any(
        stream.watermark_ms >= at_ms[shard] and not (starting and at_ms[shard] == FIRST_DEADLINE_MS)
        for shard, stream in shards.items()
    )


def _parts(shard: int, stream: Stream, finalized_ms: int | None) -> list[ShardPart]:
    engine = stream.engine
    assert isinstance(engine, ShardEngine)
    passed = {(item.plan.query, item.plan.start_ms): item.sequence for item in engine.windows}
    measured, closed_ms, parts = _measured(engine), _closed_through_ms(engine), []
    for (window, sequence), items in itertools.groupby(
        stream.release(finalized_ms),
        lambda item: ((item.plan.query, item.plan.start_ms), item.sequence),
    ):
        parts += [
            ShardPart(
                shard=shard,
                first_sequence=passed.get(window, sequence - 1) + 1,
                measured_sequence=measured.get(window, 0),
                closed_through_ms=closed_ms.get(window[0], MIN_MS),
                measurement=item,
                empty=window not in passed,
                shortfall=engine.shortfalls.pop(item.id),
            )
            for item in items
        ]
        passed[window] = measured[window] = sequence
        if (last := parts[-1].measurement).final:
            closed_ms[last.plan.query] = last.plan.next_ms
    return parts


def _status(shard: int, stream: Stream, finalized_ms: int | None) -> ShardStatus:
    engine = stream.engine
    measured, watermark_ms = _measured(engine), stream.rounded_ms(stream.watermark_ms)
    if engine.pending:
        # Its empty windows wait for the keeper with the others, so it has not yet passed them.
        watermark_ms, finalized_ms = min(watermark_ms, engine.due_ms - 1), None
    return ShardStatus(
        shard=shard,
        watermark_ms=watermark_ms,
        finalized_ms=finalized_ms,
        calendars=calendars_of(engine.queries.values()),
        closed_through_ms=_closed_through_ms(engine),
        windows=tuple(
            WindowStatus(
                query=name,
                start_ms=window.plan.start_ms,
                passed=window.sequence,
                measured=measured.get((name, window.plan.start_ms), 0),
            )
            for name, windows in itertools.groupby(engine.windows, lambda item: item.plan.query)
            for place, window in enumerate(windows)
            if not place or window.plan.allowance.interims
        ),
        gaps=(*engine.coverage.gaps, *_uncounted_gaps(engine)),
        covered_from_ms=engine.coverage.earliest_ms,
        bulk_from_ms=engine.coverage.topic_from_ms,
    )


def _uncounted_gaps(engine: Engine) -> list[Gap]:
    """The windows for which the shard has only had records that it could not count.

    It may send no part for them, so this is all that the merger learns of those.
    """
    gaps: list[Gap] = []
    opened = {(window.plan.query, window.plan.start_ms) for window in engine.windows}
    for name, query in engine.queries.items():
        closed_ms = engine.ledger.released_through_ms(name)
        for start_ms, records in engine.coverage.records.windows.get(name, {}).items():
            is_unopened = start_ms >= closed_ms and (name, start_ms) not in opened
            if records.uncounted and is_unopened and (stretch := stretch_from(query, start_ms)):
                gaps = with_gap(gaps, Gap("uncounted", stretch.end_ms, name, start_ms))
    return gaps


def _measured(engine: Engine) -> dict[tuple[str, int], int]:
    return {
        (name, account.start_ms): account.sequence
        for name, history in engine.ledger.queries.items()
        for account in history.accounts
    }


def _closed_through_ms(engine: Engine) -> dict[str, int]:
    return {name: history.released_through_ms for name, history in engine.ledger.queries.items()}
