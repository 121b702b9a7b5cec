"""The config on disk, the files that it names for HTTP, and whether any has changed since."""

import hashlib
from pathlib import Path

from panstream.config.loading.loader import load_daemon_config
from panstream.config.model import DaemonConfig
from panstream.daemon.web.access import Access

Fingerprint = dict[Path, bytes | None]

_MOST_BYTES = 2 << 20


class ConfigFile:
    """Loads the config, and notices changes by content, which follows any swap of symlinks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # As they were just before the last attempt to load them.
        self.loaded: Fingerprint = {}

    def load(self) -> tuple[DaemonConfig, Access]:
        self.loaded = {self.path: _digest(self.path)}
        config = load_daemon_config(self.path)
        self.loaded = self.loaded | {path: _digest(path) for path in config.http.files}
        return config, Access.load(config.http)

    def fingerprint(self) -> Fingerprint:
        return {path: _digest(path) for path in self.loaded}


def _digest(path: Path) -> bytes | None:
    try:
        if not path.is_file():
            return None  # reading a pipe, as from `<(envsubst ...)`, would use it up
        with path.open("rb") as file:
            return hashlib.sha256(file.read(_MOST_BYTES)).digest()
    except OSError:
        return None
