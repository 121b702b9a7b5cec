"""The state folder: its lock, and the order of a commit."""

import os
from pathlib import Path

import msgspec

from panstream.config.model import StateConfig
from panstream.state import disk, receipt, sealing, snapshot
from panstream.state.disk import Fence, Lock
from panstream.state.receipt import Receipt
from panstream.state.sealing import DamagedError, Key
from panstream.state.snapshot import Snapshot

_ID_BYTES = 16
_ANNOUNCEMENT = "intrusion."
_KEEPER_HERE = "keeper.same-machine"


class Store:
    def __init__(self, config: StateConfig) -> None:
        self.folder = config.dir
        self.key_path = (config.key_dir or config.dir) / "checkpoint.key"
        self.ledger_path = config.dir / "ledger.json"
        self.store_id = os.urandom(_ID_BYTES)
        self.generation = 0
        self._lock = Lock(config.dir)
        self._fence = self._lock.fence
        self._key_fence = Fence(self.key_path.parent)

    def prepare(self) -> None:
        """Make the folders, and raise OSError unless files can be written there."""
        for folder in (self.folder, self.key_path.parent):
            disk.make_private_folder(folder)
            probe = folder / f"probe.{os.urandom(8).hex()}"
            probe.touch()
            probe.unlink()

    def try_lock(self) -> bool:
        """Takes the folder's lock, which is held from restore to wipe."""
        if not self._lock.try_acquire():
            return False
        try:
            if self.key_path.parent.samefile(self.folder):
                self._key_fence = self._fence
            else:
                self._key_fence.enter()
            sealing.move_key(self.key_path, self._key_fence)
        except BaseException:
            self.unlock()
            raise
        return True

    def unlock(self) -> None:
        self._key_fence.leave()
        self._lock.release()

    def load(self) -> Snapshot | None:
        """The last complete checkpoint, or None if there never was one."""
        if not any(
            path.exists() for path in (self.key_path, self._checkpoint(0), self._checkpoint(1))
        ):
            return None
        with Key.read(self.key_path) as key:
            self.store_id, self.generation = key.store_id, key.generation
            if not key.generation:
                return None
            return snapshot.parse(sealing.unseal(self._checkpoint(key.generation), key))

    def announce(self) -> str:
        """Leave word of an intrusion. The commit that allows for it takes the word away."""
        name = _ANNOUNCEMENT + os.urandom(8).hex()
        (self.folder / name).touch(0o600)
        disk.sync(self.folder)
        return name

    def announcements(self) -> frozenset[str]:
        try:
            names = os.listdir(self.folder)  # noqa: PTH208 (it runs every second, for every shard)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return frozenset()
        return frozenset(name for name in names if name.startswith(_ANNOUNCEMENT))

    @property
    def has_keeper_here(self) -> bool:
        """Whether the daemon last found the keeper on its own machine."""
        return (self.folder / _KEEPER_HERE).exists()

    def note_keeper(self, *, is_here: bool) -> None:
        if is_here:
            (self.folder / _KEEPER_HERE).touch(0o600)
        else:
            (self.folder / _KEEPER_HERE).unlink(missing_ok=True)

    def disown(self) -> None:
        """Go on under a new identity, so that no copy of the old state can pass for current."""
        self.store_id = os.urandom(_ID_BYTES)

    def load_receipt(self) -> Receipt | None:
        return sealing.read_json(self.ledger_path, Receipt, "the ledger")

    def commit(self, state: Snapshot) -> Receipt:
        """Saves a checkpoint. Writing its key is the commit, and orphans the old checkpoint.

        Raises `FencedError` once another process has taken the folder over.
        """
        self._settle_key()
        with Key.fresh(self.store_id, self.generation + 1) as key:
            sealing.seal(self._checkpoint(key.generation), self._fence, key, state.parts())
            key.write(self.key_path, self._key_fence)
        self.generation = key.generation
        self._fence.remove(self._checkpoint(self.generation - 1))
        trace = receipt.receipt_for(state.manifest, self.store_id, self.generation)
        self._fence.replace(self.ledger_path, msgspec.json.encode(trace) + b"\n")
        for name in state.manifest.announcements:
            self._fence.remove(self.folder / name)
        return trace

    def _settle_key(self) -> None:
        """Reads the key again, since a failed commit may have written it after all."""
        try:
            with Key.read(self.key_path) as key:
                if key.store_id == self.store_id:
                    self.generation = max(self.generation, key.generation)
            disk.sync(self.key_path)
        except DamagedError:
            # So that a crash before the first commit does not look like a lost key.
            with Key.fresh(self.store_id, 0) as key:
                key.write(self.key_path, self._key_fence)

    def _checkpoint(self, generation: int) -> Path:
        return self.folder / f"checkpoint.{generation % 2}"
