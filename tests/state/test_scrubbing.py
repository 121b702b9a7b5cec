"""What is never freed: scratch space, stacks and registers. Each holds the last thing it was given.

A daemon's other work overwrites most of these most of the time, so here there is no other work.
"""

import os
import shlex
import struct
import subprocess
import sys

import pytest

from tests.support.memory.intruder import memory_of
from tests.support.needs import missing
from tests.support.wiping import require_wiping

pytestmark = pytest.mark.slow

CHILD = """
from panstream.state import allocator, hygiene
allocator.restart_with_wiping()
import ctypes, os, signal, sys, threading
import numpy as np

def on_the_stack(data, depth):
    room = type("Room", (ctypes.Structure,), {{"_fields_": [("bytes", ctypes.c_char * depth)]}})
    ctypes.pythonapi.getpid(room(data))

def in_the_registers(data):
    ctypes.CDLL(sys.argv[1]).load(data)

def spill(depth=50):  # so deep that what follows does not overwrite it
    if depth:
        return list(map(spill, [depth - 1]))
    signal.pthread_kill(threading.get_ident(), signal.SIGHUP)

def in_a_new_thread(job):
    threading.Thread(target=lambda: (job(), done.release(), threading.Event().wait())).start()
    done.acquire()

done = threading.Semaphore(0)
signal.signal(signal.SIGHUP, lambda *_: None)
{planted}
hygiene.protect_process()
{job}
os.write(1, b".")
os.read(0, 1)
"""
# Into a register that other code seldom needs.
LOAD = """
void load(const char *data) {
#ifdef __x86_64__
    __asm__ volatile("movups (%0), %%xmm15" : : "r"(data) : "xmm15");
#else
    __asm__ volatile("ldr q31, [%0]" : : "r"(data) : "v31");
#endif
}"""
READ = "os.read(0, 99)"
AMOUNT, ID = b"193847.56102938471", b"jQ#k%wZ^x&Kv*q@J"
DIGITS = int(AMOUNT.replace(b".", b"")).to_bytes(8, "little")
MANTISSA = int(float(AMOUNT) * 2**35).to_bytes(8, "little")
SCRUB = "hygiene.scrub()"
# What is done, to what, what that leaves, and a fault that keeps it there.
CASES = {
    "Python's spare floats": (
        f"[float(text) + 0 for text in [{READ}] * 50]; {SCRUB}",
        *(AMOUNT, struct.pack("<d", float(AMOUNT)), "hygiene.scrub = hygiene.wipe_thread"),
    ),
    "a float that Python read": (
        f"float({READ}); {SCRUB}",
        *(AMOUNT, DIGITS, "hygiene._EXPONENTS = ()"),
    ),
    "a float that Python wrote": (
        f"repr(float({READ})); {SCRUB}",
        *(AMOUNT, MANTISSA, "hygiene._EXPONENTS = ()"),
    ),
    "a float that numpy wrote": (
        f"str(np.float32(float({READ}))); {SCRUB}",
        *(b"1234.5677", b"1234.5677", "hygiene._EXPONENTS = ()"),
    ),
    "a small array": (
        f"np.frombuffer({READ} * 33, np.uint8).copy(); {SCRUB}",
        *(ID, ID, "hygiene._NUMPY_CACHE_BYTES = 0"),
    ),
    "a deep stack": (
        f"on_the_stack({READ}, 300_000); {SCRUB}",
        *(ID, ID, "hygiene.wipe_thread.__defaults__ = (64 << 10,)"),
    ),
    "the registers": (
        f"in_the_registers({READ}); hygiene.wipe_thread(); spill()",
        *(ID, ID, "hygiene.wipe_thread = lambda: on_the_stack(b'', 100_000)"),
    ),
    "the registers that a thread is born with": (
        f"in_the_registers({READ}); in_a_new_thread(spill); {SCRUB}",
        *(ID, ID, "hygiene._wipe_new_thread = None"),
    ),
}


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    require_wiping()
    path = tmp_path_factory.mktemp("loader") / "load.so"
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-shared", "-xc", "-", "-o", path]
    try:
        subprocess.run(command, input=LOAD, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        missing("needs a C compiler for x86-64 or ARM64")
    return path


@pytest.mark.parametrize("case", CASES)
def test_it_is_overwritten(case, loader):
    job, given, trace, fault = CASES[case]

    def is_left(planted):
        command = [sys.executable, "-c", CHILD.format(job=job, planted=planted), loader]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, **pipes) as child:
            try:
                child.stdin.write(given)
                assert child.stdout.read(1) == b"."
                return any(trace in region for region in memory_of(child.pid).values())
            finally:
                child.kill()

    assert not is_left("")
    if not is_left(fault):
        missing("the planted fault leaves nothing with these versions of Python and numpy")
