"""`panstream replay`."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from panstream.config.loading.loader import load_config
from panstream.config.model import Config
from panstream.errors import ConfigError, PanstreamError
from panstream.estimate.record import make_release
from panstream.input import advice
from panstream.input.columns import BatchBuilder
from panstream.input.files.parts import Input, size_bytes
from panstream.input.files.reading import read_batches
from panstream.input.numbers import ranged_paths
from panstream.report.terminal import print_line, progress_bar
from panstream.windows.batch import Tally
from panstream.windows.engine import Engine


def replay_files(path: Path, names: Sequence[str], *, as_json: bool) -> None:
    """Events may come in any order, so every window stays open until the last file ends."""
    config = load_config(path)
    engine = _engine(config, path)
    builder = BatchBuilder(config.events, engine.needs, ranged_paths(config.queries))
    tally = Tally()
    with progress_bar("reading", _total_bytes(names)) as on_read:
        for name in names:
            with open_input(name) as file:
                for batch in read_batches(file, label(name), builder, on_read):
                    engine.add(batch)
                    tally.count(batch)
                    batch.wipe()

    warning = advice.warning(tally, advice.FILE_ADVICE)
    for text in builder.warnings.values():
        _say(f"warning: {text}")
    if tally.records == tally.rejected.total():
        _say(advice.summary(tally))
        raise PanstreamError(warning or "there are no records in the input")
    for name in engine.queries.keys() - {window.plan.query for window in engine.windows}:
        _say(f"warning: no record falls in the window of query {name!r}")
    for measurement in engine.close_all():
        print_line(make_release(measurement).to_json(), as_json=as_json)
    _say(advice.summary(tally))
    if warning:
        _say(f"warning: {warning}")
    _say("note: replay keeps no ledger, so each run over these users spends the budget anew")


def _engine(config: Config, path: Path) -> Engine:
    if config.events.time is None and any(query.window != "all" for query in config.queries):
        raise ConfigError(
            f"{path}: events.time: files have no Kafka time, so replay needs this key "
            "for any window but `all`"
        )
    for warning in config.warnings():
        _say(f"warning: {path}: {warning}")
    queries = tuple(
        query if query.counts_events else query.model_copy(update={"publish_every_ms": None})
        for query in config.queries
    )
    if queries != config.queries:
        _say("note: replay makes final releases of users only, so publish_every is ignored")
    return Engine(queries)


def _total_bytes(names: Sequence[str]) -> int | None:
    """Also finds a missing file before the others are read."""
    sizes = [0 if name == "-" else size_bytes(Path(name)) for name in names]
    return sum(sizes) if all(sizes) else None


def label(name: str) -> str:
    return "standard input" if name == "-" else name


def open_input(name: str) -> contextlib.AbstractContextManager[Input]:
    return contextlib.nullcontext(sys.stdin.buffer if name == "-" else Path(name))


def _say(text: str) -> None:
    print(text, file=sys.stderr)
