import os
import pty
import re
from contextlib import suppress

from tests.support.daemon import FORKED
from tests.support.forking import spawn


def on_a_terminal(*arguments):
    """What a person would see, less the colours."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    process, seen = spawn(FORKED, arguments, [theirs] * 3, env=environment), b""
    os.close(theirs)
    with suppress(OSError):  # how Linux says that the other end has closed
        while data := os.read(ours, 4096):
            seen += data
    os.close(ours)
    assert process.wait() == 0, seen
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", seen.decode())
