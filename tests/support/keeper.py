"""Keepers for tests: the real command in a process of its own, and its rules in the test's."""

import contextlib
import os
import re
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np

from panstream.core.keeper import seals
from panstream.daemon.keeper.client import KeeperUnavailableError
from panstream.daemon.keeper.protocol import Greeting
from panstream.keeper.folder import Folder
from panstream.keeper.keeper import Keeper
from tests.support.daemon import FORKED, metric_in
from tests.support.forking import spawn
from tests.support.system import free_port, wait_for
from tests.support.wiping import accepting_if_need_be

TOKEN = "a-token-for-tests"
# For a config whose keeper is never contacted, or is a `LocalKeeper`.
UNUSED = {"url": "http://127.0.0.1:9", "token": TOKEN}
# So large that the noise rounds to nothing.
VAST = {"epsilon": 1e7, "period": "12mo"}


def masked(size=1000, **settings):
    """A query whose tables are so empty that a few hundred users hardly ever share a cell."""
    return {
        "name": "q",
        "window": "1d",
        "grace": "0s",
        "expected_users": size,
        "statistics": ["distinct_users"],
        "sketches": {"guards": False, "cells_per_user": 100, "resize": False},
    } | settings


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

    def metric(self, name, **labels):
        return metric_in(self.request("/metrics", token=None)[1].decode(), name, labels)


class LocalKeeper:
    """The keeper's own rules and folder behind a client's methods. While `away`, those fail."""

    def __init__(self, path, **options):
        self.path, self._options, self.away = path, options, False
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
        return self.keeper.read(name, number, request_of(tables, seeds))

    async def contact(self, names):
        return Greeting("test", tuple(self.keeper.contact(names)), "elsewhere")


def request_of(tables, seeds):
    """The body of a request for a reading."""
    parts = [*(cells.tobytes() for cells in tables), *seeds]
    return np.frombuffer(bytearray(b"".join(parts)), np.uint8)
