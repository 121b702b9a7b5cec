"""Decides which of a run's events are new to each query, and which it has had before."""

from collections.abc import Sequence
from typing import NamedTuple

from panstream.clock import DAWN_MS, NEVER_MS, to_text
from panstream.config.calendar import oldest_open
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.names import query_of
from panstream.windows.completeness.coverage import KnownFile
from panstream.windows.completeness.strays import Bulk
from panstream.windows.files.overlaps import Reach, Survey, covered_by, end_of
from panstream.windows.routing import Overlap
from panstream.windows.spans import Spans, holding, joined, outside
from panstream.windows.stream import Stream


class PassedOver(NamedTuple):
    """What does not count of one file."""

    # The time in which it repeats another file of the run.
    copied: Spans
    # That, and the time in which it repeats an earlier run or the topic.
    repeated: Spans
    by_query: dict[str, Overlap]


class Admission:
    """Sets the surveys of a run's files beside what the stream had before the run."""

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
        self._new_from_ms = DAWN_MS
        if not self.has_topic and (files := engine.coverage.files.span).longest_ms:
            # Records from this time on are new, or stragglers, after those of earlier files.
            self._new_from_ms = files.end_ms - max(q.grace_ms for q in engine.queries.values())
        # All the run's records but copies, and those of them that are new to the stream.
        self.all, self.fresh = (Bulk(engine.coverage.grain.length_ms) for _ in range(2))
        self._by_survey: dict[Survey, PassedOver] = {}

    def admit(self, surveys: Sequence[Survey]) -> list[KnownFile]:
        """Each of them has a record. Returns the files as later runs will know them."""
        for survey in surveys:
            survey.leave_out_fast_clocks(max(self.firsts_ms.values()))
        known = [survey.as_known(self._engine.coverage, self._new_from_ms) for survey in surveys]
        for survey, own in zip(surveys, known, strict=True):
            self._by_survey[survey] = passed = self._passed_over(survey, own.span, surveys)
            from_ms = own.span.start_ms if own.span.start_ms > own.bulk.start_ms else DAWN_MS
            bins = survey.times.within(Span(from_ms, NEVER_MS)).bins
            self.all.add(bins[~holding(passed.copied, bins[:, 0])])
            self.fresh.add(bins[~holding(passed.repeated, bins[:, 0])])
        return known

    def of(self, survey: Survey) -> PassedOver:
        return self._by_survey.get(survey, PassedOver((), (), {}))

    @property
    def span(self) -> Span:
        """The time of the admitted files, strays aside."""
        return Span(self.all.span.start_ms, end_of(self.all, self._new_from_ms))

    @property
    def has_history(self) -> bool:
        return bool(self.all.records and self.all.bins[0, 0] < max(self.firsts_ms.values()))

    def _passed_over(self, survey: Survey, span: Span, surveys: Sequence[Survey]) -> PassedOver:
        engine = self._engine
        coverage, covered = engine.coverage, covered_by(engine.coverage)
        copied = survey.copied(surveys)
        if copied:
            self.notes.append(f"{survey.name} repeats events of another file, which count once")
        topics = Span(max(coverage.topic_from_ms, coverage.files.span.end_ms), NEVER_MS)
        if self.has_topic and span.end_ms > topics.start_ms:
            since = f" from {to_text(topics.start_ms)} on" if topics.start_ms > DAWN_MS else ""
            self.notes.append(f"{survey.name}: open windows take the events{since} from the topic")
        is_known, reaches, by_query = survey.is_known(coverage), set(), {}
        for name, query in engine.queries.items():
            # A table of lost users also spans the window before, but cannot take it out of order.
            history = Span(span.start_ms, self.firsts_ms[query_of(name)])
            repeated = [*copied, topics, *outside([history], covered)]
            if name in self.new_queries:
                by_query[name] = Overlap(joined([*repeated, history]))
                continue
            reach = Reach.REPEATS if is_known else survey.reach(coverage, covered, query.grace_ms)
            reaches.add(reach)
            if reach is Reach.REPEATS:
                repeated += [Span(DAWN_MS, NEVER_MS if is_known else history.end_ms), *covered]
            by_query[name] = Overlap(joined(repeated), covered if reach is Reach.DOUBTFUL else ())
        repeated = [*copied, topics]
        if is_known:
            repeated.append(Span(DAWN_MS, NEVER_MS))
            self.notes.append(f"{survey.name} has been counted before")
        elif reaches - {Reach.NEW}:
            repeated += covered
            self.notes.append(
                f"{survey.name} reaches back further than `grace` into the time of earlier files, "
                f"which ended at {to_text(coverage.files.span.end_ms)}, so its events of that time "
                "do not count again. Give the parts of one export in one run"
            )
        return PassedOver(copied, joined(repeated), by_query)


def _first_ms(stream: Stream, query: QueryConfig) -> int:
    """Where the query's windows begin that the stream has open, or may yet open."""
    engine, watermark_ms = stream.engine, stream.watermark_ms
    first_ms = engine.ledger.released_through_ms(query.name)
    if watermark_ms > DAWN_MS:
        oldest = oldest_open(query, watermark_ms)
        first_ms = max(first_ms, oldest.start_ms if oldest else NEVER_MS)
    own = (window.plan for window in engine.windows if window.plan.query == query.name)
    return min([first_ms, *(plan.start_ms for plan in own)])
