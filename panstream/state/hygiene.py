"""Keeps ids and old copies of sketches out of freed memory, swap and core dumps."""

import ctypes
import gc
import math
import resource
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from panstream.errors import ConfigError
from panstream.state.allocator import THREAD_WIPER, Unwiped

ACCEPTING_KEY = "state.accept_unwiped_memory"

_PR_SET_DUMPABLE = 4
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14
# numpy keeps up to 7 freed blocks of each size below 1 KiB, contents and all.
_NUMPY_CACHE_BYTES, _NUMPY_CACHE_DEPTH = 1024, 8
# The first is room for a record that is nested as deeply as the parsers allow.
_USED_STACK_BYTES, _NEW_STACK_BYTES = 1 << 20, 64 << 10
_EXPONENTS = (*range(-300, 301, 25), *range(-24, 25))


class Exposure(NamedTuple):
    """What a process risks by unwiped memory, its setting that accepts that, and how to set it."""

    risk: str
    setting: str
    remedy: str


DAEMON = Exposure(
    "a copy of the daemon's memory may show the ids and fields of records long past",
    ACCEPTING_KEY,
    f"set `{ACCEPTING_KEY}: true`",
)
KEEPER = Exposure(
    "a copy of the keeper's memory may show the cells and keys of readings long past",
    "--accept-unwiped-memory",
    "pass --accept-unwiped-memory",
)


def vet_wiping(unwiped: Unwiped | None, *, accepted: bool, of: Exposure = DAEMON) -> list[str]:
    """Raises if freed memory is not wiped, unless the operator accepts that: then it warns."""
    if unwiped is None:
        return []
    fault = f"freed memory is not wiped, because {unwiped.cause}"
    if accepted:
        return [f"{fault}; {of.setting} accepts that {of.risk}"]
    raise ConfigError(
        f"{fault}. To mend that, {unwiped.remedy}. Or {of.remedy}, to accept that {of.risk}"
    )


def protect_process() -> list[str]:
    """Forbid core dumps and swapping. Returns a warning for each protection that is missing."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.setprofile(_wipe_new_thread)  # the one hook that every new thread runs
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # a core_pattern pipe ignores the limit above
        if _may_lock_everything() and not libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT):
            return []
    return [
        "memory is not locked, so swap, if there is any, may keep old copies of the sketches; "
        "set `ulimit -l unlimited` or LimitMEMLOCK=infinity",
    ]


def _may_lock_everything() -> bool:
    """Whether there is no limit. Under one, locking future memory would fail allocations later."""
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if most == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
        return True
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapEff"], 16) >> _CAP_IPC_LOCK & 1)


def wipe_thread(stack_bytes: int = _USED_STACK_BYTES) -> None:
    """Overwrites the calling thread's vector registers, and its stack below this frame.

    Decompressing zstd leaves the last 8 KiB of records there, and numpy may leave a hash.
    """
    # Every thread's stack has the size of this limit, or 2 MiB if there is none.
    limit, _ = resource.getrlimit(resource.RLIMIT_STACK)
    if limit != resource.RLIM_INFINITY:
        stack_bytes = min(stack_bytes, limit // 4)
    if wipe := getattr(ctypes.pythonapi, THREAD_WIPER, None):
        wipe(ctypes.c_size_t(stack_bytes))


def _wipe_new_thread(*_event: object) -> None:
    """Wipes a new thread, which is born with the registers of the one that started it."""
    sys.setprofile(None)
    wipe_thread(_NEW_STACK_BYTES)


def scrub() -> None:
    """Overwrites what is never freed: the caches and scratch space of libraries, and the thread.

    The collection frees what only cycles hold, and empties Python's lists of spare floats.
    """
    import numpy as np  # not before the process has restarted

    gc.collect()
    for size in range(1, _NUMPY_CACHE_BYTES):
        blocks = [np.zeros(size, np.uint8) for _ in range(_NUMPY_CACHE_DEPTH)]
        del blocks
    # Python and numpy each keep the last float that they read or wrote, in blocks by its size.
    for exponent in _EXPONENTS:
        number = float(f"{math.pi}e{exponent}")
        float(f"{number:.{abs(exponent) + 17}e}")
        float(repr(number))
        np.format_float_positional(number)
    wipe_thread()
