"""Counts the events of files or tables, which may come in any order.

Every window stays open until the last event is read, so memory is outside the guarantee here.
"""

from collections.abc import Callable, Iterator

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.model import Config
from panstream.config.query import shown
from panstream.core.ledger import Ledger
from panstream.errors import ConfigError, PanstreamError
from panstream.input import advice
from panstream.input.columns import BatchBuilder
from panstream.input.files.parts import Input
from panstream.input.files.pieces import ignore
from panstream.input.files.reading import read_batches
from panstream.input.numbers import ranged_paths
from panstream.windows.batch import Batch, Tally
from panstream.windows.engine import Engine
from panstream.windows.strays import Bulk


class Offline:
    def __init__(self, config: Config, ledger: Ledger | None = None) -> None:
        if config.events.time is None and any(query.window != "all" for query in config.queries):
            raise ConfigError(
                "events.time: files have no Kafka time, so replay needs this key "
                "for any window but `all`"
            )
        finals_only = dict.fromkeys(["publish_every_ms", "provisional_after_ms"])
        queries = tuple(
            query if query.counts_events else query.model_copy(update=finals_only)
            for query in config.queries
        )
        self.skips_interims = queries != config.queries
        self.engine = Engine(queries, ledger, budget=config.budget, in_order=False)
        self.engine.covered_from_ms, self.engine.covered_until_ms = NEVER_MS, DAWN_MS
        self.tally, self._bulk = Tally(), Bulk()
        self._builder = BatchBuilder(config.events, self.engine.needs, ranged_paths(queries))

    def read(self, source: Input, name: str, on_read: Callable[[int], None] = ignore) -> None:
        for batch in read_batches(source, name, self._builder, on_read):
            self._count(batch)

    def _count(self, batch: Batch) -> None:
        engine, times_ms = self.engine, batch.times_ms[batch.reasons == 0]
        if times_ms.size:
            engine.covered_from_ms = min(engine.covered_from_ms, int(times_ms.min()))
            engine.covered_until_ms = max(engine.covered_until_ms, int(times_ms.max()))
            self._bulk.note(times_ms)
            engine.reach.bulk = self._bulk.span
        # Events in windows that were released before are no fault of the file's.
        self.tally.count(batch)
        engine.add(batch)
        batch.wipe()

    def warnings(self) -> Iterator[str]:
        """After the last read. Raises PanstreamError if no record could be used."""
        yield from self._builder.warnings.values()
        warning = advice.warning(self.tally, advice.FILE_ADVICE)
        if self.tally.records == self.tally.rejected.total():
            raise PanstreamError(warning or "there are no records in the input")
        yield from self.engine.notices
        yield from filter(None, [warning])

    @property
    def empty_queries(self) -> list[str]:
        counted = {shown(window.plan.query) for window in self.engine.windows}
        return sorted({*map(shown, self.engine.queries)} - counted)
