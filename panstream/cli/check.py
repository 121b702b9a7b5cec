"""`panstream check`."""

import asyncio
import logging
import sys
from pathlib import Path

from panstream.config.budget import own_loss
from panstream.config.loading.loader import load_as_written, load_daemon_config
from panstream.config.model import Config, DaemonConfig
from panstream.config.values import period_ms
from panstream.core.names import Unit
from panstream.errors import ConfigError
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.state import allocator, hygiene
from panstream.windows.batch import Needs

# Asking for it shows whether the registry answers, and whether junk would stop the reading.
_UNUSED_SCHEMA = 2**31 - 2


def check_config(path: Path, *, connect: bool, sample: str | None) -> None:
    config = load_as_written(path)
    if connect and not config.keeper:
        config = load_daemon_config(path)
    for warning in config.warnings():
        print(f"warning: {path}: {warning}", file=sys.stderr)
    daemon = config if isinstance(config, DaemonConfig) else None
    for warning in _wiping_warnings(daemon) if daemon else ():
        print(f"warning: {warning}", file=sys.stderr)
    # This finds a missing extra, and compiles a schema file.
    decoder = Decoder(BatchBuilder(config.events, Needs()), daemon.kafka.topics if daemon else ())
    if not config.budget and not any(query.unit is Unit.EVENT for query in config.queries):
        yearly = own_loss(config.queries, period_ms("1y"))
        print(
            f"note: one id can lose epsilon {float(yearly):,g} in a year to these queries; "
            "a `budget` would cap that",
            flush=True,
        )
    limit = "" if daemon else " for replay; run also needs `kafka` and `state`"
    print(f"{path} is valid{limit}", flush=True)
    if sample is not None:
        from panstream.cli.sample import show_sample

        show_sample(config, sample)
    if connect and daemon:
        if decoder.registry and config.events.registry:
            decoder.registry.look_up(_UNUSED_SCHEMA)
            print(f"the schema registry answers at {config.events.registry.url}", flush=True)
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    if connect:
        asyncio.run(_print_findings(config))


def _wiping_warnings(config: DaemonConfig) -> list[str]:
    """Warn of unwiped memory. It is no error, since the config may run on another machine."""
    accepted = config.state.accept_unwiped_memory
    try:
        return hygiene.vet_wiping(allocator.unwiped_after_restart(), accepted=accepted)
    except ConfigError as error:
        return [f"`run` will refuse to start on this machine: {error}"]


async def _print_findings(config: Config) -> None:
    from panstream.daemon.preflight import findings, keeper_findings

    if isinstance(config, DaemonConfig):
        lines = findings(config)
    else:
        assert config.keeper
        lines = keeper_findings(config.keeper)
    async for finding in lines:
        print(finding, flush=True)
