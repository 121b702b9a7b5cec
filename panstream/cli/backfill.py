"""`panstream backfill`."""

import asyncio
import contextlib
import copy
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from panstream.cli.backfill_state import BackfillState
from panstream.cli.replay import read_files, say
from panstream.clock import now_ms, to_text
from panstream.config.loading.loader import load_config
from panstream.config.model import Config, DaemonConfig
from panstream.config.query import LOST
from panstream.config.sinks import KafkaSinkConfig
from panstream.core.plan import Plan
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.preflight import open_store
from panstream.daemon.publish.history import History
from panstream.daemon.publish.latest import Exposed, Latest
from panstream.daemon.publish.sinks import make_sink, sink_name
from panstream.errors import ConfigError, PanstreamError
from panstream.estimate.questions.figures import Figures
from panstream.estimate.questions.releaser import releases_of
from panstream.release import Release
from panstream.report.terminal import progress_bar
from panstream.state import hygiene
from panstream.state.snapshot import Outbox, Unsent
from panstream.windows.backfill import measure_history

# Stands in where the config has no `kafka` section yet. Nothing connects to it.
_NO_KAFKA = {"bootstrap_servers": "unused.invalid", "topics": "unused", "group_id": "unused"}


def backfill_files(path: Path, names: Sequence[str], *, as_json: bool) -> None:
    """It commits as the daemon does: to the disk, then to Kafka, and only then to the sinks."""
    hygiene.protect_process()
    logging.basicConfig(format="warning: %(message)s")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    written = load_config(path)
    config = _as_daemons(written, path)
    store = open_store(config)
    if not store.try_lock():
        raise PanstreamError(f"a daemon is using {store.folder}; stop it for the backfill")
    with contextlib.ExitStack() as stack:
        stack.callback(store.unlock)
        state = BackfillState(config, store, has_kafka=bool(written.kafka))
        stack.callback(state.stream.wipe)
        outbox, count = _release(path, config, names, state)
        state.commit(outbox)
        History(store.folder).add(
            (Release.from_json(item.line), item.line) for item in outbox.unsent
        )
        unsent = list(outbox.unsent)
        try:
            asyncio.run(_send(config, unsent, as_json=as_json))
        finally:
            sinks = {*map(sink_name, config.sinks)}
            left = tuple(item for item in unsent if not sinks.issubset(item.delivered_to))
            state.save(replace(outbox, unsent=left))
    say(f"made {count:,} releases")
    say("note: the files, and this command's memory, are outside the guarantee")


def _as_daemons(config: Config, path: Path) -> DaemonConfig:
    if config.state is None:
        raise ConfigError(f"{path}: state: a backfill spends from the ledger in `state.dir`")
    if config.kafka and config.kafka.sharded:
        raise ConfigError(f"{path}: kafka.scale: a backfill needs `scale: single`")
    if not config.kafka and any(isinstance(sink, KafkaSinkConfig) for sink in config.sinks):
        raise ConfigError(f"{path}: sinks: a Kafka sink needs the `kafka` section")
    if any(query.window == "all" for query in config.queries):
        raise ConfigError(f"{path}: queries: the window `all` is for replay alone")
    return DaemonConfig.model_validate(dict(config) | {"kafka": config.kafka or _NO_KAFKA})


def _release(
    path: Path, config: Config, names: Sequence[str], state: BackfillState
) -> tuple[Outbox, int]:
    stream, outbox = state.stream, state.outbox
    ledger = stream.engine.ledger
    stream.engine.opener.assume_past(ledger)
    # Which windows are whole shows only at the end, so until then a copy of the ledger pays.
    offline = read_files(path, config, names, copy.deepcopy(ledger))
    measurements, left_out = measure_history(offline.engine, stream, now_ms())
    _list(left_out)
    if not (measurements or left_out):
        say("no window is left to release: the files' windows were released before")
    # Before the daemon's first start, its first windows are compared with these.
    figures = Figures() if stream.progress else outbox.figures
    latest = Latest(config)
    with progress_bar("estimating", len(measurements)) as on_step:
        releases = []
        for release in releases_of(measurements, config, figures):
            releases.append(release)
            on_step(1)
    for release in [*map(Release.from_json, outbox.latest), *releases]:
        latest.note(Exposed.of(release))
    unsent = (*outbox.unsent, *(Unsent(release.to_json()) for release in releases))
    return replace(outbox, unsent=unsent, latest=latest.lines()), len(releases)


def _list(left_out: Sequence[tuple[Plan, str]]) -> None:
    shown = sorted(
        (plan.query, reason, plan.start_ms)
        for plan, reason in left_out
        if not plan.query.endswith(LOST)
    )
    for (query, reason), items in itertools.groupby(shown, lambda item: item[:2]):
        starts = ", ".join(to_text(item[2]) for item in items)
        say(f"left out, since {reason}: query {query!r} from {starts}")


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
