"""Compiles the kernels beside their Python modules: `python kernels/build.py`.

Flags after it go to the compiler. Installing runs this through `hook.py`.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
# Each folder of sources, and the package that gets its kernel.
PARTS = {"core": "panstream/core", "input": "panstream/input/native"}
# -z now: a symbol bound on its first use has the processor's registers saved on the stack.
FLAGS = ["-O2", "-std=gnu11", "-fPIC", "-fvisibility=hidden", "-fstack-protector-strong", "-Wall"]
LINKING = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
LINKING += ["-Wl,-z,now"] if sys.platform == "linux" else []


def build(folder: Path, flags: list[str]) -> list[Path]:
    """Puts them into the `panstream` in this folder. A failure leaves none, not an outdated one."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    include = f"-I{sysconfig.get_paths()['include']}"
    targets = [folder / package / "_kernel.abi3.so" for package in PARTS.values()]
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
    for part, target in zip(PARTS, targets, strict=True):
        sources = sorted((KERNELS / part).glob("*.c"))
        command = [*compiler, *FLAGS, *LINKING, include, *flags, *sources, "-o", target]
        subprocess.run(list(map(str, command)), check=True)
    return targets


if __name__ == "__main__":
    build(KERNELS.parent, sys.argv[1:])
