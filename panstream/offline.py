"""Counts the events of files or tables, which may come in any order, with no ledger.

Every window stays open until the last event is read, so memory is outside the guarantee here.
A config with a list has its input read twice: for the surveys, and then to count it.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from panstream.config.model import Config
from panstream.core.names import query_of
from panstream.core.plan import Measurement
from panstream.errors import ConfigError, PanstreamError
from panstream.input import advice
from panstream.input.checking.builder import CheckingBuilder
from panstream.input.checking.check import Severity
from panstream.input.columns import BatchBuilder
from panstream.input.files.parts import Input, ignore
from panstream.input.files.reading import read_batches
from panstream.windows.batch import Batch, Tally
from panstream.windows.completeness.strays import Bulk
from panstream.windows.engine import Engine
from panstream.windows.feeds import FileFeed
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.opening import finals_only


class Offline:
    def __init__(self, config: Config) -> None:
        require_times(config)
        queries = tuple(map(finals_only, config.queries))
        self._engine = engine = Engine(queries, budget=config.budget, in_order=False)
        self._feed, self._times = FileFeed(engine), Bulk(engine.coverage.grain.length_ms)
        self.tally = Tally()
        self._builder = CheckingBuilder(config.events, self._engine.needs, queries)
        self._ballots = BallotBox(queries)

    @property
    def readings(self) -> int:
        """How many times a file is read."""
        return 2 if self._ballots.queries else 1

    def read(
        self, sources: Iterable[tuple[Input, str]], on_read: Callable[[int], None] = ignore
    ) -> None:
        """Counts all the input, of which each part has a name for messages."""
        plain = BatchBuilder(self._builder.events, self._builder.needs)
        later: list[Iterable[Batch]] = []
        for source, name in sources:
            batches = self._noted(read_batches(source, name, self._builder, on_read))
            if self.readings == 1:
                self._count(batches)
            elif can_be_read_again(source):
                deque(batches, 0)
                later.append(read_batches(source, name, plain, on_read))
            else:
                later.append(list(batches))
        self._feed.survey(self._ballots)
        self._ballots.wipe()
        self._count(itertools.chain(*later))

    def _noted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._times.note(batch.times_ms[batch.reasons == 0])
            self.tally.count(batch)
            self._ballots.add(batch)
            yield batch

    def _count(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._feed.add(batch)
            batch.wipe()

    def warnings(self) -> Iterator[str]:
        """Warnings after the last read. Raises PanstreamError if no record could be used."""
        yield from reading_warnings(self._builder, self.tally)
        yield from (notice.text for notice in self._engine.opener.notices)

    @property
    def empty_queries(self) -> list[str]:
        counted = {query_of(window.plan.query) for window in self._engine.windows}
        # A list may have had records, and no value to count them under.
        counted |= {*self._engine.surveyed}
        return sorted({*map(query_of, self._engine.queries)} - counted)

    def measure(self, now_ms: int) -> Iterator[Measurement]:
        """Closes every window. Some record must have been usable."""
        self._engine.coverage.note_files(self._times.span, (), self._times)
        self._feed.finish(self._times)
        return self._engine.close_all(now_ms)


def can_be_read_again(source: Input) -> bool:
    """A pipe cannot, so its decoded records have to be kept in memory."""
    return isinstance(source, Path) and (source.is_file() or source.is_dir())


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
