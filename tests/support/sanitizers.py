"""A copy of the project whose kernels stop at any stray access or undefined behaviour."""

import os
import shutil
import subprocess
import sys

from tests.support.system import ROOT

FLAGS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def copy_project(folder):
    skipped = shutil.ignore_patterns("*.so", "fixtures")
    for name in ("panstream", "kernels", "tests", "benchmarks", "configs"):
        shutil.copytree(ROOT / name, folder / name, ignore=skipped)
    shutil.copy(ROOT / "pyproject.toml", folder)


def build_sanitized(folder, compiler, runtime, *flags):
    """Returns the environment for a Python that is started in that folder."""
    command = [sys.executable, "kernels/build.py", *FLAGS, *flags]
    subprocess.run(command, cwd=folder, env=os.environ | {"CC": compiler}, check=True)
    # Python's own allocator would hide the ends of small buffers, and it frees little at exit.
    hooks = {"PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    return os.environ | hooks | {"LD_PRELOAD": str(runtime)}
