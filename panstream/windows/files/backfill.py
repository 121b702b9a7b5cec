"""Counts files into the same windows as the topic, and on the same ledger.

The files are read twice. The first reading scans their times, which says what they repeat, which
windows they cover, and how far they move the watermark. The second counts them, into two engines.
The stream's own takes the windows that were open or yet to open, and keeps those that the files end
in. Another takes *history*: earlier windows that were never released, and that the files cover.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from panstream.clock import MIN_MS, NEVER_MS, to_text
from panstream.config.calendar import oldest_open, stretch_from, window_closes_ms, window_end_ms
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.ledger import History
from panstream.core.names import Role, query_of, role_of, table_name
from panstream.core.plan import Measurement
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.windows.batch import Batch
from panstream.windows.completeness.coverage import Coverage, KnownFile, is_uncovered
from panstream.windows.completeness.holes import QUARTER_MS, is_brief
from panstream.windows.completeness.strays import Bulk
from panstream.windows.engine import Engine
from panstream.windows.feeds import FileFeed
from panstream.windows.files.overlaps import FileScan, Reach, covered_by, end_of
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.routing import Overlap
from panstream.windows.stream import Stream
from panstream.windows.times import Spans, holding, joined, outside, shared
from panstream.windows.window import OpenEventWindow

# A window that no file touches is left out if it seems to lack more than this share.
_MOSTLY_UNSEEN = 0.5


# Commits the state with these measurements, and then gets the keeper's answers.
Consult = Callable[[Sequence[Measurement]], None]


def finish_pending(engine: Engine, measurements: list[Measurement], consult: Consult) -> None:
    """Gets the windows what they need of the keeper, and sees a pending release through."""
    while engine.keeper_needs or engine.pending:
        if engine.keeper_needs:
            consult(measurements)
        else:
            measurements += engine.release_pending()


def _no_keeper(_measurements: Sequence[Measurement]) -> None:
    raise AssertionError("only masked windows wait for a keeper")


class PassedOver(NamedTuple):
    # The time in which it repeats another file of the run.
    copied: Spans
    # That, and the time in which it repeats an earlier run or the topic.
    repeated: Spans
    by_query: dict[str, Overlap]


class Admission:
    """Decides which of a run's events are new to each query, and which it has had before."""

    def __init__(self, stream: Stream) -> None:
        self._engine = engine = stream.engine
        # For whoever holds the files: what is passed over, and why.
        self.notes: list[str] = []
        self.has_topic = engine.coverage.topic_from_ms < NEVER_MS
        open_names = {window.plan.query for window in engine.windows}
        # The queries that have never counted anything.
        self.new_queries = engine.queries.keys() - open_names - engine.ledger.queries.keys()
        # For each query, the time before which its windows are history.
        self.firsts_ms = {name: _first_ms(stream, query) for name, query in engine.queries.items()}
        self._new_from_ms = MIN_MS
        if not self.has_topic and (files := engine.coverage.files.span).longest_ms:
            # Records from this time on are new, or stragglers, after those of earlier files.
            self._new_from_ms = files.end_ms - max(q.grace_ms for q in engine.queries.values())
        # All the run's records but copies, and those of them that are new to the stream.
        self.all, self.fresh = (Bulk(engine.coverage.grain.length_ms) for _ in range(2))
        self._by_scan: dict[FileScan, PassedOver] = {}

    def admit(self, scans: Sequence[FileScan]) -> list[KnownFile]:
        """Takes scans that each have a record. Returns the files as later runs will know them."""
        for scan in scans:
            scan.leave_out_fast_clocks(max(self.firsts_ms.values()))
        known = [scan.as_known(self._engine.coverage, self._new_from_ms) for scan in scans]
        for scan, own in zip(scans, known, strict=True):
            self._by_scan[scan] = passed = self._passed_over(scan, own.span, scans)
            from_ms = own.span.start_ms if own.span.start_ms > own.bulk.start_ms else MIN_MS
            bins = scan.times.within(Span(from_ms, NEVER_MS)).bins
            self.all.add(bins[~holding(passed.copied, bins[:, 0])])
            self.fresh.add(bins[~holding(passed.repeated, bins[:, 0])])
        return known

    def of(self, scan: FileScan) -> PassedOver:
        return self._by_scan.get(scan, PassedOver((), (), {}))

    @property
    def span(self) -> Span:
        """The time of the admitted files, strays aside."""
        return Span(self.all.span.start_ms, end_of(self.all, self._new_from_ms))

    @property
    def has_history(self) -> bool:
        return bool(self.all.records and self.all.bins[0, 0] < max(self.firsts_ms.values()))

    def _passed_over(self, scan: FileScan, span: Span, scans: Sequence[FileScan]) -> PassedOver:
        engine = self._engine
        coverage, covered = engine.coverage, covered_by(engine.coverage)
        copied = scan.copied(scans)
        if copied:
            self.notes.append(f"{scan.name} repeats events of another file, which count once")
        topics = Span(max(coverage.topic_from_ms, coverage.files.span.end_ms), NEVER_MS)
        if self.has_topic and span.end_ms > topics.start_ms:
            since = f" from {to_text(topics.start_ms)} on" if topics.start_ms > MIN_MS else ""
            self.notes.append(f"{scan.name}: open windows take the events{since} from the topic")
        is_known, reaches, by_query = scan.earlier_self(coverage) is not None, set(), {}
        for name, query in engine.queries.items():
            # A table of lost users also spans the window before, but cannot take it out of order.
            history = Span(span.start_ms, self.firsts_ms[query_of(name)])
            repeated = [*copied, topics, *outside([history], covered)]
            if name in self.new_queries:
                by_query[name] = Overlap(joined([*repeated, history]))
                continue
            reach = Reach.REPEATS if is_known else scan.reach(coverage, covered, query.grace_ms)
            reaches.add(reach)
            if reach is Reach.REPEATS:
                repeated += [Span(MIN_MS, NEVER_MS if is_known else history.end_ms), *covered]
            by_query[name] = Overlap(joined(repeated), covered if reach is Reach.DOUBTFUL else ())
        repeated = [*copied, topics]
        if is_known:
            repeated.append(Span(MIN_MS, NEVER_MS))
            self.notes.append(f"{scan.name} has been counted before")
        elif reaches - {Reach.NEW}:
            repeated += covered
            self.notes.append(
                f"{scan.name} reaches back further than `grace` into the time of earlier files, "
                f"which ended at {to_text(coverage.files.span.end_ms)}, so its events of that time "
                "do not count again. Give the parts of one export in one run"
            )
        return PassedOver(copied, joined(repeated), by_query)


