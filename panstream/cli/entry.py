"""Where the process begins."""

import _signal  # type: ignore[import-not-found]  # `signal` would first import `enum`
import sys


def main() -> None:
    """Holds a daemon's SIGHUP before the slow imports, during which it would be fatal."""
    if sys.argv[1:2] in (["run"], ["keeper"]):
        _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGHUP])
        from panstream.state import allocator

        allocator.restart_with_wiping()  # now, or else those imports would be made twice

    from panstream.cli import main as commands

    commands.main()
