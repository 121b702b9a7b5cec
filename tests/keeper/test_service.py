"""`panstream keeper` as a process: its address, credentials, limits, folder and signals."""

import contextlib
import http.client
import json
import resource
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import yaml

from panstream.core.keeper import registration as limits
from panstream.core.keeper.seals import SEALED_BYTES
from panstream.daemon.keeper.protocol import CONTACT, MOST_NAMES, REGISTRATIONS, Registered
from tests.support.certificates import issue
from tests.support.daemon import panstream
from tests.support.forking import Forked
from tests.support.keeper import TOKEN, VAST, KeeperProcess, SmallWindow, masked
from tests.support.system import wait_for

pytestmark = pytest.mark.slow
RIGHT = 200, b'{"sums":[[7,0]]}'
NOBODY = b'{"names":[]}'


@pytest.fixture
def keeper(tmp_path):
    with KeeperProcess(tmp_path) as keeper:
        yield keeper


@pytest.fixture(scope="module")
def shared_keeper(tmp_path_factory):
    """For requests that change nothing that another test looks at."""
    with KeeperProcess(tmp_path_factory.mktemp("keeper")) as keeper:
        yield keeper
        keeper.stop()


def register(keeper, window=None):
    """The path and the body of a window's reading."""
    window = window or SmallWindow()
    status, reply = keeper.request(REGISTRATIONS, window.terms)
    assert status == 200, reply
    key = msgspec.json.decode(reply, type=Registered).public_key
    return window.path(), window.request(key).tobytes()


def check(folder, **section):
    """What `check --connect` says of this `keeper` section."""
    config = {"events": {"user": "user"}, "budget": VAST, "queries": [masked()], "keeper": section}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    done = panstream("check", folder / "config.yaml", "--connect")
    assert "Traceback" not in done.stderr
    assert (done.returncode == 0) == ("accepts the token" in done.stdout), done.stderr
    return done.stderr or done.stdout


def refusal_to_start(keeper, *arguments):
    own = ["--dir", keeper.folder, "--token-file", keeper.token_file, "--accept-unwiped-memory"]
    done = panstream("keeper", *own, "--listen", "127.0.0.1:0", *arguments)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def hang_up(keeper, condition):
    """Has it read its token and certificate again, and look at its folder."""
    keeper.process.send_signal(signal.SIGHUP)
    wait_for(condition, lambda: f"the effect of SIGHUP:\n{keeper.log}", 10)


def test_tls_and_a_new_certificate(tmp_path):
    files = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    with KeeperProcess(tmp_path, *files, trust=issue(tmp_path)) as keeper:
        trusting = keeper.section | {"tls": {"ca_file": "cert.pem"}}
        assert keeper.request(*register(keeper)) == RIGHT
        assert "accepts the token" in check(tmp_path, **trusting)
        assert "its certificate is not trusted" in check(tmp_path, **keeper.section)
        plain = keeper.section | {"url": keeper.url.replace("https", "http")}
        assert "as it is if the keeper expects https" in check(tmp_path, **plain)
        ends = keeper.metric("panstream_keeper_certificate_expiry_timestamp_seconds")
        assert ends == pytest.approx(time.time() + 86_400, abs=600)

        (tmp_path / "key.pem").write_text("half a renewal")
        hang_up(keeper, lambda: keeper.metric("panstream_keeper_last_reload_successful") == 0)
        assert keeper.request(CONTACT, NOBODY)[0] == 200

        def is_renewed():
            with contextlib.suppress(OSError):
                return keeper.metric("panstream_keeper_last_reload_successful")

        keeper.trust = issue(tmp_path)
        hang_up(keeper, is_renewed)
        assert "accepts the token" in check(tmp_path, **trusting)
        keeper.stop()


def test_a_new_token_takes_the_place_of_the_old_one(keeper, tmp_path):
    reading = register(keeper)
    keeper.token_file.write_text("")
    hang_up(keeper, lambda: "stay as they were" in keeper.log)
    assert keeper.request(CONTACT, NOBODY)[0] == 200

    keeper.token_file.write_text("another")
    hang_up(keeper, lambda: keeper.request(CONTACT, NOBODY)[0] == 401)
    assert "does not accept the token" in check(tmp_path, url=keeper.url, token=TOKEN)
    assert keeper.request(*reading, token=None)[0] == keeper.request(*reading)[0] == 401
    assert keeper.request(*reading, token="another") == RIGHT
    keeper.stop()
    assert TOKEN not in keeper.log


