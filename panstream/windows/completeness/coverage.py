"""Knows what time has been read, from files and from the topic, and so what each window lacks.

A window can lack events in four ways. A *gap* is known to have been skipped. *Unread* time lies
before the first record, after the files' last, or between the files and the topic. A *hole* is time
that was read and is unusually quiet (holes.py). And records can be read but go uncounted
(records.py). Flags follow from the traffic's shape and noisy sums, and cost no privacy.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np
from msgspec.structs import replace

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.core.cells.density import Density, Guard
from panstream.core.names import Unit
from panstream.core.plan import Measurement, Plan
from panstream.numerics.masked.levels import occupancy
from panstream.numerics.total import levels, rough_total
from panstream.questions.funnels import own_users
from panstream.windows.batch import Times
from panstream.windows.completeness.holes import COMPARED_MS, QUARTER_MS, Holes, QuarterCounts
from panstream.windows.completeness.records import WindowRecords
from panstream.windows.completeness.strays import Bulk
from panstream.windows.times import Grain, Spans, shared

# A window is `partial` if it lacks more than this share, however noisy its figures are.
MOST_UNSEEN = 0.1
# Below that, it is `partial` if the share is above both this and the figure's relative error.
_LEAST_UNSEEN = 0.002
# Stands in for that error where a release reads no empty cells.
_UNKNOWN_ERROR = 0.01
# A window is `uncounted` if more than this share of its records could not be counted.
MOST_UNCOUNTED = 0.01
# After this many records, the topic's beginning can move only to an earlier time.
_FIRST_RECORDS = 100_000
# Up to this many may all be strays, so a restart does not settle it. They are stored in tens.
_FEW_FIRST_RECORDS, _STEP = 100, 10


class Gap(msgspec.Struct, frozen=True):
    """A loss of events, in one query's or all windows that start in [`from_ms`, `until_ms`)."""

    flag: str
    until_ms: int
    query: str | None = None
    from_ms: int = MIN_MS
    # Where records were deleted: windows from this time on are released even with no event.
    deleted_from_ms: int = NEVER_MS

    def covers(self, start_ms: int) -> bool:
        return self.from_ms <= start_ms < self.until_ms

    @property
    def precedes_topic(self) -> bool:
        """Whether it is the time before the first record that could be read from the topic."""
        return (self.flag, self.query, self.from_ms) == ("partial", None, MIN_MS)


def with_gap(gaps: Iterable[Gap], new: Gap) -> list[Gap]:
    """Adds a gap, and joins it with those of its kind that it meets."""
    kept = []
    for old in gaps:
        alike = (old.flag, old.query) == (new.flag, new.query)
        if alike and old.from_ms <= new.until_ms and new.from_ms <= old.until_ms:
            until_ms, from_ms = max(old.until_ms, new.until_ms), min(old.from_ms, new.from_ms)
            deleted_ms = min(old.deleted_from_ms, new.deleted_from_ms)
            new = Gap(new.flag, until_ms, new.query, from_ms, deleted_ms)
        else:
            kept.append(old)
    return [*kept, new]


def flags_of(gaps: Iterable[Gap], plan: Plan) -> set[str]:
    return {
        gap.flag for gap in gaps if gap.covers(plan.start_ms) and gap.query in (None, plan.query)
    }


class Shortfall(msgspec.Struct, frozen=True, array_like=True):
    # The share of its records that a window seems to lack, in holes and in time that was not read.
    unseen: float = 0
    # How many records went uncounted for each that was counted.
    uncounted: float = 0

    def rough(self) -> "Shortfall":
        """Rounds it to two digits, since an exact ratio would give away the counts."""
        return Shortfall(float(f"{self.unseen:.2g}"), float(f"{self.uncounted:.2g}"))

    @classmethod
    def mean(cls, parts: "list[Shortfall]") -> "Shortfall":
        """The mean over shards, which have about as many records each."""
        count = max(len(parts), 1)
        return cls(sum(p.unseen for p in parts) / count, sum(p.uncounted for p in parts) / count)

    def flagged(self, measurement: Measurement) -> Measurement:
        flags = set(measurement.flags)
        if self.uncounted > MOST_UNCOUNTED:
            flags.add("uncounted")
        if self.unseen > MOST_UNSEEN or (
            self.unseen > _LEAST_UNSEEN and self.unseen > _relative_error(measurement)
        ):
            flags.add("partial")
        return replace(measurement, flags=tuple(sorted(flags)))


