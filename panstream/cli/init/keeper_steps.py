"""How to make the token, and start the keeper, that a new config names."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from panstream.config.keeper import KeeperConfig

TOKEN_FILE = "keeper.token"


def keeper_steps(keeper: KeeperConfig, folder: Path) -> Iterator[str]:
    """The advice for a config in this folder, from which its relative paths are read."""
    token = shlex.quote(str(folder / TOKEN_FILE))
    if (folder / TOKEN_FILE).exists():
        yield f"the keeper's token is read from {token}, which exists"
    else:
        yield f"first make the keeper's token: (umask 077; openssl rand -hex 32 > {token})"
    parts = urlsplit(keeper.url)
    port = parts.port or (443 if keeper.has_tls else 80)
    tls = " --tls-cert CERT --tls-key KEY" * keeper.has_tls
    if keeper.is_on_loopback:
        host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
        options = f"--listen {shlex.quote(f'{host}:{port}')} --token-file {token}{tls}"
        yield f"then start the keeper: panstream keeper --dir keeper {options}"
        yield (
            "warning: on loopback, one copy of this machine holds both the keeper and the daemon, "
            "and that shows the open windows. Beyond a trial, run the keeper elsewhere"
        )
    else:
        options = f"--listen 0.0.0.0:{port} --token-file {TOKEN_FILE}{tls}"
        yield (
            f"then copy the token to {parts.hostname}, and start the keeper there: "
            f"panstream keeper --dir keeper {options}"
        )
        yield "note: nobody must be able to copy both the keeper and the daemon; see docs/keeper.md"
