"""The shards of one worker. Each has a stream of its own; to the reader they look like one."""

import itertools
from collections.abc import Callable, Collection, Mapping

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.core.plan import Measurement
from panstream.windows.batch import Tally
from panstream.windows.engine import Engine
from panstream.windows.shards.messages import Part, Slots, Standing
from panstream.windows.shards.plans import calendars_of
from panstream.windows.stream import Chunk, Partition, Stream, next_deadline_ms


class Streams(Stream):
    """Shard i has partition i of every topic. `engine` is good for its `needs` alone."""

    def __init__(self, shards: Mapping[int, Stream]) -> None:
        streams = list(shards.values())
        progress = [item for stream in streams for item in stream.progress.values()]
        super().__init__(streams[0].engine, progress)
        self.shards = shards

    def finish(self, partitions: Collection[Partition], now_ms: int) -> None:
        for partition in partitions:
            self.shards[partition.partition].finish([partition], now_ms)

    @property
    def held(self) -> set[Partition]:
        return set().union(*(stream.held for stream in self.shards.values()))

    def offer(self, partition: Partition, chunk: Chunk, now_ms: int) -> None:
        self.shards[partition.partition].offer(partition, chunk, now_ms)

    def advance(self, behind: Collection[Partition], tally: Tally) -> None:
        for stream in self.shards.values():
            stream.advance(behind, tally)

    def take_active(self) -> set[Partition]:
        return set().union(*(stream.take_active() for stream in self.shards.values()))

    def follow_clock(self, partition: Partition, quiet_through_ms: int) -> None:
        self.shards[partition.partition].follow_clock(partition, quiet_through_ms)

    def drop_held(self) -> set[Partition]:
        return set().union(*(stream.drop_held() for stream in self.shards.values()))

    @property
    def due(self) -> bool:
        return any(stream.due for stream in self.shards.values())

    def parts_due(self) -> list[Part]:
        due = {shard: stream for shard, stream in self.shards.items() if stream.due}
        return [
            part
            for shard, stream in due.items()
            for part in _parts(shard, stream.engine, stream.release_due)
        ]

    def final_parts(self, now_ms: int) -> list[Part]:
        def finalized(shard: int, stream: Stream) -> list[Part]:
            return _parts(shard, stream.engine, lambda: stream.finalize(now_ms))

        return [part for item in self.shards.items() for part in finalized(*item)]

    def standings(self, finalized_ms: int | None = None) -> list[Standing]:
        return [_standing(*item, finalized_ms) for item in self.shards.items()]

    def news_at_ms(self) -> dict[int, int]:
        """For each shard, the watermark at which a release may next be waiting for word from it."""
        return {shard: _news_at_ms(stream) for shard, stream in self.shards.items()}


def _parts(shard: int, engine: Engine, measure: Callable[[], list[Measurement]]) -> list[Part]:
    passed = {(item.plan.query, item.plan.start_ms): item.sequence for item in engine.windows}
    measured, closed_ms, parts = _measured(engine), _closed_through_ms(engine), []
    for (window, slot), items in itertools.groupby(
        measure(), lambda item: ((item.plan.query, item.plan.start_ms), item.sequence)
    ):
        parts += [
            Part(
                shard=shard,
                first_slot=passed[window] + 1,
                measured_slot=measured.get(window, 0),
                closed_through_ms=closed_ms.get(window[0], DAWN_MS),
                measurement=item,
            )
            for item in items
        ]
        passed[window] = measured[window] = slot
        if (last := parts[-1].measurement).final:
            closed_ms[last.plan.query] = last.plan.next_ms
    return parts


def _standing(shard: int, stream: Stream, finalized_ms: int | None) -> Standing:
    engine = stream.engine
    measured = _measured(engine)
    return Standing(
        shard=shard,
        watermark_ms=stream.watermark_ms,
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
            if not place or window.plan.budget.interims
        ),
        gaps=tuple(engine.gaps),
    )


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
        return DAWN_MS + 1
    deadlines = [next_deadline_ms(q, stream.watermark_ms) for q in stream.engine.queries.values()]
    return min(deadlines, default=NEVER_MS)
