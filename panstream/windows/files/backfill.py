"""Counts files into the same windows as the topic, and on the same ledger.

The files are read twice. The first reading surveys their times, which says what they repeat, which
windows they cover, and how far they move the watermark. The second counts them, into two engines.
The stream's own takes the windows that were open or yet to open, and keeps those that the files end
in. Another takes *history*: earlier windows that were never released, and that the files cover.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from panstream.clock import DAWN_MS, NEVER_MS, to_text
from panstream.config.calendar import stretch_from, window_closes_ms, window_end_ms
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.ledger import History
from panstream.core.names import Role, role_of, table_name
from panstream.core.plan import Measurement
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.windows.batch import Batch
from panstream.windows.completeness.coverage import Coverage, is_uncovered
from panstream.windows.completeness.holes import is_brief
from panstream.windows.completeness.traffic import QUARTER_MS
from panstream.windows.counting import OpenEventWindow
from panstream.windows.engine import Engine
from panstream.windows.files.admission import Admission
from panstream.windows.files.counter import FileCounter
from panstream.windows.files.overlaps import Survey, covered_by
from panstream.windows.routing import Overlap
from panstream.windows.spans import Spans, joined, outside, shared
from panstream.windows.stream import Stream

# A window that no file touches is left out if it seems to lack more than this share.
_MOSTLY_UNSEEN = 0.5


class Backfill:
    """Call `admit` with the surveys, then `add` with every batch, and then `measure`."""

    def __init__(
        self, config: Config, stream: Stream, now_ms: int, entropy: Entropy = SYSTEM_ENTROPY
    ) -> None:
        self._stream, self._now_ms = stream, now_ms
        engine, coverage = stream.engine, stream.engine.coverage
        if not stream.progress:
            coverage.expect_topic()
        # For whoever holds the files: what was not counted or released, and why.
        self.notes: list[str] = []
        self._admission = Admission(stream)
        self.new_queries, self._has_topic = self._admission.new_queries, self._admission.has_topic
        engine.opener.assume_past(engine.ledger)
        past = Engine(
            config.queries,
            engine.ledger,
            budget=config.budget,
            entropy=entropy,
            coverage=Coverage.nothing(coverage.grain),
            in_order=False,
        )
        self._history = FileCounter(past)
        self._current = FileCounter(engine, stream.watermark_ms, charges_late=not self._has_topic)
        self._watermark_ms = stream.watermark_ms
        self._left_out: list[tuple[str, Span]] = []

    def admit(self, surveys: Sequence[Survey]) -> None:
        engine, past, admission = self._current.engine, self._history.engine, self._admission
        if known := admission.admit([survey for survey in surveys if survey.times.records]):
            # Only a fast clock gives a later time.
            present_ms = engine.coverage.grain.ceiling(self._now_ms)
            span = shared(admission.span, Span(DAWN_MS, present_ms))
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

    def add(self, survey: Survey, batch: Batch) -> None:
        """Rows that the stream's queries turn away get that reason in the batch."""
        copied, repeated, by_query = self._admission.of(survey)
        if self._admission.has_history:
            overlaps = dict.fromkeys(self._admission.firsts_ms, Overlap(copied))
            self._history.add(replace(batch, reasons=batch.reasons.copy()), overlaps, copied)
        self._current.add(batch, by_query, repeated)

    def measure(self, *, finalize: bool) -> list[Measurement]:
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
            if finalize:
                measurements += engine.close_all(self._now_ms, begun_by_ms=watermark_ms)
        engine.opener.require_limited()
        self.notes += [item.text for item in (*past.opener.notices, *engine.opener.notices)]
        self.notes += _listed("left out, since the files do not cover them", self._left_out)
        plans = [window.plan for window in engine.windows]
        heading = "left open for the " + (
            "daemon" if self._has_topic else "next files or the daemon"
        )
        self.notes += _listed(heading, [(p.query, Span(p.start_ms, p.next_ms)) for p in plans])
        return measurements

    def _excuse_new_queries(self, first_ms: int, spans: Spans) -> None:
        """A new query has missed nothing from where the files have all that earlier ones had."""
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
            for part in outside([shared(span, Span(DAWN_MS, history.released_through_ms))], unused):
                first, last = (stretch_from(query, ms) for ms in (part.start_ms, part.end_ms - 1))
                if first and first.start_ms < part.end_ms:
                    released.append((name, Span(first.start_ms, (last or first).end_ms)))
        return _listed("skipped, since they were released before", released)

    def _wants_history(self, query: QueryConfig, stretch: Span) -> bool:
        coverage = self._history.engine.coverage
        is_history = stretch.end_ms <= self._admission.firsts_ms[query.name]
        return is_history and self._is_covered(query, stretch, coverage)

    def _wants_current(self, query: QueryConfig, stretch: Span) -> bool:
        """A window that stays open is wanted, since more events may come for it."""
        stays_open = window_closes_ms(query, stretch) > self._watermark_ms
        return stays_open or self._is_covered(query, stretch, self._current.engine.coverage)

    def _is_covered(self, query: QueryConfig, stretch: Span, coverage: Coverage) -> bool:
        """One that is not stays unreleased, so that fuller files can still load it."""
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
