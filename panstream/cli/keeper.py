"""`panstream keeper`."""

import asyncio
import logging
import sys

from panstream.daemon.logs import start_logging
from panstream.errors import ConfigError, PanstreamError
from panstream.keeper.server import serve
from panstream.keeper.settings import Settings
from panstream.state import allocator, hygiene

log = logging.getLogger(__name__)


def run_keeper(settings: Settings, accepts_unwiped: bool, log_level: str, log_format: str) -> None:
    allocator.restart_with_wiping()
    access = settings.load_access()
    unwiped = hygiene.vet_wiping(allocator.unwiped(), accepted=accepts_unwiped, of=hygiene.KEEPER)
    start_logging(log_level, log_format)
    for warning in [*unwiped, *hygiene.protect_process()]:
        log.warning("%s", warning)
    try:
        asyncio.run(serve(settings, access))
    except PanstreamError as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
