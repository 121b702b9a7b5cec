import base64
import ssl

import pytest

from panstream.config.events import RegistryConfig
from panstream.input.registry import client
from panstream.input.registry.client import Registry, RegistryUnavailableError
from tests.support.servers.registry import MockRegistry
from tests.support.servers.secure_kafka import LOOPBACK, issue
from tests.support.system import free_port, wait_for

BASIC = f"Basic {base64.b64encode('key:SECRET é'.encode()).decode()}"


def connect(server, **settings):
    server.register("events", '"string"')
    return Registry(RegistryConfig(url=server.url + "/", **settings))


def failure(registry):
    with pytest.raises(RegistryUnavailableError) as error:
        registry.look_up(1)
    assert not registry.is_absent(1)
    assert "SECRET" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("settings", "header"),
    [({"username": "key", "password": "SECRET é"}, BASIC), ({"token": "SECRET"}, "Bearer SECRET")],
)
def test_credentials_are_sent_and_never_shown(registry, settings, header):
    schemas = connect(registry, **settings)
    registry.authorization = "another"
    assert "it answered 401; check its credentials" in failure(schemas)
    assert "SECRET" not in repr(RegistryConfig(url=registry.url, **settings))

    registry.authorization = header

    assert schemas.look_up(1).text == '"string"'


def test_a_secrets_file_is_read_anew_for_each_request(registry, tmp_path):
    schemas = connect(registry, token_file=tmp_path / "token")
    registry.authorization = "Bearer SECRET"
    assert "cannot read its token_file: No such file" in failure(schemas)
    (tmp_path / "token").write_text("Bearer SECRET\n")
    assert "leave out the word Bearer" in failure(schemas)

    (tmp_path / "token").write_text("SECRET\n")

    assert schemas.look_up(1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((503, b"SECRET"), "it answered 503"),
        ((429, {"error_code": 40403}), "it answered 429"),
        ((404, b"<html>SECRET"), "it answered 404, but not as a registry; check its url"),
        ((404, {"error_code": 404}), "it answered 404, but not as a registry"),
        ((200, b"<html>SECRET"), "it answered 200, but not as a registry"),
        ("hang up", "the connection broke"),
    ],
)
def test_no_failure_is_taken_for_an_absent_schema(registry, answer, cause):
    registry.failures["/schemas/ids/1"] = answer

    assert cause in failure(connect(registry))


def test_nothing_listens():
    url = f"http://127.0.0.1:{free_port()}"

    assert failure(Registry(RegistryConfig(url=url))) == (
        f"cannot get a schema from {url} (events.registry): Connection refused"
    )


def test_an_absence_is_believed_only_for_a_while(registry, monkeypatch):
    schemas = connect(registry)
    schemas.look_up(2)
    monkeypatch.setattr(client, "_ABSENT_SECONDS", 0)
    schemas.look_up(3)

    assert (schemas.is_absent(2), schemas.is_absent(3)) == (True, False)


def test_recovery_is_noticed_without_waiting_for_it(registry):
    schemas = connect(registry)
    registry.failures["/schemas/ids/1"] = (500, b"")
    taken = []
    with pytest.raises(RegistryUnavailableError):
        schemas.look_up(1, taken.append)

    def recovered():
        try:
            schemas.require_recovery()
        except RegistryUnavailableError:
            return False
        return True

    assert not recovered()
    registry.failures.clear()
    wait_for(recovered, "the retry")
    assert [schema.text for schema in taken] == ['"string"']


def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path):
    authority = issue(tmp_path, "ca")
    issue(tmp_path, "server", authority, LOOPBACK)
    issue(tmp_path, "client", authority)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(tmp_path / "ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(tmp_path / "server.pem")
    trust = {"ca_file": tmp_path / "ca.crt"}
    identity = {"cert_file": tmp_path / "client.crt", "key_file": tmp_path / "client.key"}

    with MockRegistry(context) as server:
        assert "its certificate is not trusted" in failure(connect(server, **identity))
        failure(connect(server, **trust))
        assert "its ca_file: not PEM" in failure(connect(server, ca_file=tmp_path / "ca.key"))
        schemas = connect(server, **trust, **identity)

        assert schemas.look_up(1)
