"""Event time over several partitions: offsets, watermarks, and the order in which records count.

A partition's watermark follows the event times that it shows, each capped by the record's own time
and by now. It passes a deadline only where most records do; see watermark.py. The stream's is the
least of them. All of this follows from the traffic's shape.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from panstream.clock import DAWN_MS, NEVER_MS, UNIT_MS
from panstream.config.calendar import span_from
from panstream.config.query import LOST, QueryConfig
from panstream.config.values import Span
from panstream.core.plan import Measurement
from panstream.windows.batch import Batch, Reason, Tally, Times
from panstream.windows.engine import Engine
from panstream.windows.gaps import Gap
from panstream.windows.grain import fingerprint
from panstream.windows.strays import Bulk
from panstream.windows.watermark import SURE, passing, votes_of

# How many windows a partition may run ahead of one that has nothing to read.
_LEAD_WINDOWS = 2
# An event is `future` when it is an hour ahead of now, or this many windows ahead of its record.
_FUTURE_WINDOWS = 10
# It takes this many records to tell when skipped ones were written.
_RECORDS_AFTER_A_GAP = 3
_MOST_DROPS = 2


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

    def note_last(self, offset: int, record_time_ms: int) -> None:
        self.landmark = (offset, fingerprint(record_time_ms))

    def is_replaced_by(self, offset: int, record_time_ms: int) -> bool:
        """Whether this record stands where the last one read did, and is another."""
        mark = self.landmark
        return bool(mark and mark[0] == offset and mark[1] != fingerprint(record_time_ms))


@dataclass
class Chunk:
    """Consecutive records of one partition. Reading goes on at `next_offset`.

    A record that wraps several events has a row for each, all with its offset.
    """

    batch: Batch
    offsets: Times
    record_times_ms: Times
    next_offset: int

    def __getitem__(self, rows: slice) -> "Chunk":
        return Chunk(
            self.batch[rows], self.offsets[rows], self.record_times_ms[rows], self.next_offset
        )

    def __add__(self, later: "Chunk") -> "Chunk":
        rows = np.arange(len(self.batch) + len(later.batch))
        return Chunk(
            Batch.merged([self.batch, later.batch], rows),
            np.concatenate([self.offsets, later.offsets]),
            np.concatenate([self.record_times_ms, later.record_times_ms]),
            later.next_offset,
        )


class Run(NamedTuple):
    """A partition's rows in a turn."""

    partition: Partition
    first: int
    end: int
    next_offset: int


class Turn(NamedTuple):
    """Chunks that were decoded together, laid end to end. `origins` numbers each row's record."""

    rows: Chunk
    origins: Times
    runs: Sequence[Run]

    def only(self, runs: Sequence[Run]) -> "Turn":
        """Consecutive ones."""
        first, end = runs[0].first, runs[-1].end
        moved = [Run(part, a - first, b - first, offset) for part, a, b, offset in runs]
        return Turn(self.rows[first:end], self.origins[first:end], moved)


@dataclass
class _Arrivals:
    """When a partition's records were first seen: the end of each chunk, and the time."""

    marks: deque[tuple[int, int]] = field(default_factory=deque)
    # The records before this offset have waited for others to outvote them.
    settled: int = 0
    # Where checkpoints have dropped records that were too few to be believed, and how often.
    dropped_at: int = -1
    drops: int = 0

    def note_drop(self, offset: int) -> None:
        self.dropped_at, self.drops = offset, 1 + self.drops * (offset == self.dropped_at)

    def is_stuck(self, offset: int) -> bool:
        """Whether more records than these cannot be read between two checkpoints."""
        return offset == self.dropped_at and self.drops >= _MOST_DROPS

    def note(self, next_offset: int, now_ms: int) -> None:
        if next_offset > (self.marks[-1][0] if self.marks else self.settled):
            self.marks.append((next_offset, now_ms))

    def settle(self, seen_by_ms: int) -> None:
        while self.marks and self.marks[0][1] <= seen_by_ms:
            self.settled = self.marks.popleft()[0]


