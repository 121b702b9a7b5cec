"""Keepers for tests: the real command in a process of its own, and its rules in the test's."""

import asyncio
import contextlib
import os
import re
import sqlite3
import urllib.error
import urllib.request
from pathlib import Path

import msgspec
import numpy as np

from panstream.core.cells.masked import Masked
from panstream.core.keeper import seals
from panstream.core.keeper.pads import apply_pad
from panstream.core.keeper.readings import Occupied
from panstream.core.keeper.registration import Registration, terms_hash
from panstream.daemon.keeper.client import KeeperUnavailableError
from panstream.daemon.keeper.protocol import READINGS, Greeting
from panstream.keeper.folder import Folder
from panstream.keeper.keeper import Keeper
from panstream.sharding.state.plan_book import PlanBook, ShardFolders
from panstream.state.store import Store
from tests.support.core import nearly_exact
from tests.support.daemon import FORKED, metric_in
from tests.support.forking import spawn
from tests.support.system import free_port, wait_for
from tests.support.wiping import accepting_if_need_be

TOKEN = "a-token-for-tests"
# For a config whose keeper is never contacted, or is a `LocalKeeper`.
UNUSED = {"url": "http://127.0.0.1:9", "token": TOKEN}
# So large that the noise rounds to nothing.
VAST = {"epsilon": 1e7, "period": "12mo"}
# A query whose tables are so empty that a few hundred users hardly ever share a cell.
masked = nearly_exact


class KeeperProcess:
    """`panstream keeper` on a free port. It can be stopped and started again on the same one."""

    def __init__(self, folder, *arguments, command=FORKED, trust=None):
        self.folder, self.token_file = folder / "keeper", folder / "keeper.token"
        self.token_file.write_text(TOKEN + "\n")
        self.port, self._log, self.trust = free_port(), folder / "keeper.err", trust
        self.url = f"{'https' if trust else 'http'}://127.0.0.1:{self.port}"
        self._command, self.process = command, None
        self._arguments = ["--dir", self.folder, "--token-file", self.token_file, *arguments]
        self._arguments += ["--listen", f"127.0.0.1:{self.port}"]
        self._arguments += ["--accept-unwiped-memory"] * bool(accepting_if_need_be())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def section(self):
        """The `keeper` section of a config that uses it."""
        return {"url": self.url, "token_file": str(self.token_file)}

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with Path(os.devnull).open() as nothing, self._log.open("w") as log:
            self.process = spawn(self._command, ["keeper", *self._arguments], (nothing, log, log))

        def is_listening():
            assert self.process.poll() is None, self.log
            return re.search("keeping .* at ", self.log)

        wait_for(is_listening, lambda: f"the keeper:\n{self.log}")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def request(self, path, body=None, token=TOKEN):
        """The status and the body of a POST, or with no body of a GET."""
        handlers = [
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=self.trust),
        ]
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(self.url + path, body, headers)
        try:
            with urllib.request.build_opener(*handlers).open(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def get(self, path, method="GET"):
        """As `Daemon.get`. A POST has the token and an empty body."""
        status, body = self.request(path, b"" if method == "POST" else None)
        return status, body.decode()

    def metric(self, name, **labels):
        return metric_in(self.request("/metrics", token=None)[1].decode(), name, labels)


class LocalKeeper:
    """The keeper's own rules and folder behind a client's methods. While `away`, those fail."""

    def __init__(self, path, **options):
        self.path, self._options, self.away = path, options, False
        # While it is frozen, a request for a reading hangs. It notes the name of each that comes.
        self.frozen, self.asked = False, []
        self.folder = Folder(path)
        self.keeper = Keeper(self.folder, **options)

    def restart(self):
        self.folder.close()
        self.__init__(self.path, **self._options)

    def serve(self, context):
        """Makes a daemon in this process use it, and seal without a process of its own."""
        context.connect_keeper, context.sealer = self.connect, seals.seal

    @contextlib.asynccontextmanager
    async def connect(self, _config):
        if self.away:
            raise KeeperUnavailableError("cannot reach the keeper")
        yield self

    async def register(self, terms):
        return self.keeper.register(terms)

    async def read(self, name, number, tables, seeds):
        self.asked.append(name)
        while self.frozen:
            await asyncio.sleep(1)
        return self.keeper.read(name, number, request_of(tables, seeds))

    async def contact(self, names):
        return Greeting("test", tuple(self.keeper.contact(names)), "elsewhere")


class SmallWindow:
    """A table with `USERS` cells occupied, and what a daemon would send the keeper for it."""

    USERS = 7

    def __init__(self, cells=1000, interims=0, due_ms=0):
        self.name, self._cells = os.urandom(16).hex(), cells
        readings = (Occupied((0,), 10**15),)
        registration = Registration(
            version=1,
            name=self.name,
            tables=(Masked(16, 0, 0, size=cells, stride=1),),
            interim=readings,
            interims=interims,
            final=readings,
            due_ms=due_ms,
        )
        self.terms = msgspec.json.encode(registration)

    def path(self, number=1):
        return READINGS.format(name=self.name, number=number)

    def request(self, public_key):
        """The cells under a fresh pad, and its sealed seed."""
        cells, seed = np.zeros(self._cells, "<u2"), bytearray(os.urandom(seals.SEED_BYTES))
        cells[: self.USERS] = 1
        apply_pad(memoryview(seed), [cells], np.add)
        recipient = seals.Recipient(public_key, terms_hash(self.terms))
        return request_of([cells], seals.seal([recipient], seed))


def charges(config):
    """How many windows the stored ledger has paid for."""
    if config.kafka.sharded:
        return PlanBook(ShardFolders(config.state).plans).load().ledger.spending.windows
    return Store(config.state).load_receipt().ledger.spending.windows


def registrations(folder):
    """How many the keeper with this folder has ever been given."""
    with contextlib.closing(sqlite3.connect(folder / "registrations.sqlite")) as database:
        return database.execute("SELECT count(*) FROM registrations").fetchone()[0]


def request_of(tables, seeds):
    """The body of a request for a reading."""
    parts = [*(cells.tobytes() for cells in tables), *seeds]
    return np.frombuffer(bytearray(b"".join(parts)), np.uint8)
