"""The scan itself, on memory that is made up."""

import random
import struct

import pytest

from panstream.core.placement import hash_ids
from tests.support.memory.crowd import Crowd, the_crowd

NOISE = random.Random(0).randbytes(1 << 20)


def leaks(*pieces):
    return the_crowd().index.leaks({"heap": NOISE + b"\xff".join(pieces)})


def test_noise_and_strangers_are_no_leak():
    strangers = [repr(person).encode() for person in Crowd(100, seed=1).people]

    assert leaks(*strangers) == {}


@pytest.mark.parametrize("shift", range(4))
def test_one_whole_secret_is_a_leak_wherever_it_lies(shift):
    short = next(p for p in the_crowd().people if len(p.user) == 7 and p.user.isascii())
    wide = next(p for p in the_crowd().people if ord(p.user[0]) > 0xFFFF and len(p.user) > 6)
    long = max(the_crowd().people, key=lambda person: len(person.note))
    secrets = {
        "id": short.user.encode(),
        "id in utf-32-le": wide.user.encode("utf-32-le"),
        "hash of id": hash_ids([short.user.encode()]).tobytes(),
        "amount": struct.pack("<d", short.amount),
        "number as text": b"%d" % short.number,
        "note": long.note[9:19].encode(),
    }

    for kind, secret in secrets.items():
        assert leaks(bytes(shift) + secret)[kind].sent == 1


@pytest.mark.parametrize("part", [slice(5), slice(1, 6), slice(-5, None)])
def test_five_bytes_each_of_a_few_people_are_a_leak(part):
    hashes = hash_ids(person.user.encode() for person in the_crowd().people[:30])

    found = leaks(*(item.tobytes()[part] for item in hashes))

    assert found["hash of id"][:2] == (5, 30)
