"""A daemon's requests, made one at a time of a keeper that the test has started."""

import contextlib
import os

import msgspec

from panstream.core.keeper.registration import Answer
from panstream.daemon.keeper import protocol
from panstream.daemon.keeper.protocol import Contact, Greeting, Registered


def fresh_name():
    return os.urandom(16).hex()


def register(keeper, terms):
    reply = _post(keeper, protocol.REGISTRATIONS, terms, Registered)
    return reply.public_key or reply.refusal


def read(keeper, name, number, body):
    return _post(keeper, protocol.READINGS.format(name=name, number=number), body, Answer)


def body_of(tables, seeds):
    return b"".join([*(cells.tobytes() for cells in tables), *seeds])


def key_file(keeper, name):
    return keeper.folder / "keys" / f"{name}.key"


def _post(keeper, path, body, kind):
    status, reply = keeper.request(path, body)
    assert status == 200, reply
    return msgspec.json.decode(reply, type=kind)


class BlockingClient:
    """Lets a simulated daemon use a real keeper. Its clock stands still during a request."""

    def __init__(self, keeper):
        self._keeper = keeper
        # The answer to each reading that it asked for, by name and number.
        self.answers = {}

    @contextlib.asynccontextmanager
    async def connect(self, _config):
        yield self

    async def register(self, terms):
        return register(self._keeper, terms)

    async def read(self, name, number, tables, seeds):
        self.answers[name, number] = read(self._keeper, name, number, body_of(tables, seeds))
        return self.answers[name, number]

    async def contact(self, names):
        message = msgspec.json.encode(Contact(tuple(names)))
        return _post(self._keeper, protocol.CONTACT, message, Greeting)
