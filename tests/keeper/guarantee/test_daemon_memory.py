"""What a copy of the real daemon holds after a checkpoint, and of its sealer as that ends.

The search for ids raises a false alarm less than once in a million scans.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from panstream.core.keeper.registration import Registration
from panstream.core.keeper.seals import Recipient, public_key_of, unseal
from panstream.core.placement import hash_ids
from panstream.state.sealer import seal_afresh
from tests.keeper.guarantee.daemons import Pair
from tests.support.core import DAY, HOUR, MARCH
from tests.support.exactly import events
from tests.support.keeper import masked
from tests.support.memory.crowd import the_crowd
from tests.support.memory.intruder import copy_of, memory_of
from tests.support.memory.keys import key_schedules, lasting, pad_of, spellings, traces
from tests.support.memory.search import whole_words
from tests.support.system import wait_for
from tests.support.wiping import require_wiping

pytestmark = pytest.mark.slow
QUERY = masked(
    200,
    where={"plan": {"not": ["free"]}},
    statistics=["distinct_users", "amount"],
    amount={"field": "amount", "cap": 300_000},
)
KEEPS = """
from panstream.core.keeper import pads, window
kept, real = [], window.MaskedWindow._take_pad
def take_pad(self, seed, *rest):
    stream = pads.Cipher(pads.algorithms.AES(seed), pads.modes.CTR(bytes(16))).encryptor()
    kept.extend([bytes(seed), stream, stream.update(bytes(32)), self._masking, self._placer])
    real(self, seed, *rest)
window.MaskedWindow._take_pad = take_pad
window.wipe = lambda *arrays: kept.extend(arrays)
"""


def pad_secrets(pair, masking):
    """With one pad, the cells that no event has reached are that pad. So this takes two."""
    seeds, size_bytes = pair.seeds(masking), Registration.from_terms(masking.terms).size_bytes
    assert len(seeds) > 1
    return {
        "seed": [form for seed in seeds for form in spellings(seed)],
        "key schedule": [form for seed in seeds for form in key_schedules(seed)],
        "pad": [pad_of(seed, size_bytes) for seed in seeds],
        "private key": spellings(pair.private_key(masking)),
    }


def salt_secrets(masking):
    return {"salt": spellings(masking.salt), "salt's key schedule": key_schedules(masking.salt)}


def ids_in(regions, masking):
    """The kinds that show. With the salt, an id's enciphered hash names it as its hash does."""
    lanes = {table.lane for table in Registration.from_terms(masking.terms).tables}
    blocks = np.array([(own, lane) for own in hash_ids(the_crowd().ids) for lane in lanes], "<u8")
    placer = Cipher(algorithms.AES(masking.salt), modes.ECB()).encryptor()
    enciphered = whole_words(regions, np.frombuffer(placer.update(blocks.tobytes()), "<u8"))
    return {*the_crowd().index.leaks(regions), *["enciphered hash"] * bool(enciphered)}


def found_in(pair, secrets):
    """Once the sweep that ends a checkpoint has had its turn."""
    return lasting(lambda: traces(copy_of(pair.daemon), secrets))


def test_the_daemon_keeps_no_seed_pad_key_or_id_and_no_closed_windows_salt(
    start, broker, start_keeper
):
    pair = Pair(start, broker, start_keeper(), QUERY | {"publish_every": "12h"})
    pair.count(the_crowd().events())
    masking = pair.pad()
    assert found_in(pair, pad_secrets(pair, masking)) == {}
    regions = copy_of(pair.daemon)
    assert ids_in(regions, masking) == set()
    assert traces(regions, salt_secrets(masking)).keys() == salt_secrets(masking).keys()

    assert not pair.release_at(MARCH + 13 * HOUR)["final"]
    masking = pair.saved()
    secrets = pad_secrets(pair, masking)
    assert found_in(pair, secrets) == {}

    assert pair.release_at(MARCH + DAY)["final"]
    closed = salt_secrets(masking) | {"sealed seed": masking.sealed_seeds}
    assert found_in(pair, secrets | closed) == {}
    pair.daemon.stop()


def test_a_window_that_was_restored_leaves_no_salt_either(start, broker, start_keeper):
    pair = Pair(start, broker, start_keeper(), QUERY)
    pair.count(events(["first"], plan="paid"))
    pair.restart()
    masking = pair.saved()

    pair.count(events(["second"], plan="paid"))
    assert pair.release_at(MARCH + DAY)["final"]

    assert found_in(pair, salt_secrets(masking)) == {}


def test_the_scan_finds_each_thing_that_a_planted_bug_keeps(start, broker, start_keeper):
    pair = Pair(start, broker, start_keeper(), QUERY, KEEPS)
    pair.count(the_crowd().events()[:50])
    masking = pair.pad()
    secrets = pad_secrets(pair, masking) | salt_secrets(masking)
    pair.release_at(MARCH + DAY)

    regions = copy_of(pair.daemon)
    assert traces(regions, secrets).keys() == secrets.keys() - {"private key"}
    assert "enciphered hash" in ids_in(regions, masking)


def run_and_copy(command, *, input, env, pass_fds, copies, **_):
    """As `subprocess.run`, but a full pipe holds the process at its last write for a copy."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    filled = os.write(writing, bytes(1 << 22))
    os.set_blocking(writing, True)
    options = {"stdin": subprocess.PIPE, "stdout": writing, "env": env, "pass_fds": pass_fds}
    with subprocess.Popen(command, **options) as child, os.fdopen(reading, "rb") as output:
        os.close(writing)
        child.stdin.write(input)
        child.stdin.close()
        wait_for(lambda: "pipe_write" in Path(f"/proc/{child.pid}/wchan").read_text(), "its end")
        copies.append(memory_of(child.pid))
        return subprocess.CompletedProcess(command, 0, output.read()[filled:], b"")


@pytest.mark.parametrize("wiping", [True, False], ids=["as it is", "without its allocator"])
def test_the_sealing_process_ends_without_a_seed_or_a_way_to_one(monkeypatch, wiping):
    key, seeds, copies = bytearray(os.urandom(32)), bytearray(os.urandom(5 * 32)), []
    require_wiping()

    def run(command, env, **options):
        return run_and_copy(
            command, env=env if wiping else env | {"LD_PRELOAD": ""}, copies=copies, **options
        )

    monkeypatch.setattr(subprocess, "run", run)
    sealed = seal_afresh([Recipient(public_key_of(key), bytes(32))] * 5, seeds)

    assert unseal(b"".join(sealed), key, bytes(32)) == seeds
    senders = (X25519PublicKey.from_public_bytes(one[:32]) for one in sealed)
    shared = [*map(X25519PrivateKey.from_private_bytes(key).exchange, senders)]
    assert bool(traces(*copies, {"seed": [seeds], "shared secret": shared})) != wiping