class _Held(NamedTuple):
    chunk: Chunk
    votes_ms: Times


class Stream:
    def __init__(
        self,
        engine: Engine,
        progress: Iterable[Progress] = (),
        watermark_ms: int = DAWN_MS,
        read_through_ms: int = DAWN_MS,
    ) -> None:
        self.engine = engine
        self.progress = {item.partition: item for item in progress}
        self.watermark_ms = watermark_ms
        self._read_through_ms = read_through_ms
        self._reading: set[Partition] = set()
        self._active: set[Partition] = set()
        self._held: dict[Partition, _Held] = {}
        # Those whose held records are past a deadline, but too few to be believed yet.
        self._unsure: set[Partition] = set()
        self._arrivals: dict[Partition, _Arrivals] = {}
        self._deadlines: deque[range] = deque(maxlen=4)
        # Below `watermark_ms`, which never retreats, only while a new partition catches up.
        self._slowest_ms = DAWN_MS
        # At a first start, the times of the first records, until every partition has shown some.
        self._first_records = Bulk() if watermark_ms == DAWN_MS else None
        lengths = [q.window.longest_ms for q in engine.queries.values() if q.window != "all"]
        self._future_ms = _FUTURE_WINDOWS * min(lengths)

    def read(self, partitions: Iterable[Partition]) -> None:
        """Name the partitions that windows must wait for. Each has its entry in `progress`."""
        self._reading = set(partitions)
        self._update_watermark()

    def finish(self, partitions: Collection[Partition], now_ms: int) -> None:
        """These will give no more records, so windows stop waiting for them."""
        for partition in partitions:
            self._settle_gap(self.progress[partition], now_ms)
        self.read(self._reading.difference(partitions))

    @property
    def read_through_ms(self) -> int:
        """No record read so far belongs to a later time, fast clocks aside."""
        times_ms = (self.engine.grain.last(item.watermark_ms) for item in self.progress.values())
        return max([self._read_through_ms, *times_ms])

    def rounded_ms(self, watermark_ms: int) -> int:
        """A watermark as it is stored: rounded down, but not back across a release."""
        time_ms = self.engine.grain.floor(watermark_ms)
        while time_ms < watermark_ms and (next_ms := self._deadline_after(time_ms)) <= watermark_ms:
            time_ms = next_ms
        return time_ms

    def rounded_progress(self) -> tuple[Progress, ...]:
        return tuple(
            replace(item, watermark_ms=self.rounded_ms(item.watermark_ms))
            for item in self.progress.values()
        )

    @property
    def held(self) -> set[Partition]:
        """Partitions with records that are not yet counted."""
        return set(self._held)

    @property
    def waiting(self) -> set[Partition]:
        """Those of them that wait for other partitions, and not for more records of their own."""
        return self._held.keys() - self._unsure

    @property
    def calm_until_ms(self) -> int:
        """Records that show earlier times bring no release, in whatever order they count."""
        if self._held or self._slowest_ms == DAWN_MS or self.awaits_erasure or self.due:
            return DAWN_MS
        return self._deadline_after(self._slowest_ms)

    def offer_turn(self, turn: Turn, tally: Tally, now_ms: int) -> None:
        """Counts it at once if `advance` would count all of it. Or else its chunks are offered."""
        if not self._count_calmly(turn, tally, now_ms):
            for partition, first, end, next_offset in turn.runs:
                chunk = turn.rows[first:end]
                chunk.next_offset = next_offset
                self.offer(partition, chunk, now_ms)

    def offer(self, partition: Partition, chunk: Chunk, now_ms: int) -> None:
        caps, shown = self._shown(chunk, now_ms)
        if (progress := self.progress[partition]).gap_flag:
            # Skipped records were written before these, of which a few may have a slow clock.
            first_ms = np.sort(caps[:SURE])
            early_ms = first_ms[min(max(first_ms.size // 10, 1), first_ms.size - 1)]
            progress.after_gap += caps.size
            settled = progress.after_gap >= _RECORDS_AFTER_A_GAP
            self._settle_gap(progress, int(max(caps[0], early_ms)), for_good=settled)
        if self._first_records:
            self._first_records.note(shown[shown > DAWN_MS])
            from_ms = self.engine.grain.floor(self._first_records.span.start_ms)
            self.engine.reach.bulk = Span(from_ms, NEVER_MS)
        votes_ms = votes_of(shown, chunk.offsets)
        if earlier := self._held.get(partition):
            chunk, votes_ms = earlier.chunk + chunk, np.concatenate([earlier.votes_ms, votes_ms])
        self._held[partition] = _Held(chunk, votes_ms)
        self._unsure.discard(partition)
        self._arrivals.setdefault(partition, _Arrivals()).note(chunk.next_offset, now_ms)

    def advance(
        self,
        behind: Collection[Partition],
        tally: Tally,
        unread: Collection[Partition] = (),
        settled_ms: int = NEVER_MS,
    ) -> None:
        """Count held records, until a release or a checkpoint is due, or the rest must wait.

        `unread` are the partitions that have more records on the broker, and `behind` those that
        are delivering them. At a partition's end, a few records can pass a deadline only if they
        were first seen by `settled_ms`, or if the partition had come that far already.
        """
        for arrivals in self._arrivals.values():
            arrivals.settle(settled_ms)
        while self._held and not (self.due or self.awaits_erasure):
            limit_ms = self._limit_ms(behind)
            moved = [
                self._take(partition, limit_ms, tally, None if partition in unread else settled_ms)
                for partition in list(self._held)
            ]
            self._update_watermark()
            if not any(moved):
                return

    @property
    def awaits_erasure(self) -> bool:
        """Whether closed tables must be gone from the checkpoint before their arcs are used."""
        return bool(self.engine.opener.unerased)

    def take_active(self) -> set[Partition]:
        """The partitions that have had a record in time for some query since the last call."""
        active, self._active = self._active, set()
        return active

    def follow_clock(self, partition: Partition, quiet_through_ms: int) -> None:
        """The partition is known to have had nothing new up to this time."""
        progress = self.progress[partition]
        self._settle_gap(progress, quiet_through_ms)
        progress.watermark_ms = max(progress.watermark_ms, quiet_through_ms)
        self._update_watermark()

    def drop_held(self) -> set[Partition]:
        """Forget the records not yet counted. These partitions must be read again from `offset`."""
        for partition in self._unsure:
            self._arrivals[partition].note_drop(self.progress[partition].offset)
        dropped, self._held, self._unsure = self._held, {}, set()
        for held in dropped.values():
            held.chunk.batch.wipe()
        return set(dropped)

    @property
    def due(self) -> bool:
        return self._slowest_ms >= self.engine.due_ms

    def release_due(self) -> list[Measurement]:
        return self.engine.release_due(self._slowest_ms)

    def finalize(self, now_ms: int) -> list[Measurement]:
        self.finish(self.progress, now_ms)
        return list(self.engine.close_all(now_ms))

    def release(self, finalized_ms: int | None = None) -> list[Measurement]:
        """What is due, or with a time, every window that has begun by then."""
        return self.release_due() if finalized_ms is None else self.finalize(finalized_ms)

    def wipe(self) -> None:
        self.drop_held()
        self.engine.wipe()

    def _shown(self, chunk: Chunk, now_ms: int) -> tuple[Times, Times]:
        """Rejects the future. Returns each row's cap, and the time that it shows."""
        batch = chunk.batch
        caps = np.minimum(chunk.record_times_ms, now_ms)
        caps[caps < 0] = now_ms
        if (ahead := np.flatnonzero(batch.times_ms > caps)).size:
            latest_ms = np.minimum(caps[ahead] + self._future_ms, now_ms + UNIT_MS["h"])
            future = (batch.reasons[ahead] == 0) & (batch.times_ms[ahead] > latest_ms)
            batch.reasons[ahead[future]] = Reason.FUTURE
        shown_ms = np.minimum(batch.times_ms, caps)
        shown_ms[batch.reasons != 0] = DAWN_MS
        return caps, shown_ms

    def _count_calmly(self, turn: Turn, tally: Tally, now_ms: int) -> bool:
        """Does what `_take` would do for each run, with one pass over the queries for all."""
        rows, until_ms = turn.rows, self.calm_until_ms
        progresses = [self.progress[run.partition] for run in turn.runs]
        if any(
            item.gap_flag or not self._slowest_ms <= item.watermark_ms < until_ms
            for item in progresses
        ):
            return False
        firsts = np.array([run.first for run in turn.runs])
        votes_ms = votes_of(self._shown(rows, now_ms)[1], turn.origins)
        latest_ms = np.maximum.reduceat(votes_ms, firsts).tolist()
        if max(latest_ms) >= until_ms:
            return False
        active = np.logical_or.reduceat(self.engine.add(rows.batch, self.watermark_ms), firsts)
        tally.count(rows.batch)
        rows.batch.wipe()
        for run, progress, shown_ms, in_time in zip(
            turn.runs, progresses, latest_ms, active.tolist(), strict=True
        ):
            progress.offset, last = run.next_offset, run.end - 1
            progress.note_last(rows.offsets.item(last), rows.record_times_ms.item(last))
            progress.watermark_ms = max(progress.watermark_ms, shown_ms)
            if in_time:
                self._active.add(run.partition)
        self._update_watermark()
        return True

    def _take(
        self, partition: Partition, limit_ms: int, tally: Tally, settled_ms: int | None
    ) -> bool:
        """Count the rows before the partition's next deadline. Says whether anything changed."""
        progress, (chunk, votes_ms) = self.progress[partition], self._held[partition]
        self._unsure.discard(partition)
        if progress.watermark_ms >= limit_ms:
            return False
        deadline_ms = min(limit_ms, self._deadline_after(progress.watermark_ms))
        cut, passed_ms, sure = passing(votes_ms, deadline_ms)
        if cut:
            taken = chunk.batch[:cut]
            if self.engine.add(taken, self.watermark_ms).any():
                self._active.add(partition)
            tally.count(taken)
            taken.wipe()
            progress.note_last(int(chunk.offsets[cut - 1]), int(chunk.record_times_ms[cut - 1]))
            shown_ms = votes_ms[:cut]
            latest_ms = shown_ms.max(initial=DAWN_MS, where=shown_ms < deadline_ms)
            progress.watermark_ms = max(progress.watermark_ms, int(latest_ms))
        if passed_ms is None:
            progress.offset = chunk.next_offset
            del self._held[partition]
            return True
        progress.offset = int(chunk.offsets[cut])
        self._held[partition] = _Held(chunk[cut:], votes_ms[cut:])
        sure = sure or (settled_ms is None and self._arrivals[partition].is_stuck(progress.offset))
        if sure or (
            settled_ms is not None
            and (
                progress.offset < self._arrivals[partition].settled
                or not DAWN_MS < progress.watermark_ms < settled_ms
            )
        ):
            progress.watermark_ms = passed_ms
            self.engine.reach.extend(passed_ms)
            return True
        self._unsure.add(partition)
        return bool(cut)

    def _deadline_after(self, time_ms: int) -> int:
        """The next time at which any window, open or not, could have a release due."""
        if time_ms == DAWN_MS:
            return DAWN_MS + 1
        known = next((span for span in self._deadlines if time_ms in span), None)
        if known is None:
            queries = self.engine.queries.values()
            known = range(time_ms, min(next_deadline_ms(query, time_ms) for query in queries))
            self._deadlines.append(known)
        times = (at for item in self.engine.windows for at in (item.due_ms, item.closes_ms))
        return min([known.stop, *(at for at in times if at > time_ms)])

    def _settle_gap(self, progress: Progress, until_ms: int, *, for_good: bool = True) -> None:
        if not progress.gap_flag:
            return
        grain = self.engine.grain
        deleted = progress.gap_flag == "data_loss" and progress.watermark_ms > DAWN_MS
        self.engine.note_gap(
            Gap(
                progress.gap_flag,
                grain.ceiling(max(until_ms, progress.watermark_ms)),
                deleted_from_ms=grain.floor(progress.watermark_ms) if deleted else NEVER_MS,
            )
        )
        if for_good:
            progress.gap_flag, progress.after_gap = None, 0

    def _update_watermark(self) -> None:
        watermarks = [self.progress[partition].watermark_ms for partition in self._reading]
        self._slowest_ms = min(watermarks, default=self._slowest_ms)
        self.watermark_ms = max(self.watermark_ms, self._slowest_ms)
        if self._slowest_ms > DAWN_MS:
            self._first_records = None
        self.engine.pass_deleted(self._slowest_ms)

    def _limit_ms(self, behind: Collection[Partition]) -> int:
        """How far a partition's watermark may go for now.

        While a slower partition is catching up, the others stop at the next release, so that a
        backfill gives the releases that a live run would have. A stalled one gets a longer leash.
        """
        moving = [
            self.progress[partition].watermark_ms
            for partition in self._reading
            if partition in self._held or partition in behind
        ]
        engine, base_ms = self.engine, self._slowest_ms
        if base_ms == DAWN_MS:
            if DAWN_MS in moving:
                return DAWN_MS + 1
            base_ms = min([*moving, *(window.plan.start_ms for window in engine.windows)])
            if engine.opener.limits_tables:
                # Else one user's old times could open any number of windows.
                if self.watermark_ms == DAWN_MS:
                    self.watermark_ms = min(moving)
                base_ms = self.watermark_ms
        queries = engine.queries.values()
        deadline_ms = min(engine.due_ms, self._deadline_after(base_ms))
        if min(moving) < deadline_ms:
            return deadline_ms
        limits = [_horizon_ms(query, base_ms) for query in queries]
        if engine.opener.limits_tables:
            limits += [_closing_ms(query, base_ms, query.grace_ms) for query in queries]
            limits += [window.closes_ms for window in engine.windows]
        return max(deadline_ms, min(limits))


def _closing_ms(query: QueryConfig, watermark_ms: int, delay_ms: int) -> int:
    """The next time that is so long after the end of one of the query's windows."""
    closing = span_from(query, watermark_ms - delay_ms)
    return closing.end_ms + delay_ms if closing else NEVER_MS


def next_deadline_ms(query: QueryConfig, watermark_ms: int) -> int:
    """The next time at which a window of this query, open or not, could have a release due."""
    # Lost users are counted best if all partitions finish one window before they begin the next.
    delays = {query.grace_ms, 0 if query.name.endswith(LOST) else query.provisional_after_ms}
    deadline_ms = min(_closing_ms(query, watermark_ms, ms) for ms in delays if ms is not None)
    if query.publish_every_ms and (span := span_from(query, watermark_ms)):
        slots = max(watermark_ms - span.start_ms, 0) // query.publish_every_ms + 1
        return min(deadline_ms, span.start_ms + slots * query.publish_every_ms, span.end_ms)
    return deadline_ms


def _horizon_ms(query: QueryConfig, watermark_ms: int) -> int:
    span = span_from(query, watermark_ms)
    return span.end_ms + _LEAD_WINDOWS * span.longest_ms + query.grace_ms if span else NEVER_MS
