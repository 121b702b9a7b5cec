"""Compiles the kernels and the wiping library beside their modules: `python kernels/build.py`.

Flags after it go to the compiler. Installing runs this through `hook.py`.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
# Each folder of sources, and the package that gets its kernel.
PARTS = {"core": "panstream/core", "input": "panstream/input/native"}
WIPING_LIBRARY = "panstream/state/libwiping.so"
# -z now: a symbol bound on its first use has the processor's registers saved on the stack.
FLAGS = ["-O2", "-std=gnu11", "-fPIC", "-fvisibility=hidden", "-fstack-protector-strong", "-Wall"]
LINKING = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
LINKING += ["-Wl,-z,now"] if sys.platform == "linux" else []


def build_kernels(folder: Path, flags: list[str]) -> list[Path]:
    """Puts them into the `panstream` in this folder."""
    targets = {part: folder / package / "_kernel.abi3.so" for part, package in PARTS.items()}
    return _compile(targets, [f"-I{sysconfig.get_paths()['include']}", *flags])


def build_wiping_library(folder: Path, flags: list[str]) -> list[Path]:
    """It is for glibc alone. Unlike the kernels, it needs none of Python's headers."""
    if platform.libc_ver()[0] != "glibc":
        return []
    return _compile({"wiping": folder / WIPING_LIBRARY}, ["-fno-plt", *flags])


def _compile(targets: dict[str, Path], flags: list[str]) -> list[Path]:
    """A failure leaves no outdated file."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    for target in targets.values():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
    for part, target in targets.items():
        sources = sorted((KERNELS / part).glob("*.c"))
        command = [*compiler, *FLAGS, *LINKING, *flags, *sources, "-o", target]
        subprocess.run(list(map(str, command)), check=True)
    return list(targets.values())


if __name__ == "__main__":
    build_wiping_library(KERNELS.parent, sys.argv[1:])
    build_kernels(KERNELS.parent, sys.argv[1:])
