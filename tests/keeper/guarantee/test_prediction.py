"""A copy of either process's memory predicts no later seal, seed or key.

Each match is of 32 bytes, so none comes about by chance.
"""

from pathlib import Path

import msgspec
import pytest

from panstream.core.keeper.seals import public_key_of
from tests.core.masked import PLAN
from tests.keeper.guarantee.daemons import SEALS_BY_ITSELF, Pair
from tests.keeper.guarantee.requests import fresh_name, register
from tests.support.exactly import events
from tests.support.keeper import masked
from tests.support.memory.generators import next_draws
from tests.support.memory.intruder import memory_of

pytestmark = pytest.mark.slow
LATER = 3
_GENERATE = """
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
def generate(_size): return X25519PrivateKey.generate().private_bytes_raw()
"""
GENERATES_KEYS = f"""{_GENERATE}
from panstream.keeper.keeper import Keeper
Keeper._entropy = property(lambda _: generate, lambda *_: None)
"""
GENERATES_SEEDS = f"""{_GENERATE}
from panstream.core.keeper.window import add_pads
add_pads.__defaults__ = (generate,)
"""
# Python's own OpenSSL is another library than that of `cryptography`, with generators of its own.
DRAWS_KEYS_BY_SSL = """
import ssl
from panstream.keeper.keeper import Keeper
Keeper._entropy = property(lambda _: ssl.RAND_bytes, lambda *_: None)
"""


def foreseen(pid):
    """The public key of each private key that the process's generators would give next."""
    return {public_key_of(bytearray(draw)) for draw in next_draws(memory_of(pid))}


def children_of(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return [child for thread in threads for child in (thread / "children").read_text().split()]


@pytest.mark.parametrize(
    ("planted", "seals", "seeds"),
    [("", 0, 0), (SEALS_BY_ITSELF, LATER, 0), (GENERATES_SEEDS, 0, LATER)],
    ids=["as it is", "sealing by itself", "generating seeds"],
)
def test_a_copy_of_the_daemon_predicts_later_pads_only_with_a_planted_bug(
    start, broker, start_keeper, planted, seals, seeds
):
    pair = Pair(start, broker, start_keeper(), masked(100), planted)
    pair.count(events(range(10)))
    earlier = len(pair.pad().sealed_seeds)
    pid = pair.daemon.process.pid
    assert children_of(pid) == []
    predicted = foreseen(pid)

    for _ in range(LATER):
        masking = pair.pad()

    # A seal begins with the sender's one-time public key. Its private key opens the seal.
    senders = {sealed[:32] for sealed in masking.sealed_seeds[earlier:]}
    drawn = {public_key_of(bytearray(seed)) for seed in pair.seeds(masking)[earlier:]}
    assert len(senders) == len(drawn) == LATER
    assert (len(senders & predicted), len(drawn & predicted)) == (seals, seeds)


@pytest.mark.parametrize(
    ("planted", "keys"),
    [("", 0), (GENERATES_KEYS, LATER), (DRAWS_KEYS_BY_SSL, LATER)],
    ids=["as it is", "generating keys", "drawing keys by ssl"],
)
def test_a_copy_of_the_keeper_predicts_later_keys_only_with_a_planted_bug(
    start_keeper, planted, keys
):
    keeper = start_keeper(planted)

    def new_key():
        return register(keeper, msgspec.json.encode(PLAN.registration(fresh_name())))

    new_key()
    predicted = foreseen(keeper.process.pid)
    later = {new_key() for _ in range(LATER)}

    assert (len(later), len(later & predicted)) == (LATER, keys)
