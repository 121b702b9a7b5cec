"""`panstream backfill`. It reads the files twice: first for their times, and then to count them."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from panstream.cli.backfill_checks import require_sound
from panstream.cli.backfill_state import BackfillState
from panstream.cli.replay import check_for_files, input_of, label, say, total_bytes
from panstream.clock import UNIT_MS, now_ms
from panstream.config.loading.loader import load_as_written, with_state
from panstream.config.model import Config, DaemonConfig
from panstream.config.sinks import KafkaSinkConfig
from panstream.core.plan import Measurement
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.preflight import open_store
from panstream.daemon.publish.history import ReleaseHistory
from panstream.daemon.publish.latest import Exposed, Latest
from panstream.daemon.publish.sinks import make_sink, sink_name
from panstream.errors import ConfigError, PanstreamError
from panstream.input import advice
from panstream.input.checking.builder import CheckingBuilder
from panstream.input.columns import BatchBuilder
from panstream.input.files.parts import size_bytes
from panstream.input.files.reading import read_batches
from panstream.offline import can_be_read_again, reading_warnings
from panstream.questions.releasing.releaser import releases_of
from panstream.release import Release
from panstream.report.terminal import progress_bar
from panstream.state import hygiene
from panstream.state.snapshot import Outbox, Unsent
from panstream.windows.batch import Batch, Reason, Tally
from panstream.windows.engine import Engine
from panstream.windows.files.backfill import Backfill, finish_pending
from panstream.windows.files.overlaps import FileScan
from panstream.windows.lists.ballots import BallotBox

_TURNED_AWAY = {
    Reason.LATE: "came after their window had closed, or in time that earlier files had covered",
    Reason.FUTURE: "are dated too far after the others",
}


def backfill_files(
    path: Path, names: Sequence[str], *, as_json: bool, finalize: bool, force: bool
) -> None:
    """It commits as the daemon does: to the disk, then to Kafka, and only then to the sinks."""
    hygiene.protect_process()
    logging.basicConfig(format="warning: %(message)s")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    written = load_as_written(path)
    _require_backfillable(written, path)
    config = with_state(written, path)
    check_for_files(path, config)
    store = open_store(config)
    if not store.try_lock():
        raise PanstreamError(f"a daemon is using {store.folder}; stop it for the backfill")
    with contextlib.ExitStack() as stack:
        stack.callback(store.unlock)
        state = BackfillState(config, store, has_kafka=bool(written.kafka))
        stack.callback(state.stream.wipe)
        measurements = _measure(config, names, state, finalize=finalize, force=force)
        outbox = _estimated(config, state.outbox, measurements)
        state.commit(outbox)
        ReleaseHistory(store.folder).add(
            (Release.from_json(item.line), item.line) for item in outbox.unsent
        )
        unsent = list(outbox.unsent)
        try:
            asyncio.run(_send(config, unsent, as_json=as_json))
        finally:
            sinks = {*map(sink_name, config.sinks)}
            left = tuple(item for item in unsent if not sinks.issubset(item.delivered_to))
            state.save(replace(outbox, unsent=left))
    say(f"made {len(outbox.unsent) - len(state.outbox.unsent):,} releases")
    say("note: the files, and this command's memory, are outside the guarantee")


def _require_backfillable(config: Config, path: Path) -> None:
    if config.kafka and config.kafka.sharded:
        raise ConfigError(f"{path}: kafka.scale: a backfill needs `scale: single`")
    if not config.kafka and any(isinstance(sink, KafkaSinkConfig) for sink in config.sinks):
        raise ConfigError(f"{path}: sinks: a Kafka sink needs the `kafka` section")
    if any(query.window == "all" for query in config.queries):
        raise ConfigError(f"{path}: queries: the window `all` is for replay alone")


def _measure(
    config: Config, names: Sequence[str], state: BackfillState, *, finalize: bool, force: bool
) -> list[Measurement]:
    """It spends from the ledger in memory, so after an error only surveys have been paid for."""
    at_ms, stream = now_ms(), state.stream
    # First comes whatever the last run or the daemon had left for the keeper.
    earlier: list[Measurement] = []
    finish_pending(stream.engine, earlier, state.consult_keeper)
    backfill = Backfill(config, stream, at_ms)
    files = BackfillFiles(config, stream.engine, names, at_ms)
    files.scan()
    if not force and any(scan.times.records for scan in files.scans.values()):
        require_sound(config, backfill.new_queries, files.fields)
    backfill.admit([*files.scans.values()])
    backfill.find_lists(files.ballots, lambda: state.commit(state.outbox_with(earlier)))
    files.count(backfill)
    measurements = backfill.measure(
        finalize=finalize, consult=lambda made: state.consult_keeper([*earlier, *made])
    )
    for note in backfill.notes:
        say(note)
    return [*earlier, *measurements]


def _estimated(config: Config, outbox: Outbox, measurements: Sequence[Measurement]) -> Outbox:
    """The outbox with their releases, after those of any that the daemon had yet to estimate."""
    measurements = [*outbox.measurements, *measurements]
    releases, latest = [], Latest(config)
    with progress_bar("estimating", len(measurements)) as on_step:
        for release in releases_of(measurements, config, outbox.figures):
            releases.append(release)
            on_step(1)
    for release in [*map(Release.from_json, outbox.latest), *releases]:
        latest.note(Exposed.of(release))
    unsent = (*outbox.unsent, *(Unsent(release.to_json()) for release in releases))
    return replace(outbox, measurements=(), unsent=unsent, latest=latest.lines())


async def _send(config: DaemonConfig, unsent: list[Unsent], *, as_json: bool) -> None:
    """Notes in `unsent` what each sink has taken. One that fails holds up no other."""
    failures = []
    for entry in config.sinks:
        name, sink = sink_name(entry), make_sink(entry, config.kafka, as_json=as_json)
        try:
            for place, item in enumerate(unsent):
                if name not in item.delivered_to:
                    await sink.send(item.line)
                    unsent[place] = Unsent(item.line, (*item.delivered_to, name))
        except (OSError, KafkaUnavailableError) as error:
            failures.append(f"sink {name}: {error}")
        finally:
            await sink.close()
    if failures:
        remedy = "The releases are in the checkpoint; run this again, or the daemon, to send them"
        raise PanstreamError("\n".join([*failures, remedy]))


class BackfillFiles:
    def __init__(self, config: Config, engine: Engine, names: Sequence[str], now_ms: int) -> None:
        self._builder = BatchBuilder(config.events, engine.needs)
        self._latest_ms = now_ms + UNIT_MS["h"]
        self._total_bytes = total_bytes(names)
        # By its real path, so that a file that is named twice is read once.
        self._names = {name if name == "-" else str(Path(name).resolve()): name for name in names}
        self._sizes = {path: _size_bytes(name) for path, name in self._names.items()}
        self.scans = {
            path: FileScan(label(self._names[path]), path, size, engine.coverage.grain)
            for path, size in self._sizes.items()
        }
        self.fields = CheckingBuilder(config.events, engine.needs, config.queries)
        self.ballots = BallotBox(config.queries)
        self._piped: dict[str, list[Batch]] = {}

    def scan(self) -> None:
        """Read the files for their times. Raises PanstreamError if no record is usable."""
        tally = Tally()
        with progress_bar("reading", self._total_bytes) as on_read:
            for path, scan in self.scans.items():
                for batch in self._batches(path, self.fields, on_read):
                    tally.count(batch)
                    scan.note(batch)
                    self.ballots.add(batch)
                    if self._sizes[path] is None:
                        self._piped.setdefault(path, []).append(batch)
        say(advice.summary(tally))
        for warning in reading_warnings(self.fields, tally) if tally.records else ():
            say(f"warning: {warning}")

    def count(self, backfill: Backfill) -> None:
        turned_away: Counter[int] = Counter()
        with progress_bar("counting", self._total_bytes) as on_read:
            for path, scan in self.scans.items():
                is_file = self._sizes[path] is not None
                batches = self._batches(path, self._builder, on_read)
                for batch in batches if is_file else self._piped.pop(path, []):
                    was_usable = batch.reasons == 0
                    backfill.add(scan, batch)
                    turned_away.update(batch.reasons[was_usable & (batch.reasons != 0)].tolist())
                    batch.wipe()
                if _size_bytes(self._names[path]) != self._sizes[path]:
                    raise PanstreamError(
                        f"{scan.name} changed while it was read. Nothing was counted"
                    )
        for reason, cause in _TURNED_AWAY.items():
            if records := turned_away[reason]:
                say(f"some query did not count {records:,} records, since they {cause}")

    def _batches(
        self, path: str, builder: BatchBuilder, on_read: Callable[[int], None]
    ) -> Iterator[Batch]:
        name = self._names[path]
        for batch in read_batches(input_of(name), label(name), builder, on_read):
            is_future = (batch.times_ms > self._latest_ms) & (batch.reasons == 0)
            batch.reasons[is_future] = Reason.FUTURE
            yield batch


def _size_bytes(name: str) -> int | None:
    return size_bytes(Path(name)) if can_be_read_again(input_of(name)) else None