def _first_ms(stream: Stream, query: QueryConfig) -> int:
    """Where the query's windows begin that the stream has open, or may yet open."""
    engine, watermark_ms = stream.engine, stream.watermark_ms
    first_ms = engine.ledger.released_through_ms(query.name)
    if watermark_ms > MIN_MS:
        oldest = oldest_open(query, watermark_ms)
        first_ms = max(first_ms, oldest.start_ms if oldest else NEVER_MS)
    own = (window.plan for window in engine.windows if window.plan.query == query.name)
    return min([first_ms, *(plan.start_ms for plan in own)])


class Backfill:
    """One run over files: call `admit`, `find_lists`, `add` for each batch, and `measure`."""

    def __init__(
        self, config: Config, stream: Stream, now_ms: int, entropy: Entropy = SYSTEM_ENTROPY
    ) -> None:
        self._stream, self._now_ms = stream, now_ms
        engine = stream.engine
        self._coverage_before = copy.deepcopy(engine.coverage)
        if not stream.progress:
            engine.coverage.expect_topic()
        # For whoever holds the files: what was not counted or released, and why.
        self.notes: list[str] = []
        self._admission = Admission(stream)
        self.new_queries, self._has_topic = self._admission.new_queries, self._admission.has_topic
        engine.opener.assume_past(engine.ledger)
        past = Engine(
            config.queries, engine.ledger, budget=config.budget, entropy=entropy, in_order=False
        )
        past.opener.surveyor.records = engine.opener.surveyor.records
        self._history = FileFeed(past)
        self._current = FileFeed(engine, stream.watermark_ms, charges_late=not self._has_topic)
        self._watermark_ms = stream.watermark_ms
        self._left_out: list[tuple[str, Span]] = []

    def admit(self, scans: Sequence[FileScan]) -> None:
        engine, past, admission = self._current.engine, self._history.engine, self._admission
        if known := admission.admit([scan for scan in scans if scan.times.records]):
            # Only a fast clock gives a later time.
            present_ms = engine.coverage.grain.ceiling(self._now_ms)
            span = shared(admission.span, Span(MIN_MS, present_ms))
            self.notes += [*admission.notes, *self._released_before(span)]
            if not self._has_topic and span.end_ms >= engine.coverage.files.span.end_ms:
                self._excuse_new_queries(span.start_ms, [item.span for item in known])
            past.coverage.note_files(span, known, admission.all)
            engine.coverage.note_files(span, known, admission.fresh)
            if not self._has_topic:
                last_ms = min(admission.span.end_ms - admission.all.bin_ms, self._now_ms)
                self._watermark_ms = max(self._watermark_ms, last_ms)
        past.expect_files(NEVER_MS, self._wants_history)
        engine.expect_files(self._watermark_ms, self._wants_current)

    def find_lists(self, ballots: BallotBox, commit: Callable[[], None]) -> None:
        """Takes the lists' surveys, and commits their charges and results before a window opens.

        That checkpoint knows nothing of the files, so a run that then fails can be repeated.
        """
        engine = self._current.engine
        feeds = [self._current, *[self._history] * self._admission.has_history]
        taken = [feed.survey(ballots) for feed in feeds]
        ballots.wipe()
        if any(taken):
            with_files, engine.coverage = engine.coverage, self._coverage_before
            try:
                commit()
            finally:
                engine.coverage = with_files

    def add(self, scan: FileScan, batch: Batch) -> None:
        """Counts a batch. Rows that the stream's queries turn away get that reason in it."""
        copied, repeated, by_query = self._admission.of(scan)
        if self._admission.has_history:
            overlaps = dict.fromkeys(self._admission.firsts_ms, Overlap(copied))
            self._history.add(replace(batch, reasons=batch.reasons.copy()), overlaps, copied)
        self._current.add(batch, by_query, repeated)

    def measure(self, *, finalize: bool, consult: Consult = _no_keeper) -> list[Measurement]:
        """Closes the windows that the files have passed, or with `finalize` have reached."""
        engine, past, watermark_ms = self._current.engine, self._history.engine, self._watermark_ms
        self._history.finish(self._admission.all)
        self._current.finish(self._admission.fresh)
        measurements, firsts_ms = list(past.close_all(self._now_ms)), self._admission.firsts_ms
        for plan in (item.plan for item in measurements):
            growth = table_name(plan.query, Role.GROWTH)
            if growth in engine.queries and plan.next_ms >= firsts_ms[plan.query]:
                # The table that spans it and the stream's first window has not had its users.
                engine.coverage.note_partial(growth, plan.start_ms)
        if not self._has_topic:
            self._stream.follow_files(watermark_ms)
            for window in engine.windows:
                if not isinstance(window, OpenEventWindow):
                    # An interim figure would hold events from after its time.
                    window.skip_to(window.interim_at(watermark_ms))
            while engine.due_ms <= watermark_ms:
                measurements += engine.release_due(watermark_ms)
                finish_pending(engine, measurements, consult)
            if finalize:
                measurements += engine.close_all(self._now_ms, begun_by_ms=watermark_ms)
                finish_pending(engine, measurements, consult)
        engine.opener.require_limited()
        self.notes += [item.text for item in (*past.opener.notices, *engine.opener.notices)]
        self.notes += _listed("left out, since the files do not cover them", self._left_out)
        left_open = [(w.plan.query, Span(w.plan.start_ms, w.plan.next_ms)) for w in engine.windows]
        reader = "daemon" if self._has_topic else "next files or the daemon"
        self.notes += _listed(f"left open for the {reader}", left_open)
        return measurements

    def _excuse_new_queries(self, first_ms: int, spans: Spans) -> None:
        """Takes a new query as whole from where the files have all that earlier ones had."""
        engine = self._current.engine
        lacking = outside(covered_by(engine.coverage), spans)
        first_ms = max([first_ms, *(s.end_ms for s in lacking if s.longest_ms >= QUARTER_MS)])
        for name in self.new_queries:
            query = engine.queries[name]
            if stretch := stretch_from(query, first_ms):
                is_whole = is_brief(Span(stretch.start_ms, first_ms), stretch)
                engine.coverage.excuse(name, stretch.start_ms if is_whole else stretch.end_ms)

    def _released_before(self, span: Span) -> Iterator[str]:
        engine, released = self._current.engine, []
        for name, query in engine.queries.items():
            history = engine.ledger.queries.get(name, History())
            unused = [Span(*item) for item in history.unused]
            for part in outside([shared(span, Span(MIN_MS, history.released_through_ms))], unused):
                first, last = (stretch_from(query, ms) for ms in (part.start_ms, part.end_ms - 1))
                if first and first.start_ms < part.end_ms:
                    released.append((name, Span(first.start_ms, (last or first).end_ms)))
        return _listed("skipped, since they were released before", released)

    def _wants_history(self, query: QueryConfig, stretch: Span) -> bool:
        coverage = self._history.engine.coverage
        is_history = stretch.end_ms <= self._admission.firsts_ms[query.name]
        return is_history and self._is_covered(query, stretch, coverage)

    def _wants_current(self, query: QueryConfig, stretch: Span) -> bool:
        """Whether the files cover the window, or it stays open for events that may yet come."""
        stays_open = window_closes_ms(query, stretch) > self._watermark_ms
        return stays_open or self._is_covered(query, stretch, self._current.engine.coverage)

    def _is_covered(self, query: QueryConfig, stretch: Span, coverage: Coverage) -> bool:
        """Whether the files cover a window. If not, it is left for fuller files to load."""
        window = Span(stretch.start_ms, window_end_ms(query, stretch))
        is_touched = any(shared(window, item.span).longest_ms for item in coverage.files.known)
        if is_uncovered(window, coverage.unread) or (
            not is_touched and coverage.unseen_share(window) > _MOSTLY_UNSEEN
        ):
            if shared(window, coverage.files.span).longest_ms:
                self._left_out.append((query.name, stretch))
            return False
        return True


def _listed(heading: str, stretches: Sequence[tuple[str, Span]]) -> Iterator[str]:
    """A line for each query, in which windows that follow each other are one range."""
    own = sorted(item for item in stretches if role_of(item[0]) is Role.MAIN)
    for name, items in itertools.groupby(own, lambda item: item[0]):
        spans = joined(span for _, span in items)
        ranges = ", ".join(f"from {to_text(first)} to {to_text(end)}" for first, end in spans)
        yield f"{heading}: query {name!r} {ranges}"
