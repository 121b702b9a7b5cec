"""The kernels' own tests once more, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import missing
from tests.support.sanitizers import build_sanitized, copy_project

pytestmark = pytest.mark.slow

SHAPES = "tests/input/test_shapes.py"
# The plain path runs no kernel, and is slow here. The ordinary run compares the two.
KERNELS_ALONE = """
def both_ways(function):
    require_kernels()
    return (function(),) * 2
"""


def run_sanitized(folder, *arguments, flags=()):
    asked = ["gcc", "-print-file-name=libasan.so"]
    runtime = shutil.which("gcc") and subprocess.check_output(asked, text=True).strip()
    if not (runtime and Path(runtime).is_absolute()):
        missing("needs gcc with its AddressSanitizer")
    environment = build_sanitized(folder, "gcc", runtime, *flags)
    command = [sys.executable, "-m", "pytest", "-qsx", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_no_odd_input_makes_a_kernel_stray(tmp_path):
    copy_project(tmp_path)
    with (tmp_path / "tests/support/kernels.py").open("a") as file:
        file.write(KERNELS_ALONE)
    files = [SHAPES, "tests/core/test_kernel.py", "tests/daemon/kafka/test_record_batches.py"]
    files += ["tests/input/test_kernel.py", "tests/input/test_coarse_ids.py"]

    run = run_sanitized(tmp_path, *files, "-k", "not (memory or wrapped_events or lines)")

    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[:3000]


def test_a_look_past_the_buffers_end_would_be_noticed(tmp_path):
    copy_project(tmp_path)
    source = tmp_path / "kernels/input/json.c"
    source.write_text(source.read_text().replace("step->bits && data_end - at >= 16", "step->bits"))

    run = run_sanitized(tmp_path, SHAPES, "--noconftest", flags=["-O0"])

    assert "heap-buffer-overflow" in run.stderr
