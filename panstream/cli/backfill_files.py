"""Reads a backfill's files twice: first for their times, and then to count them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from panstream.cli.backfill_checks import FieldSurvey
from panstream.cli.replay import input_of, label, say, total_bytes
from panstream.clock import UNIT_MS
from panstream.config.model import Config
from panstream.errors import PanstreamError
from panstream.input import advice
from panstream.input.columns import BatchBuilder, ranged_paths
from panstream.input.files.parts import size_bytes
from panstream.input.files.reading import read_batches
from panstream.offline import reading_warnings
from panstream.report.terminal import progress_bar
from panstream.windows.batch import Batch, Reason, Tally
from panstream.windows.engine import Engine
from panstream.windows.files.backfill import Backfill
from panstream.windows.files.overlaps import FileSurvey

_TURNED_AWAY = {
    Reason.LATE: "came after their window had closed, or in time that earlier files had covered",
    Reason.FUTURE: "are dated too far after the others",
}


class BackfillFiles:
    def __init__(self, config: Config, engine: Engine, names: Sequence[str], now_ms: int) -> None:
        self._builder = BatchBuilder(config.events, engine.needs, ranged_paths(config.queries))
        self._latest_ms = now_ms + UNIT_MS["h"]
        self._total_bytes = total_bytes(names)
        # By its real path, so that a file that is named twice is read once.
        self._names = {name if name == "-" else str(Path(name).resolve()): name for name in names}
        self._sizes = {path: _size_bytes(name) for path, name in self._names.items()}
        self.surveys = {
            path: FileSurvey(label(self._names[path]), path, size, engine.coverage.grain)
            for path, size in self._sizes.items()
        }
        self.fields = FieldSurvey(config.queries, self._builder)
        # A pipe cannot be read again, so its decoded records are kept in memory.
        self._piped: dict[str, list[Batch]] = {}

    def survey(self) -> None:
        """Read the files for their times. Raises PanstreamError if no record is usable."""
        tally = Tally()
        with progress_bar("reading", self._total_bytes) as on_read:
            for path, survey in self.surveys.items():
                for batch in self._batches(path, on_read):
                    tally.count(batch)
                    survey.note(batch)
                    self.fields.note(batch)
                    if self._sizes[path] is None:
                        self._piped.setdefault(path, []).append(batch)
        say(advice.summary(tally))
        for warning in reading_warnings(self._builder, tally) if tally.records else ():
            say(f"warning: {warning}")

    def count(self, backfill: Backfill) -> None:
        turned_away: Counter[int] = Counter()
        with progress_bar("counting", self._total_bytes) as on_read:
            for path, survey in self.surveys.items():
                is_file = self._sizes[path] is not None
                for batch in self._batches(path, on_read) if is_file else self._piped.pop(path, []):
                    was_usable = batch.reasons == 0
                    backfill.add(survey, batch)
                    turned_away.update(batch.reasons[was_usable & (batch.reasons != 0)].tolist())
                    batch.wipe()
                if _size_bytes(self._names[path]) != self._sizes[path]:
                    raise PanstreamError(
                        f"{survey.name} changed while it was read. Nothing was spent"
                    )
        for reason, cause in _TURNED_AWAY.items():
            if records := turned_away[reason]:
                say(f"some query did not count {records:,} records, since they {cause}")

    def _batches(self, path: str, on_read: Callable[[int], None]) -> Iterator[Batch]:
        name = self._names[path]
        for batch in read_batches(input_of(name), label(name), self._builder, on_read):
            is_future = (batch.times_ms > self._latest_ms) & (batch.reasons == 0)
            batch.reasons[is_future] = Reason.FUTURE
            yield batch


def _size_bytes(name: str) -> int | None:
    path = Path(name)
    return size_bytes(path) if name != "-" and (path.is_file() or path.is_dir()) else None