def test_check_says_why_a_keeper_cannot_be_reached(shared_keeper, tmp_path, nowhere):
    section = shared_keeper.section
    for changes, cause in [
        ({"url": f"http://{nowhere.address}"}, "Connection refused"),
        ({"url": shared_keeper.url.replace("http", "https")}, "the keeper has no --tls-cert"),
        ({"url": shared_keeper.url + "/elsewhere"}, "answered with status 404"),
        ({"token_file": "absent"}, "keeper.token_file"),
    ]:
        assert cause in check(tmp_path, **section | changes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "another keeper is using"),
        (["--listen", "0.0.0.0:0"], "is not on loopback, so it needs --tls-cert and --tls-key"),
        (["--listen", ":0"], "is not on loopback"),
        (["--tls-cert", "cert.pem"], "give both --tls-cert and --tls-key, or neither"),
        (["--token-file", "/dev/null"], "a token is 1 to 4,096 visible ASCII characters"),
        (["--dir", "/dev/null/keeper"], "cannot use /dev/null/keeper (--dir): Not a directory"),
    ],
)
def test_a_refusal_to_start_gives_its_cause(shared_keeper, arguments, cause):
    assert cause in refusal_to_start(shared_keeper, *arguments)
    assert shared_keeper.request("/-/ready")[0] == 200


def terms(**changes):
    return json.dumps(json.loads(SmallWindow().terms) | changes).encode()


