"""`panstream replay`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from panstream.clock import now_ms
from panstream.config.loading.loader import load_config
from panstream.config.model import Config
from panstream.errors import ConfigError
from panstream.input import advice
from panstream.input.files.parts import Input, size_bytes
from panstream.offline import Offline, require_times
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.report.terminal import print_line, progress_bar
from panstream.windows.opening import finals_only


def replay_files(path: Path, names: Sequence[str], *, as_json: bool) -> None:
    config = load_config(path)
    check_for_files(path, config)
    offline = Offline(config)
    size = total_bytes(names)
    with progress_bar("reading", size and size * offline.readings) as on_read:
        offline.read([(input_of(name), label(name)) for name in names], on_read)
    say(advice.summary(offline.tally))
    for warning in offline.warnings():
        say(f"warning: {warning}")
    for name in offline.empty_queries:
        say(f"warning: no record falls in the window of query {name!r}")
    for release in releases_of(offline.measure(now_ms()), config, Counts()):
        print_line(release.to_json(), as_json=as_json)
    say("note: replay keeps no ledger, so each run over these users spends the budget anew")


def check_for_files(path: Path, config: Config) -> None:
    """Refuses a config that files cannot serve, and says what of it they will not use."""
    try:
        require_times(config)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    for warning in config.warnings():
        say(f"warning: {path}: {warning}")
    if any(finals_only(query) != query for query in config.queries):
        say("note: files give final releases of users only, so publish_every is ignored")


def total_bytes(names: Sequence[str]) -> int | None:
    """The size of the input, if known. A missing file raises here, before any is read."""
    sizes = [0 if name == "-" else size_bytes(Path(name)) for name in names]
    return sum(sizes) if all(sizes) else None


def label(name: str) -> str:
    return "standard input" if name == "-" else name


def input_of(name: str) -> Input:
    return sys.stdin.buffer if name == "-" else Path(name)


def say(text: str) -> None:
    print(text, file=sys.stderr)
