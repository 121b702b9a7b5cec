"""What shards tell the merger: their parts of each release, and how far they have come."""

import itertools
from collections.abc import Collection, Mapping

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.calendar import stretch_from
from panstream.sharding.windows.engine import ShardEngine
from panstream.sharding.windows.messages import Part, ShardStatus, Slots
from panstream.sharding.windows.plans import calendars_of
from panstream.windows.completeness.gaps import Gap, with_gap
from panstream.windows.deadlines import next_deadline_ms
from panstream.windows.engine import Engine
from panstream.windows.stream import FIRST_DEADLINE_MS, Stream


def parts(shards: Mapping[int, Stream], finalized_ms: int | None = None) -> list[Part]:
    """Measures what is due, or with a time, every window that has begun by then."""
    return [
        part
        for shard, stream in shards.items()
        if stream.due or finalized_ms is not None
        for part in _parts(shard, stream, finalized_ms)
    ]


def standings(shards: Mapping[int, Stream], finalized_ms: int | None = None) -> list[ShardStatus]:
    return [_standing(*item, finalized_ms) for item in shards.items()]


def news_at_ms(shards: Mapping[int, Stream]) -> dict[int, int]:
    """For each shard, the watermark at which a release may next be waiting for word from it."""
    return {shard: _news_at_ms(stream) for shard, stream in shards.items()}


def have_news(
    shards: Mapping[int, Stream], at_ms: Mapping[int, int], unread: Collection[int]
) -> bool:
    """First watermarks are told together: a shard that has yet to read its own holds all back."""
    starting = any(shards[shard].watermark_ms == DAWN_MS for shard in shards.keys() & unread)
    return any(
        stream.watermark_ms >= at_ms[shard] and not (starting and at_ms[shard] == FIRST_DEADLINE_MS)
        for shard, stream in shards.items()
    )


def _parts(shard: int, stream: Stream, finalized_ms: int | None) -> list[Part]:
    engine = stream.engine
    assert isinstance(engine, ShardEngine)
    passed = {(item.plan.query, item.plan.start_ms): item.sequence for item in engine.windows}
    measured, closed_ms, parts = _measured(engine), _closed_through_ms(engine), []
    for (window, slot), items in itertools.groupby(
        stream.release(finalized_ms),
        lambda item: ((item.plan.query, item.plan.start_ms), item.sequence),
    ):
        parts += [
            Part(
                shard=shard,
                first_slot=passed.get(window, slot - 1) + 1,
                measured_slot=measured.get(window, 0),
                closed_through_ms=closed_ms.get(window[0], DAWN_MS),
                measurement=item,
                empty=window not in passed,
                shortfall=engine.shortfalls.pop(item.id),
            )
            for item in items
        ]
        passed[window] = measured[window] = slot
        if (last := parts[-1].measurement).final:
            closed_ms[last.plan.query] = last.plan.next_ms
    return parts


def _standing(shard: int, stream: Stream, finalized_ms: int | None) -> ShardStatus:
    engine = stream.engine
    measured = _measured(engine)
    return ShardStatus(
        shard=shard,
        watermark_ms=stream.rounded_ms(stream.watermark_ms),
        finalized_ms=finalized_ms,
        calendars=calendars_of(engine.queries.values()),
        closed_through_ms=_closed_through_ms(engine),
        windows=tuple(
            Slots(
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


def _news_at_ms(stream: Stream) -> int:
    if stream.watermark_ms == DAWN_MS:
        return FIRST_DEADLINE_MS
    deadlines = [next_deadline_ms(q, stream.watermark_ms) for q in stream.engine.queries.values()]
    return min(deadlines, default=NEVER_MS)
