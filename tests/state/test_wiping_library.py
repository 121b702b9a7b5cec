"""The library that `run` preloads: every way of giving a block back wipes all of it."""

import json
import os
import subprocess
import sys

import pytest

from panstream.state.allocator import LIBRARY
from tests.support.wiping import PERTURBING, require_wiping

PRELUDE = """
import ctypes, json, os
from ctypes import byref, c_size_t as size_t, c_void_p as pointer

class Block(pointer):
    pass

c, cpp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libstdc++.so.6")
for name in ("malloc", "realloc", "reallocarray", "memalign"):
    getattr(c, name).restype = Block
"""
LEFT_BY_EACH_WAY = """
sized = lambda name: getattr(c, name, None) or (lambda block, *_: c.free(block))
ways = {
    "free": lambda block, size: c.free(block),
    "free_sized": lambda block, size: sized("free_sized")(block, size_t(size)),
    "free_aligned_sized": lambda block, size: sized("free_aligned_sized")(block, 16, size_t(size)),
    "delete": lambda block, size: cpp._ZdlPv(block),
    "realloc to 0": lambda block, size: c.realloc(block, size_t(0)),
    "realloc growing": lambda block, size: c.realloc(block, size_t(3 * size)),
    "realloc shrinking": lambda block, size: c.realloc(block, size_t(1)),
    "reallocarray": lambda block, size: c.reallocarray(block, size_t(3), size_t(size)),
    "glibc's realloc": lambda block, size: c.argz_append(
        byref(Block(block.value)), byref(size_t(size)), bytes(size), size_t(size)
    ),
    "glibc's free": lambda block, size: c.argz_delete(
        byref(Block(block.value)), byref(size_t(size)), block
    ),
}
memory, left = os.open("/proc/self/mem", os.O_RDONLY), set()
for name, way in ways.items():
    for size in [*range(40, 72), *range(2000, 2016), 100_008]:
        blocks = [c.malloc(size_t(size)) for _ in range(5)]
        block = sorted(blocks, key=lambda block: block.value)[2]
        ctypes.memset(block, 0xA7, size)
        ctypes.memset(block.value + size - 1, 0, name == "glibc's free")
        result = way(block, size)
        kept = name.endswith(("growing", "array")) and result.value == block.value
        if not kept and b"\\xa7" * 5 in os.pread(memory, size, block.value):
            left.add(name)
print(json.dumps([sorted(left), sorted(ways)]))
"""
# glibc leaves a block's tail only if the next block is free, so these are freed from the last.
TAILS_LEFT = """
size, memory = 2008, os.open("/proc/self/mem", os.O_RDONLY)
blocks = sorted((c.malloc(size_t(size)) for _ in range(401)), key=lambda block: -block.value)
left = 0
for place, block in enumerate(blocks):
    if place % 4:
        ctypes.memset(block, 0xA7, size)
        c.free(block)
        left += os.pread(memory, 8, block.value + size - 8) == b"\\xa7" * 8
print(left)
"""


def run(code, *settings):
    require_wiping()
    command = ["env", *settings, sys.executable, "-S", "-c", PRELUDE + code]
    return json.loads(subprocess.check_output(command, cwd=LIBRARY.parent.parent, timeout=60))


def wiping(code):
    return run(code, f"LD_PRELOAD={os.path.relpath(LIBRARY, LIBRARY.parent.parent)}")


def test_no_way_of_giving_a_block_back_leaves_any_of_it():
    assert wiping(LEFT_BY_EACH_WAY)[0] == []


def test_each_of_them_does_without_the_library():
    left, ways = run(LEFT_BY_EACH_WAY)

    assert left == ways


def test_it_wipes_the_tails_that_glibcs_own_overwriting_leaves():
    assert run(TAILS_LEFT, *PERTURBING) > 10
    assert wiping(TAILS_LEFT) == 0


def test_growing_by_small_steps_copies_each_byte_only_a_few_times():
    copied = wiping("""
block, copied = c.malloc(size_t(1)), 0
for size in range(1, 1_000_000, 7):
    grown = c.realloc(block, size_t(size))
    copied, block = copied + size * (grown.value != block.value), grown
print(copied)
""")

    assert 0 < copied < 6_000_000


def test_any_course_of_sizes_keeps_the_contents_and_wipes_what_is_cut_off():
    faults = wiping("""
import random
draw, faults = random.Random(0), []
for _ in range(300):
    size = draw.randrange(1, 3000)
    block = c.memalign(size_t(draw.choice([16, 64, 4096])), size_t(size))
    for _ in range(100):
        ctypes.memmove(block, contents := bytes([draw.randrange(1, 256)]) * size, size)
        new = max(size + draw.choice([-900, -20, -7, 0, 1, 1, 3, 3, 9, 20, 20, 900]), 1)
        block = c.realloc(block, size_t(new))
        held = ctypes.string_at(block, c.malloc_usable_size(block))
        if len(held) < new or held[: min(size, new)] != contents[:new]:
            faults.append(["lost", size, new])
        if new + 5 <= size and contents[:5] in held[new:]:
            faults.append(["kept", size, new])
        size = new
    c.free(block)
print(json.dumps(faults))
""")

    assert faults == []


@pytest.mark.parametrize(
    "call", ["realloc(block, size_t(2**63))", "reallocarray(block, size_t(2**40), size_t(2**40))"]
)
def test_a_size_that_cannot_be_had_leaves_the_block_as_it_was(call):
    result = wiping(f"""
import errno
block = c.malloc(size_t(4))
ctypes.memmove(block, b"kept", 4)
moved = c.{call}.value
print(json.dumps([moved, errno.errorcode[ctypes.get_errno()], ctypes.string_at(block, 4).decode()]))
""")

    assert result == [None, "ENOMEM", "kept"]
