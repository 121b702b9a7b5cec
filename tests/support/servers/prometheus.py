"""A real Prometheus on loopback."""

import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

from tests.support.deploy import program
from tests.support.system import free_port


@contextmanager
def prometheus(folder):
    """Runs the folder's prometheus.yml. Yields a function that asks for an expression's series."""
    address = f"127.0.0.1:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(expression):
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        try:
            with opener.open(url) as response:
                return json.load(response)["data"]["result"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, error.read()  # noqa: PT017 (503 is for starting up)
        except (urllib.error.URLError, ConnectionError):
            pass
        return []

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=error"]
    command = [program("prometheus"), f"--web.listen-address={address}", *flags]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield ask
        finally:
            process.terminate()
