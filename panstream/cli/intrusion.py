"""`panstream intrusion`."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from panstream.clock import now_ms
from panstream.config.loading.loader import load_as_written, with_state
from panstream.config.model import DaemonConfig
from panstream.errors import PanstreamError
from panstream.sharding.state.plan_book import ShardFolders
from panstream.state import allocator, hygiene
from panstream.state.recovery import recover, strictly
from panstream.state.refreshing import refresh_cells
from panstream.state.snapshot import capture
from panstream.state.store import Store

_PATIENCE_SECONDS = 60


def announce_intrusion(path: Path) -> None:
    """Have the state re-randomised, by the daemon if it holds the lock, or else here."""
    allocator.restart_with_wiping()
    hygiene.protect_process()
    config = with_state(load_as_written(path), path)
    # Whatever the folder holds, even if `kafka.scale` says otherwise.
    stores = [Store(config.state), *ShardFolders(config.state).existing()]
    stores = [store for store in stores if store.ledger_path.exists()]
    if not stores:
        raise PanstreamError(f"{config.state.dir} holds no state, so there is nothing to protect")
    _become_owner(config.state.dir)
    names = {store: store.announce() for store in stores}
    try:
        _see_through(config, names)
    except (PanstreamError, OSError) as error:
        raise PanstreamError(
            f"{error}\nthe announcement stands, and takes effect with the daemon's next checkpoint"
        ) from None
    print(_outcome(config, stores))


def _outcome(config: DaemonConfig, stores: Sequence[Store]) -> str:
    if not config.keeper:
        return "The open windows are re-randomised and checkpointed. Each is charged `state` again."
    text = "The masked windows have a fresh pad and are checkpointed, at no cost."
    text += " Any window with noisy tables is re-randomised, and is charged `state` again."
    receipts = filter(None, (store.load_receipt() for store in stores))
    if frozen := sum(receipt.frozen or 0 for receipt in receipts):
        text += (
            f" That is pending for the windows that await the keeper's answer ({frozen:,} now): "
            "they are padded or erased in the checkpoint that stores it."
        )
    return text


def _become_owner(folder: Path) -> None:
    # Files that root wrote there would be closed to the daemon.
    owner = folder.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)


def _see_through(config: DaemonConfig, names: Mapping[Store, str]) -> None:
    # A frozen worker holds up no other shard.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while waiting := [store for store, name in names.items() if name in store.announcements()]:
        if store := next((store for store in waiting if store.try_lock()), None):
            try:
                _rerandomise(config, store)
            finally:
                store.unlock()
        elif time.monotonic() > deadline:
            raise PanstreamError(f"the daemon has not answered in {_PATIENCE_SECONDS} s")
        else:
            time.sleep(0.1)


def _rerandomise(config: DaemonConfig, store: Store) -> None:
    stream, outbox, _, plans = recover(strictly(config), store, (), now_ms())
    try:
        refresh_cells(config, stream.engine, store)
        store.commit(capture(stream, config.events.id_rules, outbox, plans))
    finally:
        stream.wipe()
