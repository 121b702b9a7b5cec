"""TLS and the bearer token, and a log that gives no secret away."""

import json
import logging
import shlex
import socket
import urllib.error

import pytest

from panstream.daemon.logs import Formatter, logfmt
from panstream.daemon.reloading.reloader import ConfigFile
from panstream.errors import ConfigError
from tests.support.certificates import issue
from tests.support.core import exact
from tests.support.daemon import json_lines, write_config

TLS = {"cert_file": "cert.pem", "key_file": "key.pem"}


def test_a_token_guards_all_but_the_probes_and_is_never_printed(
    nowhere, tmp_path, start, monkeypatch
):
    monkeypatch.setenv("TOKEN", "SECRET")
    http = {"bearer_token": "${TOKEN}", "enable_reload": True}
    config = write_config(tmp_path, nowhere, [exact()], http=http)
    daemon = start(config, "--log-level", "debug", "--log-format", "json")
    daemon.wait_log("cannot reach Kafka")
    guarded = ["/", "/metrics", "/api/v1/releases"]

    for wrong in [None, "Bearer", "Bearer SECRE", "Bearer SECRETS", "Basic SECRET", "Bearer é"]:
        daemon.headers = {"Authorization": wrong} if wrong else {}
        assert {daemon.get(path)[0] for path in guarded} == {daemon.post("/-/reload")[0]} == {401}
        assert daemon.get("/-/healthy")[0] == 200
        assert daemon.get("/-/ready") == (503, "panstream is not ready.\n")
    with socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2]))) as client:
        client.sendall(b"GET / HTTP/1.1\r\nAuthorization : Bearer SECRET\r\n\r\n")
        assert b" 400 " in client.recv(100)

    daemon.headers = {"Authorization": "bearer SECRET"}
    answers = [*map(daemon.get, guarded), daemon.post("/-/reload")]
    assert {status for status, _ in answers} == {200}
    assert nowhere.address in daemon.get("/-/ready")[1]
    assert daemon.get("/-/reload")[0] == 405
    daemon.stop()
    assert "SECRET" not in daemon.log + str(answers)
    assert all({"time", "level", "msg"} <= line.keys() for line in json_lines(daemon.log))


def test_the_watch_takes_up_a_renewed_certificate_and_token(nowhere, tmp_path, start):
    token = tmp_path / "token"
    token.write_text("FIRST\n")
    http = {"tls": TLS, "bearer_token_file": token.name, "watch_config": True}
    old_trust = issue(tmp_path)
    daemon = start(write_config(tmp_path, nowhere, [exact()], http=http))
    daemon.trust, daemon.headers = old_trust, {"Authorization": "Bearer FIRST"}
    assert (daemon.url[:6], daemon.get("/metrics")[0]) == ("https:", 200)

    token.write_text("")
    new_trust = issue(tmp_path)
    daemon.wait_metric("panstream_config_last_reload_successful", 0)
    token.write_text("SECOND")
    daemon.wait_log("the bearer token changed")

    with pytest.raises(urllib.error.URLError, match="CERTIFICATE_VERIFY_FAILED"):
        daemon.get("/-/healthy")
    daemon.trust = new_trust
    assert daemon.get("/metrics")[0] == 401
    daemon.headers = {"Authorization": "Bearer SECOND"}
    assert daemon.get("/metrics")[0] == 200
    daemon.stop()


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ({"bearer_token": "two SECRET words"}, "http.bearer_token: a token is"),
        ({"bearer_token": ""}, "http.bearer_token: a token is"),
        ({"bearer_token": None}, "http.bearer_token: a value is required"),
        ({"bearer_token": ["SECRET"]}, "http.bearer_token: expected a single value"),
        ({"bearer_token": "SECRET", "bearer_token_file": "token"}, "not both"),
        ({"bearer_token_file": "none"}, "http.bearer_token_file: cannot read .*No such file"),
        ({"bearer_token_file": "token"}, "http.bearer_token_file: .*a token is"),
        ({"tls": {"cert_file": "cert.pem"}}, "http.tls.key_file: this key is required"),
        ({"tls": TLS | {"cert_file": "key.pem"}}, "http.tls.cert_file: .* holds no certificate"),
        ({"tls": TLS | {"key_file": "token"}}, "http.tls.key_file: .* holds no private key"),
        ({"tls": TLS | {"key_file": "other/key.pem"}}, "http.tls: .*key values mismatch"),
        ({"tls": TLS | {"key_file": "locked/key.pem"}}, "http.tls.key_file: .* is encrypted"),
    ],
)
def test_a_fault_is_named_without_the_secret(nowhere, tmp_path, http, message):
    for name, passphrase in [(".", None), ("other", None), ("locked", b"SECRET")]:
        (tmp_path / name).mkdir(exist_ok=True)
        issue(tmp_path / name, passphrase)
    (tmp_path / "token").write_bytes(b"SECRET\xff")

    with pytest.raises(ConfigError, match=message) as raised:
        ConfigFile(write_config(tmp_path, nowhere, [exact()], http=http)).load()

    assert "SECRET" not in str(raised.value).replace(str(tmp_path), "")


def test_no_text_can_forge_a_log_line_or_field():
    name = 'q" level=error \\'
    record = logging.makeLogRecord(
        {"msg": "a\nb\u2028c\x1b", "levelname": "INFO", "name": "x", "created": 1.5, "query": name}
    )

    as_logfmt, as_json = (Formatter(encode).format(record) for encode in (logfmt, json.dumps))

    assert as_logfmt.isprintable()
    assert shlex.split(as_logfmt) == [
        *("time=1970-01-01T00:00:01.500Z", "level=info", "logger=x"),
        *(r"msg=a\nb\u2028c\u001b", f"query={name}"),
    ]
    assert as_json.isprintable()
    assert (json.loads(as_json)["msg"], json.loads(as_json)["query"]) == (record.msg, name)
