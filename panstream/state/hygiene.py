"""Freed memory is state too: keeps ids and old copies of sketches out of the process."""

import ctypes
import gc
import os
import platform
import resource
import sys
from pathlib import Path

# glibc overwrites what is freed, and uses neither its caches nor mmap, which would skip that step.
_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("perturb=165", "tcache_count=0", "mxfast=0", "mmap_max=0")
)
_PR_SET_DUMPABLE = 4
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14
# numpy keeps up to 7 freed blocks of each size below 1 KiB, contents and all.
_NUMPY_CACHE_BYTES, _NUMPY_CACHE_DEPTH = 1024, 8


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def _allocator_wipes() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    heeded = os.environ.get("PYTHONMALLOC") == "malloc" and not sys.flags.ignore_environment
    return heeded and tunables.endswith(_TUNABLES)


def restart_with_wiping_allocator() -> None:
    """The allocator is chosen when a process starts, so this runs the same command again."""
    if not _has_glibc() or _allocator_wipes():
        return
    environment, arguments = dict(os.environ), sys.orig_argv[1:]
    if sys.flags.ignore_environment:  # -E, as pipx uses, would ignore PYTHONMALLOC too
        environment = {k: v for k, v in environment.items() if not k.startswith("PYTHON")}
        arguments = ["-Ps" if sys.flags.no_user_site else "-P", "-m", "panstream", *sys.argv[1:]]
    tunables = ":".join(filter(None, [environment.get("GLIBC_TUNABLES"), _TUNABLES]))
    environment |= {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": tunables}
    os.execve(sys.executable, [sys.executable, *arguments], environment)


def protect_process() -> list[str]:
    """Forbid core dumps and swapping. Returns a warning for each protection that is missing."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings = []
    if not (_has_glibc() and _allocator_wipes()):
        warnings.append(
            "freed memory is not wiped here (that takes glibc), "
            "so a copy of this process may hold user ids"
        )
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # a core_pattern pipe ignores the limit above
        if _may_lock_everything() and not libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT):
            return warnings
    return [
        *warnings,
        "memory is not locked, so swap, if there is any, may keep old copies of the sketches; "
        "set `ulimit -l unlimited` or LimitMEMLOCK=infinity",
    ]


def _may_lock_everything() -> bool:
    """Under a finite limit, locking future memory would make allocations fail later."""
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if most == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
        return True
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapEff"], 16) >> _CAP_IPC_LOCK & 1)


class _Zeros(ctypes.Structure):
    _fields_ = (("zeros", ctypes.c_char * (64 << 10)),)


def wipe_stack() -> None:
    """Overwrites the calling thread's stack below this frame, by passing zeros on it.

    Decompressing zstd leaves the last 8 KiB of records there, and numpy may leave a hash.
    """
    ctypes.CDLL(None).getpid(_Zeros())


def scrub() -> None:
    """Free what only cycles hold, and overwrite numpy's cache of small arrays, and the stack."""
    import numpy as np  # not before the restart above

    gc.collect()
    for size in range(1, _NUMPY_CACHE_BYTES):
        blocks = [np.zeros(size, np.uint8) for _ in range(_NUMPY_CACHE_DEPTH)]
        del blocks
    wipe_stack()
