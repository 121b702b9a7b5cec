"""Daemons with and without the wiping of freed memory."""

import sys

import yaml

from panstream.state.allocator import unwiped_after_restart
from tests.support.needs import missing

ACCEPTING = {"accept_unwiped_memory": True}
# For `python -c`: as if installing had found no compiler.
HIDE_LIBRARY = (
    "from panstream.state import allocator;"
    "allocator.LIBRARY = allocator.LIBRARY.with_name('absent.so');"
)
# For `env`: glibc's own overwriting, at its best. It leaves the last 8 bytes of some blocks.
PERTURBING = [
    "PYTHONMALLOC=malloc",
    "GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0:"
    "glibc.malloc.mxfast=0:glibc.malloc.mmap_max=0",
]


def planted(code):
    """The command line, with this code run first."""
    return [sys.executable, "-c", f"{code}\nfrom panstream.cli.entry import main; main()"]


def require_wiping():
    if unwiped := unwiped_after_restart():
        missing(f"freed memory cannot be wiped here, because {unwiped.cause}")


def accepting_if_need_be():
    """The keys of `state` that let a daemon start on this machine."""
    return ACCEPTING if unwiped_after_restart() else {}


def accept_if_need_be(config):
    """For a config file that no test wrote."""
    if keys := accepting_if_need_be():
        sections = yaml.safe_load(config.read_text())
        config.write_text(yaml.safe_dump(sections | {"state": sections["state"] | keys}))
