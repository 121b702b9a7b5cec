"""The restart under the wiping library, and the verdict on whether it worked."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from panstream.state import allocator
from tests.support.needs import missing
from tests.support.wiping import PERTURBING, require_wiping

REPORT = """
import json, os, sys
import allocator
{before}
foreseen = allocator.unwiped_after_restart()
print("started", file=sys.stderr)
allocator.restart_with_wiping()
allocator.restart_with_wiping()
names = [found and found.name for found in (foreseen, allocator.unwiped())]
loaded = "libutil" in open("/proc/self/maps").read()
print(json.dumps([*names, os.environ.get("LD_PRELOAD"), loaded]))
"""


@pytest.fixture
def install(tmp_path):
    def install(name="plain"):
        require_wiping()
        (folder := tmp_path / name).mkdir()
        for path in (allocator.__file__, allocator.LIBRARY):
            shutil.copy(path, folder)
        return folder

    return install


def report(folder, *settings, before=""):
    """Both verdicts, LD_PRELOAD, whether libutil is loaded, and how often the program began."""
    command = ["env", *settings, sys.executable, "-c", REPORT.format(before=before)]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stderr
    return [*json.loads(run.stdout), run.stderr.count("started")]


@pytest.mark.parametrize("name", ["plain", "My Projects", "a:b", "$LIB"])
def test_it_restarts_once_and_wipes_wherever_it_is_installed(install, name):
    foreseen, found, preload, _, starts = report(install(name))

    assert (foreseen, found, preload, starts) == (None, None, None, 2)


def test_the_users_own_preload_stays_loaded_and_is_all_that_children_get(install):
    preload = "libutil.so.1 libm.so.6"

    assert report(install("a b"), f"LD_PRELOAD={preload}") == [None, None, preload, True, 2]


def test_another_allocator_is_left_alone(install):
    """glibc's allocator for debugging is a second one, with a heap of its own."""
    probe = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libc_malloc_debug.so.0')"]
    folder = install()
    if subprocess.run(probe, capture_output=True).returncode:
        missing("needs glibc 2.34")

    *verdicts, _, _, starts = report(folder, "LD_PRELOAD=libc_malloc_debug.so.0", "MALLOC_CHECK_=3")

    assert (verdicts, starts) == (["OTHER_ALLOCATOR"] * 2, 1)


def test_a_library_that_was_not_built(install):
    (folder := install()).joinpath(allocator.LIBRARY.name).unlink()

    assert report(folder)[:2] == ["NO_LIBRARY"] * 2


def test_a_library_that_does_not_load_is_noticed_and_not_tried_for_ever(install):
    (folder := install()).joinpath(allocator.LIBRARY.name).write_text("damaged")

    *verdicts, _, _, starts = report(folder)

    assert (verdicts, starts) == (["NOT_LOADED"] * 2, 2)


def test_a_python_that_keeps_its_own_allocator_is_noticed(install):
    deaf = (
        "usual = allocator._wiping_environment\n"
        "allocator._wiping_environment = lambda: usual() | {'PYTHONMALLOC': 'pymalloc'}"
    )

    assert report(install(), before=deaf)[:2] == ["PYTHON_POOLS"] * 2


@pytest.mark.parametrize("settings", [[], PERTURBING], ids=["plain", "glibc's own overwriting"])
def test_neither_the_environment_nor_a_library_that_is_loaded_too_late_will_do(install, settings):
    claims = {"LD_PRELOAD": str(allocator.LIBRARY), "PYTHONMALLOC": "malloc"}
    before = (
        f"os.environ.update({claims}, PANSTREAM_RESTARTED=str(os.getpid()))\n"
        "allocator.ctypes.CDLL(allocator.LIBRARY, os.RTLD_GLOBAL)"
    )

    assert report(install(), *settings, before=before)[1] == "NOT_LOADED"


def test_a_free_threaded_python_is_not_restarted(install):
    *verdicts, _, _, starts = report(install(), before="sys.abiflags = 't'")

    assert (verdicts, starts) == (["PYTHON_POOLS"] * 2, 1)


def test_the_mark_of_a_parent_that_restarted_does_not_count(install):
    assert report(install(), f"PANSTREAM_RESTARTED={os.getpid()}")[1] is None


def test_a_system_without_glibc(monkeypatch):
    def absent(name):
        raise OSError(name)

    monkeypatch.setattr(allocator.ctypes, "CDLL", absent)

    assert allocator.unwiped.__wrapped__() is allocator.Unwiped.NO_GLIBC