def _relative_error(measurement: Measurement) -> float:
    """One standard error of the count of users. A count of events has next to none."""
    if measurement.plan.unit is Unit.EVENT:
        return 0
    if occupancy(measurement):
        low, high = own_users(measurement, errors=1)
        return (high - low) / max(high + low, 2)
    if not levels(measurement, Density, Guard):
        return _UNKNOWN_ERROR
    total = rough_total(measurement)
    low, high = total.interval(errors=1)
    return (high - low) / 2 / max(total.value, 1)


class KnownFile(msgspec.Struct, frozen=True, array_like=True):
    """A file that has been counted. Nothing here depends on who is in it."""

    path: str
    size_bytes: int
    # The time that its records span, strays aside, and the time that it was taken to cover.
    bulk: Span
    span: Span


class Files(msgspec.Struct, frozen=True):
    """What files have covered. The topic takes over at the end of `span`."""

    span: Span = Span(MIN_MS, MIN_MS)
    # Those whose time is recent enough to matter.
    known: tuple[KnownFile, ...] = ()


@dataclass
class Coverage:
    """The time that has been read: by default a whole topic, or `nothing` at a first start."""

    grain: Grain
    gaps: list[Gap] = field(default_factory=list)
    # From the earliest event that was counted, rounded up, to the latest: the time in which windows
    # are released even if they are empty.
    earliest_ms: int = MIN_MS
    latest_ms: int = MIN_MS
    # Where the topic began, strays aside, as far as an earlier process has found that out.
    saved_topic_from_ms: int = MIN_MS
    files: Files = field(default_factory=Files)
    traffic: QuarterCounts = field(default_factory=QuarterCounts)
    records: WindowRecords = field(default_factory=WindowRecords)

    def __post_init__(self) -> None:
        self._first_records = Bulk(self.grain.length_ms)
        self._topic_from: tuple[object, int] = None, NEVER_MS
        # Files have none, since all their records are read before a window closes.
        self._watermark_ms = NEVER_MS
        self._holes: tuple[object, Holes] | None = None

    @classmethod
    def nothing(cls, grain: Grain) -> "Coverage":
        return cls(grain, earliest_ms=NEVER_MS, saved_topic_from_ms=NEVER_MS)

    @property
    def topic_from_ms(self) -> int:
        """Where the topic begins, strays aside, or NEVER_MS until a record has been fetched."""
        first = self._first_records
        if self._topic_from[0] != (seen := (first.records, self.earliest_ms)):
            # Records from before any that was counted were late, as those of a replay are.
            counted = first.within(Span(self.earliest_ms - first.bin_ms, NEVER_MS))
            first = counted if counted.records else first
            self._topic_from = seen, first.span.start_ms if first.records else NEVER_MS
        return self._topic_from[1] if first.records else self.saved_topic_from_ms

    @property
    def few_first_records(self) -> int:
        """Roughly how many records the topic began with, or 0 if many, for a checkpoint."""
        records = self._first_records.records
        return -(-records // _STEP) * _STEP if records <= _FEW_FIRST_RECORDS else 0

    def doubt_beginning(self, records: int) -> None:
        """Lets later records show that the few which gave the saved beginning were strays."""
        self._first_records.note(np.full(records, self.saved_topic_from_ms))
        self.expect_topic()

    def note_fetched(self, times_ms: Times, late_until_ms: Callable[[], int]) -> None:
        """Learns where the topic begins. Rows that were rejected have MIN_MS.

        Those before `late_until_ms` are late for every query.
        """
        if self.saved_topic_from_ms != NEVER_MS:
            return
        if self._first_records.records >= _FIRST_RECORDS:
            times_ms = times_ms[times_ms < self.topic_from_ms]
        if (times_ms := times_ms[times_ms > MIN_MS]).size:
            is_wanted = (times_ms >= late_until_ms()) | (times_ms < self.files.span.end_ms)
            self._first_records.note(times_ms[is_wanted])

    def expect_topic(self) -> None:
        """Lets the records that are fetched show where the topic begins, whatever was saved."""
        self.saved_topic_from_ms = NEVER_MS

    def note_files(self, span: Span, known: Iterable[KnownFile], fresh: Bulk) -> None:
        """Notes that files span this time. `fresh` has those of their records that are new."""
        if fresh.records:
            self.traffic.note(*fresh.bins.T[:2])
        covered = self.files.span
        if (span := shared(span, Span(MIN_MS, self.topic_from_ms))).longest_ms:
            earlier = covered if covered.longest_ms else span
            covered = Span(min(earlier.start_ms, span.start_ms), max(earlier.end_ms, span.end_ms))
            self.extend(span.end_ms - 1)
        self.files = Files(covered, tuple(dict.fromkeys([*self.files.known, *known])))

    def excuse(self, query: str, from_ms: int) -> None:
        """Clears the gap of a query that began late, but has had all events from this time on."""
        self.gaps = [
            replace(gap, until_ms=min(gap.until_ms, from_ms))
            if (gap.flag, gap.query, gap.from_ms) == ("partial", query, MIN_MS)
            else gap
            for gap in self.gaps
        ]

    def note_counted(self, span: Span) -> None:
        self.earliest_ms = min(self.earliest_ms, self.grain.ceiling(span.start_ms))
        self.extend(span.end_ms - 1)

    def extend(self, time_ms: int) -> None:
        self.latest_ms = max(self.latest_ms, time_ms)

    def note_gap(self, gap: Gap) -> None:
        self.gaps = with_gap(self.gaps, gap)

    def note_partial(self, query: str, start_ms: int) -> None:
        self.note_gap(Gap("partial", start_ms + 1, query, start_ms))

    def note_watermark(self, watermark_ms: int) -> None:
        """Notes how far every partition has come. Records deleted on the way count as read."""
        self._watermark_ms = watermark_ms
        for gap in self.gaps:
            if gap.deleted_from_ms < min(gap.until_ms, watermark_ms):
                self.extend(min(gap.until_ms, watermark_ms) - 1)

    def forget(self, before_ms: int) -> None:
        """Drops what only windows that start before this time would need."""
        before_ms -= COMPARED_MS + UNIT_MS["d"]
        self.traffic.forget(before_ms - before_ms % UNIT_MS["d"])
        if known := self.files.known:
            recent = tuple(item for item in known if item.span.end_ms > before_ms)
            self.files = Files(self.files.span, recent)

    @property
    def unread(self) -> Spans:
        """The time before the first records, and any that follows the files' last."""
        files, from_ms = self.files.span, self.topic_from_ms
        if not files.longest_ms:
            return [Span(MIN_MS, from_ms)] if from_ms < NEVER_MS else []
        whole_from_ms = max([from_ms, *(gap.until_ms for gap in self.gaps if gap.precedes_topic)])
        between = Span(files.end_ms, max(files.end_ms, whole_from_ms))
        return [Span(MIN_MS, files.start_ms), between]

    def flags(self, plan: Plan) -> set[str]:
        """The flags that gaps give a window. Files may have filled the one before the topic."""
        has_files = self.files.span.longest_ms > 0
        return flags_of((gap for gap in self.gaps if not (has_files and gap.precedes_topic)), plan)

    def lies_between_files_and_topic(self, window: Span) -> bool:
        files = self.files.span
        follows_files = files.longest_ms > 0 and files.end_ms <= window.start_ms
        return follows_files and window.end_ms <= self.topic_from_ms < NEVER_MS

    def unseen_share(self, window: Span) -> float:
        """The share of its records that a window seems to lack, in holes and in unread time."""
        if window.start_ms == MIN_MS or not window.longest_ms:
            return 0
        day_ms, unread, around = UNIT_MS["d"], self.unread, self.traffic.around(window)
        end_ms = max(min(around.end_ms + COMPARED_MS, self.latest_ms), window.end_ms)
        days = range((around.start_ms - COMPARED_MS) // day_ms, (end_ms - 1) // day_ms + 1)
        # Time that is still being read is no guide, and nor is time from before it was recorded.
        read_ms = max(min(self.latest_ms, self._watermark_ms), window.end_ms)
        unread_yet = Span(read_ms // QUARTER_MS * QUARTER_MS, NEVER_MS)
        unknown = [*unread, Span(MIN_MS, self.traffic.from_ms), unread_yet]
        key = (days, unknown, self.traffic.edits)
        if self._holes is None or self._holes[0] != key:
            self._holes = key, Holes.find(self.traffic, days, unknown)
        return self._holes[1].missing_share(window, unread)


def is_uncovered(window: Span, unread: Spans) -> bool:
    """Whether over a tenth of the window's time lies in one stretch that was not read."""
    longest_ms = max((shared(window, span).longest_ms for span in unread), default=0)
    return window.end_ms < NEVER_MS and longest_ms > MOST_UNSEEN * window.longest_ms
