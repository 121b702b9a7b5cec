"""Whoever is at the other end of a socket or a pipe stops half way."""

import contextlib
import fcntl
import os
import select
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

from panstream.daemon.publish.history import ReleaseHistory
from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import PANSTREAM, write_config
from tests.support.exactly import events
from tests.support.servers.secure_kafka import LOOPBACK, issue
from tests.support.servers.topics import Topic
from tests.support.system import wait_for

FEW_FILES = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *PANSTREAM]


@pytest.mark.parametrize("tls", [False, True])
def test_half_sent_requests_shut_nobody_out_and_are_dropped(nowhere, tmp_path, start, tls):
    issue(tmp_path, "server", issue(tmp_path, "ca"), LOOPBACK)
    http = {"tls": {"cert_file": "server.crt", "key_file": "server.key"}} if tls else {}
    daemon = start(write_config(tmp_path, nowhere, [exact()], http=http), command=FEW_FILES)
    daemon.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    daemon.trust.load_verify_locations(tmp_path / "ca.crt")
    address = "127.0.0.1", urlsplit(daemon.url).port
    with contextlib.ExitStack() as stack:
        for _ in range(600):
            last = stack.enter_context(socket.create_connection(address, timeout=30))
            last.sendall(b"\x16\x03\x01" if tls else b"GET /metrics HTTP/1.1\r\nHost:")

        assert daemon.get("/-/healthy")[0] == 200
        if not tls:
            assert last.recv(1) == b""
    daemon.stop()
    assert "open files" not in daemon.log


def test_sigterm_ends_it_while_nothing_reads_its_output(broker, tmp_path):
    topic = Topic(broker, 1)
    topic.produce([event for day in range(30) for event in events([1], MARCH + day * DAY)])
    config = write_config(tmp_path, topic, [exact()])
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    daemon = subprocess.Popen([*PANSTREAM, "run", config], stdout=writing, stderr=writing)
    try:
        wait_for(lambda: ReleaseHistory(tmp_path / "state").released_ms(), "releases")
        wait_for(lambda: not select.select([], [writing], [], 0)[1], "the pipe to fill")

        daemon.terminate()

        assert daemon.wait(20) == 0
    finally:
        daemon.kill()
        os.close(reading)
        os.close(writing)
