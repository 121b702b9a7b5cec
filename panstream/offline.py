"""Counts the events of files or tables, which may come in any order, with no ledger.

Every window stays open until the last event is read, so memory is outside the guarantee here.
"""

from collections.abc import Callable, Iterator

from panstream.config.model import Config
from panstream.core.names import query_of
from panstream.core.plan import Measurement
from panstream.errors import ConfigError, PanstreamError
from panstream.input import advice
from panstream.input.checking.builder import CheckingBuilder
from panstream.input.checking.check import Severity
from panstream.input.files.parts import Input, ignore
from panstream.input.files.reading import read_batches
from panstream.windows.batch import Tally
from panstream.windows.completeness.strays import Bulk
from panstream.windows.engine import Engine
from panstream.windows.feeds import FileFeed
from panstream.windows.opening import finals_only


class Offline:
    def __init__(self, config: Config) -> None:
        require_times(config)
        queries = tuple(map(finals_only, config.queries))
        self._engine = engine = Engine(queries, budget=config.budget, in_order=False)
        self._feed, self._times = FileFeed(engine), Bulk(engine.coverage.grain.length_ms)
        self.tally = Tally()
        self._builder = CheckingBuilder(config.events, self._engine.needs, queries)

    def read(self, source: Input, name: str, on_read: Callable[[int], None] = ignore) -> None:
        for batch in read_batches(source, name, self._builder, on_read):
            self._times.note(batch.times_ms[batch.reasons == 0])
            self.tally.count(batch)
            self._feed.add(batch)
            batch.wipe()

    def warnings(self) -> Iterator[str]:
        """Warnings after the last read. Raises PanstreamError if no record could be used."""
        yield from reading_warnings(self._builder, self.tally)
        yield from (notice.text for notice in self._engine.opener.notices)

    @property
    def empty_queries(self) -> list[str]:
        counted = {query_of(window.plan.query) for window in self._engine.windows}
        return sorted({*map(query_of, self._engine.queries)} - counted)

    def measure(self, now_ms: int) -> Iterator[Measurement]:
        """Closes every window. Some record must have been usable."""
        self._engine.coverage.note_files(self._times.span, (), self._times)
        self._feed.finish(self._times)
        return self._engine.close_all(now_ms)


def require_times(config: Config) -> None:
    if config.events.time is None and any(query.window != "all" for query in config.queries):
        raise ConfigError(
            "events.time: files have no Kafka time, so replay needs this key "
            "for any window but `all`"
        )


def reading_warnings(builder: CheckingBuilder, tally: Tally) -> Iterator[str]:
    """Warnings for whoever holds the files. Raises PanstreamError if no record could be used."""
    yield from builder.warnings.values()
    warning = advice.warning(tally, advice.FILE_ADVICE)
    if tally.records == tally.rejected.total():
        raise PanstreamError(warning or "there are no records in the input")
    yield from filter(None, [warning])
    yield from builder.remarks(*Severity)
