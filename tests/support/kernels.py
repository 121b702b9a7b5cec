"""Runs the same code with the compiled kernels and without."""

import contextlib
import sys
from unittest import mock

from panstream.core import compiled as sketches
from panstream.input.native import compiled as events
from tests.support.forking import Forked
from tests.support.needs import missing

# For `python -c`: as if installing had found no compiler.
HIDE_KERNELS = (
    "import sys; sys.modules['panstream.input.native._kernel'] = None;"
    "sys.modules['panstream.core._kernel'] = None;"
)
WITHOUT_KERNELS = [
    sys.executable,
    "-c",
    f"{HIDE_KERNELS}from panstream.cli.entry import main; main()",
]
FORKED_PLAIN = Forked(before_imports=HIDE_KERNELS)


def require_kernels():
    if not (events.AVAILABLE and sketches.AVAILABLE):
        missing("the kernels are not built: run `python kernels/build.py`")


@contextlib.contextmanager
def plain_path():
    """Any use of a kernel in here raises."""
    with contextlib.ExitStack() as stack:
        for part in (events, sketches):
            stack.enter_context(
                mock.patch.multiple(part, AVAILABLE=False, kernel=None, create=True)
            )
        yield


def both_ways(function):
    """What the function gives with the kernels, and what it gives without."""
    require_kernels()
    fast = function()
    with plain_path():
        return fast, function()
