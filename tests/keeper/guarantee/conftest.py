import contextlib

import pytest

from tests.support.certificates import issue
from tests.support.forking import Forked
from tests.support.keeper import KeeperProcess


@pytest.fixture
def start_keeper(tmp_path):
    """Starts the real keeper, after the code that is planted in it."""
    with contextlib.ExitStack() as stack:

        def start_keeper(planted="", *, tls=False):
            files = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
            trust = issue(tmp_path) if tls else None
            keeper = KeeperProcess(tmp_path, *files * tls, command=Forked(planted), trust=trust)
            return stack.enter_context(keeper)

        yield start_keeper
