"""What a copy of the real keeper holds after a request, whatever became of that request."""

import contextlib
import functools
import http.client
import os
import socket
import struct
import time

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from panstream.core.cells.masked import Masked
from panstream.core.keeper.pads import apply_pad
from panstream.core.keeper.readings import CappedSum, Histogram, Occupied, Pattern
from panstream.core.keeper.registration import Registration, terms_hash
from panstream.core.keeper.seals import Recipient, seal
from panstream.daemon.keeper import protocol
from tests.keeper.guarantee.requests import body_of, fresh_name, key_file, register
from tests.support.keeper import TOKEN
from tests.support.memory.intruder import memory_of
from tests.support.memory.keys import key_schedules, lasting, pad_of, traces
from tests.support.servers.relay import Relay
from tests.support.system import free_port, wait_for

pytestmark = pytest.mark.slow
EITHER_WAY = pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
# numpy keeps freed blocks as small as the guards' level. The whole takes several TLS records.
TABLES = tuple(Masked(size=20_100, bits=bits, guard=100, lane=0) for bits in (16, 32))
READINGS = (
    Occupied((0,), 10**6),
    Histogram((0,), 10**6, edges=(1, 9, 999)),
    CappedSum((1,), 10**6, cap=2**24),
    Pattern((0, 1), 10**6),
)
# A request must be cleared away when it ends, and not only when the timer next fires.
NO_TIMED_SWEEP = """
from panstream.keeper import server
assert server._CHORE_SECONDS
server._CHORE_SECONDS = 3600
"""


class Window:
    """A registration with two pads. Its exact cells are random, so that they too can be found."""

    def __init__(self, keeper):
        self.name, self._keeper = fresh_name(), keeper
        readings = {"interim": READINGS, "interims": 9, "final": READINGS}
        terms = Registration(version=1, name=self.name, tables=TABLES, due_ms=0, **readings)
        self.last, terms = terms.last, msgspec.json.encode(terms)
        recipient = Recipient(register(keeper, terms), terms_hash(terms))
        self.key = key_file(keeper, self.name).read_bytes()
        generator = np.random.default_rng(0)
        self._exact = [generator.integers(2**t.bits, size=t.size, dtype=t.dtype) for t in TABLES]
        self._exact[1] >>= 8
        self._seeds, tables = [os.urandom(32), os.urandom(32)], [*map(np.copy, self._exact)]
        self._sealed = seal([recipient] * 2, bytearray(b"".join(self._seeds)))
        for seed in self._seeds:
            apply_pad(seed, tables, np.add)
        self._masked, self.body = tables, body_of(tables, self._sealed)

    @functools.cached_property
    def secrets(self):
        key = X25519PrivateKey.from_private_bytes(self.key)
        senders = [X25519PublicKey.from_public_bytes(sealed[:32]) for sealed in self._sealed]
        return {
            "exact cells": self._exact,
            "widened cells": [self._exact[1][at:][:8].astype("<i8") for at in (99, -9)],
            "masked cells": self._masked,
            "pad": [pad_of(seed, len(self.body)) for seed in self._seeds],
            "seed": self._seeds,
            "key schedule": [form for seed in self._seeds for form in key_schedules(seed)],
            "sealed seed": self._sealed,
            "shared secret": [*map(key.exchange, senders)],
            "private key": [self.key],
        }

    def found(self):
        return traces(memory_of(self._keeper.process.pid), self.secrets)

    @contextlib.contextmanager
    def sending(self, number, body, *, size=None, name=None, token=TOKEN, port=None):
        """Sends a request, and keeps its end of the connection open meanwhile, as a proxy may."""
        path = protocol.READINGS.format(name=name or self.name, number=number)
        head = f"POST {path} HTTP/1.1\r\nHost: keeper\r\nAuthorization: Bearer {token}\r\n"
        head += f"Content-Length: {size or len(body)}\r\n\r\n"
        connection = socket.create_connection(("127.0.0.1", port or self._keeper.port), 30)
        if self._keeper.trust:
            connection = self._keeper.trust.wrap_socket(connection, server_hostname="127.0.0.1")
        with connection:
            connection.sendall(head.encode() + body)
            yield connection

    def left_after(self, expected, number, body=None, **options):
        with self.sending(number, body or self.body, **options) as connection:
            assert expected in reply_on(connection)
            return lasting(self.found)


def reply_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.read().decode()


@EITHER_WAY
def test_nothing_is_left_of_an_interim_reading_or_the_last(start_keeper, tls, tmp_path):
    keeper = start_keeper(NO_TIMED_SWEEP, tls=tls)
    window, same_file = Window(keeper), tmp_path / "another name for the key"
    same_file.hardlink_to(key_file(keeper, window.name))

    assert window.left_after("sums", 1) == {}
    assert list(in_folder(keeper, window)) == ["private key"]
    assert window.left_after("sums", window.last) == {}
    assert in_folder(keeper, window) == {}
    assert same_file.read_bytes() == bytes(len(window.key))


def in_folder(keeper, window):
    files = {path: path.read_bytes() for path in keeper.folder.rglob("*") if path.is_file()}
    return traces(files | {"log": keeper.log.encode()}, window.secrets)