_SOUND = json.loads(SmallWindow().terms)
(_TABLE,), (_READING,) = _SOUND["tables"], _SOUND["final"]
BAD_REQUESTS = {
    "the terms are malformed": (REGISTRATIONS, b"\xff not JSON"),
    "malformed": (REGISTRATIONS, b"[" * 100_000),
    "unknown field": (REGISTRATIONS, terms(more=1)),
    "$.version": (REGISTRATIONS, terms(version=2)),
    "$.name": (REGISTRATIONS, terms(name="../" * 10 + "ab")),
    "$.interims": (REGISTRATIONS, terms(interims=limits.MOST_INTERIMS + 1)),
    "1 to 4096 tables": (REGISTRATIONS, terms(tables=[_TABLE] * (limits.MOST_TABLES + 1))),
    "over 512 MiB": (REGISTRATIONS, terms(tables=[_TABLE | {"size": 2**28 + 1}])),
    "they read too much": (REGISTRATIONS, terms(final=[_READING] * 5)),
    "a table that they lack": (REGISTRATIONS, terms(final=[_READING | {"tables": [1]}])),
    "the contact is malformed": (CONTACT, b""),
    "length <= 100000": (CONTACT, json.dumps({"names": [""] * (MOST_NAMES + 1)}).encode()),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_a_bad_request_is_told_what_is_wrong(shared_keeper, cause):
    status, text = shared_keeper.request(*BAD_REQUESTS[cause])

    assert (status, cause in text.decode()) == (400, True), text


@contextlib.contextmanager
def headers_only(keeper, path, length):
    """A request that announces a body, and has sent none."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", keeper.port, timeout=5)) as own:
        own.putrequest("POST", path)
        own.putheader("Authorization", f"Bearer {TOKEN}")
        own.putheader(*("Content-Length", length) if length else ("Transfer-Encoding", "chunked"))
        own.endheaders()
        yield own


def test_a_wrong_size_is_refused_before_the_body_comes_and_spoils_nothing(shared_keeper):
    path, body = register(shared_keeper)
    for where, length, cause in [
        (REGISTRATIONS, limits.MOST_TERMS_BYTES + 1, "Content-Length of at most 16,777,216 bytes"),
        (CONTACT, None, "needs a Content-Length"),
        (path, 1 << 40, "Content-Length of at most"),
        (path, len(body) + 1, "its terms' 2,000 bytes of cells"),
        (path, len(body) - SEALED_BYTES, "1 to 131,072 sealed seeds"),
        (path, len(body) + limits.MOST_SEEDS * SEALED_BYTES, "1 to 131,072 sealed seeds"),
        (path[:-1] + "2", len(body), "they have no reading 2"),
    ]:
        with headers_only(shared_keeper, where, length) as connection:
            response = connection.getresponse()
            assert (response.status, cause in response.read().decode()) == (400, True), cause

    with headers_only(shared_keeper, path, len(body)) as connection:
        connection.send(body[:100])
    with socket.create_connection(("127.0.0.1", shared_keeper.port)) as raw:
        raw.sendall(b"\x00 no HTTP\r\n\r\n")
    assert shared_keeper.request(path, body) == RIGHT


def test_a_full_disk_makes_it_unready_and_costs_no_reading(keeper):
    def limit_files(size):
        resource.prlimit(keeper.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    reading, later = register(keeper), SmallWindow()
    limit_files(0)
    hang_up(keeper, lambda: keeper.request("/-/ready")[0] == 503)
    for request in (reading, (REGISTRATIONS, later.terms)):
        status, text = keeper.request(*request)
        assert (status, b"cannot use its folder" in text) == (503, True)
    assert (keeper.request("/-/healthy")[0], keeper.metric("panstream_keeper_ready")) == (200, 0)

    limit_files(resource.RLIM_INFINITY)
    hang_up(keeper, lambda: keeper.request("/-/ready")[0] == 200)
    assert keeper.request(*reading) == keeper.request(*register(keeper, later)) == RIGHT
    keeper.stop()


def test_it_exits_when_its_folder_is_removed_and_then_knows_no_window(keeper):
    reading = register(keeper)
    shutil.rmtree(keeper.folder)
    assert keeper.request(*reading)[0] == 503
    keeper.process.send_signal(signal.SIGHUP)
    assert keeper.process.wait(10) == 1
    assert "was removed or taken over" in keeper.log
    assert "Traceback" not in keeper.log

    keeper.start()
    assert keeper.request(*reading) == (200, b'{"refusal":"unknown"}')


def test_a_damaged_database_stops_it_from_starting_and_no_key_is_erased(keeper):
    register(keeper)
    keeper.stop()
    (keeper.folder / "registrations.sqlite").write_bytes(b"damaged" * 1000)

    assert "(--dir): file is not a database" in refusal_to_start(keeper)
    assert len(list((keeper.folder / "keys").iterdir())) == 1


def test_an_unexpected_failure_is_logged_without_its_text(tmp_path):
    planted = "from panstream.keeper.keeper import Keeper\nKeeper.contact = lambda *_: {}['secret']"
    with KeeperProcess(tmp_path, command=Forked(planted)) as keeper:
        status, text = keeper.request(CONTACT, NOBODY)
        assert keeper.metric("panstream_keeper_requests_total", kind="contact", outcome="failed")
        keeper.stop()

    assert (status, text) == (500, b"a request failed with an unexpected KeyError\n")
    assert "unexpected KeyError" in keeper.log
    assert "secret" not in keeper.log


def test_a_long_reading_holds_up_no_other_request_and_survives_a_stop(tmp_path):
    """The reading works for as long as the test's file exists."""
    busy = tmp_path / "busy"
    planted = f"""
import os
from panstream.core.keeper import answering
real = answering.answer_exact
def slow(registration, number, tables, entropy):
    open({str(busy)!r}, "w").close()
    while os.path.exists({str(busy)!r}):
        answering.apply_pad(bytes(32), [tables[0].copy()], answering.np.add)
    return real(registration, number, tables, entropy)
answering.answer_exact = slow
"""
    with KeeperProcess(tmp_path, command=Forked(planted)) as keeper, ThreadPoolExecutor() as pool:
        reading = register(keeper, SmallWindow(cells=1 << 20))
        pool.submit(keeper.request, *reading)
        try:
            wait_for(busy.exists, "the reading")
            assert keeper.request("/-/healthy")[0] == keeper.request("/-/ready")[0] == 200
            assert keeper.metric("panstream_keeper_readings_in_progress") == 1
            assert keeper.request(REGISTRATIONS, SmallWindow().terms)[0] == 200
            assert keeper.request(CONTACT, NOBODY)[0] == 200
            keeper.process.terminate()
        finally:
            busy.unlink(missing_ok=True)
        assert keeper.process.wait(30) == 0, keeper.log
        assert "Traceback" not in keeper.log

        keeper.start()
        assert keeper.metric("panstream_keeper_keys") == 1
        assert keeper.request(*reading) == RIGHT
