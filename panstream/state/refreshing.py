"""What a command does to the cells before it saves a checkpoint in the daemon's place."""

from panstream.clock import now_ms
from panstream.config.model import DaemonConfig
from panstream.core.keeper.window import add_pads
from panstream.errors import PanstreamError
from panstream.state.sealer import seal_afresh
from panstream.state.store import Store
from panstream.windows.engine import Engine


def refresh_cells(config: DaemonConfig, engine: Engine, store: Store) -> None:
    """Honours announced intrusions, and gives every masked window that can take one a pad."""
    engine.honour(store.announcements())
    for window in engine.masked_windows:
        window.rerandomise(engine.ledger)
    try:
        if config.keeper:
            add_pads(engine.masked_windows, seal_afresh, now_ms(), config.keeper.pad_every_ms)
    except OSError as error:
        raise PanstreamError(f"cannot pad the open windows: {error.strerror}") from None