@EITHER_WAY
def test_nothing_is_left_of_a_request_that_is_refused(start_keeper, tls):
    window = Window(start_keeper(NO_TIMED_SWEEP, tls=tls))
    body = window.body
    with window.sending(1, body) as connection:
        assert connection.recv(12).endswith(b"200")

    left = {
        "spoilt": window.left_after("spoilt", 1, body[:-80]),
        "unreadable": window.left_after("unreadable", 2, body[:-1] + bytes([body[-1] ^ 1])),
        "unknown": window.left_after("unknown", 2, name=fresh_name()),
        "another size": window.left_after("a reading is", 2, body + b"!"),
        "another token": window.left_after("token is needed", 2, token="another"),
    }

    assert {case: found for case, found in left.items() if found} == {}


@EITHER_WAY
@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
def test_nothing_is_left_of_a_request_that_is_cut_off(start_keeper, tls, reset):
    window = Window(start_keeper(NO_TIMED_SWEEP, tls=tls))

    with window.sending(1, window.body[:-9], size=len(window.body)) as connection:
        wait_for(lambda: {"masked cells", "sealed seed"} <= window.found().keys(), "the request")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    assert lasting(window.found) == {}


class Recorder(Relay):
    """Keeps what passes, in either direction."""

    def __init__(self, *ports):
        super().__init__(*ports)
        self.passed = []

    def _copy(self, source, target, _seen):
        super()._copy(source, target, self.passed)


AWAITS_THE_SENDER = """
from panstream.keeper import routes
async def reply(_request, response, _connection): response.force_close()
routes._reply_and_close = reply
"""


@pytest.mark.parametrize(
    ("token", "planted"),
    [(TOKEN, ""), ("another", ""), (TOKEN, AWAITS_THE_SENDER)],
    ids=["answered", "unauthorized", "awaiting the sender"],
)
def test_no_enciphered_request_stays_beside_the_keys_of_its_connection(
    start_keeper, token, planted
):
    keeper, port = start_keeper(NO_TIMED_SWEEP + planted, tls=True), free_port()
    window = Window(keeper)

    with (
        Recorder(port, keeper.port) as relay,
        window.sending(1, window.body, token=token, port=port) as connection,
    ):
        assert connection.recv(12).startswith(b"HTTP")
        wait_for(lambda: sum(map(len, relay.passed)) > len(window.body), "the whole request")
        records = {"enciphered": [b"".join(relay.passed)[-len(window.body) // 2 :]]}
        found = lasting(lambda: traces(memory_of(keeper.process.pid), records))

    assert bool(found) == bool(planted)


ANSWERS_AT_LENGTH = """
from panstream.keeper import keeper
keeper.Keeper.read = lambda *_: keeper.Answer(((10**15,) * 1_000_000,))
"""


def test_a_long_answer_reaches_a_slow_reader_whole_although_the_keeper_closes(start_keeper):
    keeper = start_keeper(ANSWERS_AT_LENGTH, tls=True)
    window = Window(keeper)

    with window.sending(1, window.body) as connection:
        time.sleep(1)
        assert len(reply_on(connection)) > 16_000_000


SWEEPS_NOTHING = """
from panstream.state import hygiene
hygiene.scrub = lambda: None
"""
# numpy keeps the copy of the guards' level for its next array of that size.
COPIES_AND_FREES = """
from panstream.core.keeper.readings import Occupied
real = Occupied.sums
Occupied.sums = lambda self, parts: real(self, [parts[0].copy()])
"""


@pytest.mark.parametrize("planted", ["", SWEEPS_NOTHING], ids=["swept", "not swept"])
def test_only_the_sweep_clears_a_small_copy_that_was_freed(start_keeper, planted):
    window = Window(start_keeper(NO_TIMED_SWEEP + COPIES_AND_FREES + planted))

    assert ("exact cells" in window.left_after("sums", window.last)) == bool(planted)


KEEPS = """
from panstream.core.keeper import answering, pads, readings, seals
from panstream.keeper import keeper
kept = []
def keeping(owner, name, what):
    real = getattr(owner, name)
    setattr(owner, name, lambda *given: (kept.append(what(*given)), real(*given))[1])
keeping(keeper.Keeper, "read", lambda *given: given[-1].copy())
keeping(keeper, "erase", bytes)
keeping(answering, "apply_pad", lambda *_: kept[-1].update(bytes(32)))
keeping(answering, "apply_pad", lambda seed, *_: pads.Cipher(
    pads.algorithms.AES(seed), pads.modes.CTR(bytes(16))).encryptor())
keeping(readings.CappedSum, "sums", lambda _, parts: [parts[0].copy(), parts[0].astype("i8")])
keeping(answering, "unseal", lambda sealed, key, _: seals.X25519PrivateKey.from_private_bytes(
    key).exchange(seals.X25519PublicKey.from_public_bytes(bytes(sealed[:32]))))
"""


def test_the_scan_finds_each_thing_that_a_planted_bug_keeps(start_keeper):
    window = Window(start_keeper(KEEPS))

    with window.sending(window.last, window.body) as connection:
        assert connection.recv(12).endswith(b"200")

    assert window.found().keys() == window.secrets.keys()
