"""Keeps event time over several partitions, and decides the order in which their records count.

A partition's watermark follows the times of its events, each capped by the record's Kafka time and
by now. It stops at every deadline until its records pass that (watermark.py), and until the other
partitions have caught up. The stream's watermark is the least of them. A partition that has had no
record yet stands at MIN_MS. All of this follows from the traffic's shape.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.core.plan import Measurement
from panstream.windows import watermark
from panstream.windows.batch import Reason, Tally, Times
from panstream.windows.completeness.coverage import Gap
from panstream.windows.engine import Engine
from panstream.windows.feeds import TopicFeed
from panstream.windows.partitions import Chunk, Partition, Progress, Queue, Run, Turn
from panstream.windows.states import PartitionEvent, PartitionState
from panstream.windows.watermark import Deadlines, Passing, Votes

# It takes this many records to tell when skipped ones were written.
_RECORDS_AFTER_A_GAP = 3
# A partition's first deadline, which any record passes.
FIRST_DEADLINE_MS = MIN_MS + 1


class Stream:
    """Counts the records of some partitions into an engine, in an order set by event time."""

    def __init__(
        self,
        engine: Engine,
        progress: Iterable[Progress] = (),
        watermark_ms: int = MIN_MS,
        read_through_ms: int = MIN_MS,
    ) -> None:
        self.engine = engine
        self.progress = {item.partition: item for item in progress}
        self.watermark_ms = watermark_ms
        self._read_through_ms = read_through_ms
        self._deadlines = Deadlines(engine.queries.values())
        self._feed = TopicFeed(engine, self._deadlines.longest_delay_ms, self.progress.values())
        self._queues: dict[Partition, Queue] = defaultdict(Queue)
        # The partitions that windows wait for, and those that have lately had a record in time.
        self._reading: set[Partition] = set()
        self._active: set[Partition] = set()
        # Below `watermark_ms`, which never retreats, only while a new partition catches up.
        self._slowest_ms = MIN_MS

    def read(self, partitions: Iterable[Partition]) -> None:
        """Name the partitions that windows must wait for. Each has its entry in `progress`."""
        self._reading = set(partitions)
        self._update_watermark()

    def finish(self, partitions: Collection[Partition], now_ms: int) -> None:
        """Stops waiting for these partitions, which will give no more records."""
        for partition in partitions:
            self._settle_gap(self.progress[partition], now_ms)
        self.read(self._reading.difference(partitions))

    @property
    def read_through_ms(self) -> int:
        """The latest time of any record read so far, fast clocks aside."""
        coverage = self.engine.coverage
        times_ms = [coverage.grain.last(item.watermark_ms) for item in self.progress.values()]
        return max(self._read_through_ms, coverage.files.span.end_ms - 1, *times_ms)

    def rounded_ms(self, watermark_ms: int) -> int:
        """A watermark as it is stored: rounded down, but not back across a release."""
        time_ms = self.engine.coverage.grain.floor(watermark_ms)
        while time_ms < watermark_ms and (next_ms := self._deadline_after(time_ms)) <= watermark_ms:
            time_ms = next_ms
        return time_ms

    @property
    def held(self) -> set[Partition]:
        """The partitions with records that are not yet counted."""
        return set(self._in(PartitionState.QUEUED, PartitionState.UNSURE))

    @property
    def waiting(self) -> set[Partition]:
        """The partitions whose queued records can be counted without fetching more."""
        return set(self._in(PartitionState.QUEUED))

    @property
    def due(self) -> bool:
        """Whether a release can be made now."""
        engine = self.engine
        return bool(self._slowest_ms >= engine.due_ms or engine.pending) and not self.awaits_keeper

    @property
    def awaits_keeper(self) -> bool:
        return self._feed.masks and bool(self.engine.keeper_needs)

    @property
    def awaits_survey(self) -> bool:
        return bool(self.engine.opener.surveyor.wanted)

    @property
    def _must_stop(self) -> bool:
        return self.awaits_erasure or self.awaits_keeper or self.awaits_survey or self.due

    @property
    def awaits_erasure(self) -> bool:
        """Whether closed tables must be gone from the checkpoint before their arcs are used."""
        return bool(self.engine.opener.unerased)

    @property
    def no_release_before_ms(self) -> int:
        """The time before which records bring no release, in whatever order they count."""
        if self.held or self._slowest_ms == MIN_MS or self._must_stop:
            return MIN_MS
        return self._deadline_after(self._slowest_ms)

    def offer_turn(self, turn: Turn, tally: Tally, now_ms: int) -> None:
        """Counts the turn at once if none of it reaches a deadline, and otherwise queues it."""
        votes, until_ms = self._screen(turn.rows, turn.origins, now_ms), self.no_release_before_ms
        progresses = (self.progress[run.partition] for run in turn.runs)
        is_plain = votes.latest_ms.max() < until_ms and all(
            self._slowest_ms <= item.watermark_ms < until_ms and not item.gap_flag
            for item in progresses
        )
        if is_plain and self._feed.is_ready_for(turn.rows.batch, self.watermark_ms):
            self._count(turn.rows, turn.runs, votes, tally)
            self._update_watermark()
            return
        for partition, first, end, next_offset in turn.runs:
            chunk = turn.rows[first:end]
            chunk.next_offset = next_offset
            self._enqueue(partition, chunk, votes.of(slice(first, end)), now_ms)

    def advance(
        self,
        behind: Collection[Partition],
        tally: Tally,
        unread: Collection[Partition] = (),
        settled_ms: int = NEVER_MS,
    ) -> None:
        """Count queued records, until a release or a checkpoint is due, or the rest must wait.

        `unread` are the partitions that have more records on the broker, and `behind` those that
        are delivering them. At a partition's end, a few records can pass a deadline only if they
        were first seen by `settled_ms`, or if the partition had come that far already.
        """
        for queue in self._queues.values():
            queue.settle(settled_ms)
        moved = True
        while moved and self.held and not self._must_stop:
            limit_ms, moved = self._limit_ms(behind), False
            for partition in self._in(PartitionState.QUEUED, PartitionState.UNSURE):
                progress, queue = self.progress[partition], self._queues[partition]
                if progress.watermark_ms >= limit_ms:
                    queue.note(PartitionEvent.STOPPED)
                    continue
                passing = self._count_to_deadline(progress, limit_ms, tally)
                if passing and not self._is_believed(passing, partition, unread, settled_ms):
                    queue.note(PartitionEvent.DOUBTED)
                    moved |= passing.row > 0
                    continue
                if passing:
                    progress.watermark_ms = passing.time_ms
                    self.engine.coverage.extend(passing.time_ms)
                moved = True
            self._update_watermark()

    def take_active(self) -> set[Partition]:
        """The partitions that have had a record in time for some query since the last call."""
        active, self._active = self._active, set()
        return active

    def follow_clock(self, partition: Partition, quiet_through_ms: int) -> None:
        """Advances a partition that is known to have had nothing new up to this time."""
        progress = self.progress[partition]
        self._settle_gap(progress, quiet_through_ms)
        progress.watermark_ms = max(progress.watermark_ms, quiet_through_ms)
        self._update_watermark()

    def drop_held(self) -> set[Partition]:
        """Forget the records not yet counted. These partitions must be read again from `offset`."""
        dropped = self.held
        for partition in dropped:
            self._queues[partition].drop()
        return dropped

    def release(self, finalized_ms: int | None = None) -> list[Measurement]:
        """Measures what is due, or with a time, every window that has begun by then."""
        engine = self.engine
        if engine.pending:
            return engine.release_pending()
        if finalized_ms is None and self._feed.masks:
            # A checkpoint may store this watermark.
            return engine.release_due(
                min(max(self.rounded_ms(self._slowest_ms), engine.due_ms), self._slowest_ms)
            )
        if finalized_ms is None:
            return engine.release_due(self._slowest_ms)
        self.finish(self.progress, finalized_ms)
        return list(self.engine.close_all(finalized_ms))

    def follow_files(self, watermark_ms: int) -> None:
        self.watermark_ms = max(self.watermark_ms, watermark_ms)

    def wipe(self) -> None:
        self.drop_held()
        self.engine.wipe()

    def _in(self, *states: PartitionState) -> list[Partition]:
        return [partition for partition, queue in self._queues.items() if queue.state in states]

    def _screen(self, chunk: Chunk, records: Times, now_ms: int) -> Votes:
        """Rejects the rows that lie in the future. `records` tells the rows' records apart."""
        batch = chunk.batch
        written_ms = np.minimum(chunk.record_times_ms, now_ms)
        written_ms[written_ms < 0] = now_ms
        if (ahead := np.flatnonzero(batch.times_ms > written_ms)).size:
            latest_ms = written_ms[ahead] + self._deadlines.most_ahead_ms
            is_future = batch.times_ms[ahead] > np.minimum(latest_ms, now_ms + UNIT_MS["h"])
            batch.reasons[ahead[is_future & (batch.reasons[ahead] == 0)]] = Reason.FUTURE
        times_ms = np.minimum(batch.times_ms, written_ms)
        times_ms[batch.reasons != 0] = MIN_MS
        oldest_ms = self._deadlines.oldest_starts_ms
        self.engine.coverage.note_fetched(times_ms, lambda: min(oldest_ms(self.watermark_ms)))
        return Votes.cast(times_ms, written_ms, records)

    def _enqueue(self, partition: Partition, chunk: Chunk, votes: Votes, now_ms: int) -> None:
        if (progress := self.progress[partition]).gap_flag:
            # Skipped records were written before these, of which a few may have a slow clock.
            first_ms = np.sort(votes.written_ms[: watermark.SURE])
            early_ms = first_ms[min(max(first_ms.size // 10, 1), first_ms.size - 1)]
            progress.after_gap += votes.written_ms.size
            settled = progress.after_gap >= _RECORDS_AFTER_A_GAP
            self._settle_gap(progress, int(max(votes.written_ms[0], early_ms)), for_good=settled)
        self._queues[partition].add(chunk, votes, now_ms)

    def _count_to_deadline(self, progress: Progress, limit_ms: int, tally: Tally) -> Passing | None:
        """Counts the partition's rows up to where they pass its next deadline, if they do."""
        queue = self._queues[progress.partition]
        deadline_ms = min(limit_ms, self._deadline_after(progress.watermark_ms))
        passing = self._passing(queue.held[1], progress.watermark_ms, deadline_ms)
        count = passing.row if passing else len(queue.held[0].batch)
        if not self._feed.is_ready_for(queue.held[0].batch[:count], self.watermark_ms):
            queue.note(PartitionEvent.STOPPED)
            return None
        chunk, votes = queue.take(count)
        if rows := len(chunk.batch):
            times_ms = np.where(votes.times_ms < deadline_ms, votes.times_ms, MIN_MS)
            run = Run(progress.partition, 0, rows, chunk.next_offset)
            self._count(chunk, [run], votes._replace(times_ms=times_ms), tally)
        progress.offset = chunk.next_offset
        return passing

    def _passing(self, votes: Votes, watermark_ms: int, deadline_ms: int) -> Passing | None:
        latest_ms = int(votes.latest_ms.max())
        if latest_ms < deadline_ms:
            return None
        files = self.engine.coverage.files.span
        late_ms = max(*self._deadlines.oldest_starts_ms(self.watermark_ms), files.end_ms)
        repeated = files if watermark_ms < files.end_ms else None
        passings = [watermark.by_event_time(votes, deadline_ms, late_ms, repeated)]
        if watermark_ms > MIN_MS:
            close_ms = self._deadlines.close_after(watermark_ms, drawing=True)
            if latest_ms >= close_ms:
                delay_ms = self._deadlines.longest_delay_ms
                passings.append(watermark.by_kafka_time(votes, close_ms, late_ms, delay_ms))
        return min(filter(None, passings), key=lambda item: (item.row, not item.sure), default=None)

    def _is_believed(
        self, passing: Passing, partition: Partition, unread: Collection[Partition], settled_ms: int
    ) -> bool:
        queue = self._queues[partition]
        if passing.sure:
            return True
        if partition in unread:
            return queue.is_stuck
        return queue.has_settled or not MIN_MS < self.progress[partition].watermark_ms < settled_ms

    def _count(self, chunk: Chunk, runs: Sequence[Run], votes: Votes, tally: Tally) -> None:
        """Counts the rows, and moves each run's watermark to the latest of its votes."""
        batch, firsts = chunk.batch, [run.first for run in runs]
        in_time = self._feed.add(batch, votes.written_ms, self.watermark_ms)
        tally.count(batch)
        batch.wipe()
        latest = np.maximum.reduceat(votes.times_ms, firsts).tolist()
        active = np.logical_or.reduceat(in_time, firsts).tolist()
        for run, latest_ms, is_active in zip(runs, latest, active, strict=True):
            progress, last = self.progress[run.partition], run.end - 1
            progress.offset = run.next_offset
            progress.note_last(chunk.offsets.item(last), chunk.record_times_ms.item(last))
            progress.watermark_ms = max(progress.watermark_ms, latest_ms)
            if is_active:
                self._active.add(run.partition)

    def _deadline_after(self, time_ms: int) -> int:
        if time_ms == MIN_MS:
            return FIRST_DEADLINE_MS
        times = (at for item in self.engine.windows for at in (item.due_ms, item.closes_ms))
        return min([self._deadlines.after(time_ms), *(at for at in times if at > time_ms)])

    def _settle_gap(self, progress: Progress, until_ms: int, *, for_good: bool = True) -> None:
        """Flags the windows that lack a partition's skipped records, all written by this time."""
        if not progress.gap_flag:
            return
        coverage = self.engine.coverage
        deleted = progress.gap_flag == "data_loss" and progress.watermark_ms > MIN_MS
        deleted_ms = coverage.grain.floor(progress.watermark_ms) if deleted else NEVER_MS
        until_ms = coverage.grain.ceiling(max(until_ms, progress.watermark_ms))
        coverage.note_gap(Gap(progress.gap_flag, until_ms, deleted_from_ms=deleted_ms))
        if for_good:
            progress.gap_flag, progress.after_gap = None, 0

    def _update_watermark(self) -> None:
        watermarks = [self.progress[partition].watermark_ms for partition in self._reading]
        self._slowest_ms = min(watermarks, default=self._slowest_ms)
        self.watermark_ms = max(self.watermark_ms, self._slowest_ms)
        self.engine.coverage.note_watermark(self._slowest_ms)

    def _limit_ms(self, behind: Collection[Partition]) -> int:
        """How far a partition's watermark may go for now.

        While a slower partition is catching up, the others stop at the next release, so that a
        backlog gives the releases that a live run would have. A stalled one gets a longer leash.
        """
        held = self.held
        moving = [self.progress[p].watermark_ms for p in self._reading if p in held or p in behind]
        engine, base_ms = self.engine, self._slowest_ms
        if base_ms == MIN_MS:
            if MIN_MS in moving:
                return FIRST_DEADLINE_MS
            base_ms = min([*moving, *(window.plan.start_ms for window in engine.windows)])
            if engine.opener.limits_tables:
                # Else one user's old times could open any number of windows.
                if self.watermark_ms == MIN_MS:
                    self.watermark_ms = min(moving)
                base_ms = self.watermark_ms
        deadline_ms = min(engine.due_ms, self._deadline_after(base_ms))
        if min(moving) < deadline_ms:
            return deadline_ms
        limits = [self._deadlines.horizon_ms(base_ms)]
        if engine.opener.limits_tables:
            limits += [self._deadlines.close_after(base_ms)]
            limits += [window.closes_ms for window in engine.windows]
        return max(deadline_ms, min(limits))
