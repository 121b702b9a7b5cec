"""OAUTHBEARER with tokens that expire, and the documented permissions, on a broker with ACLs."""

import base64
import json
import os
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus, urlsplit

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from panstream.config.kafka import KafkaConfig
from panstream.config.loading.loader import load_daemon_config
from panstream.daemon.kafka.tokens import bearer_token
from panstream.daemon.preflight import findings
from panstream.errors import PanstreamError
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.needs import missing
from tests.support.servers.apache_kafka import ApacheKafka, Listener, UnavailableError
from tests.support.servers.topics import Topic
from tests.support.shards import counting, produce_by_user, users_in
from tests.support.system import free_port, wait_for

SECRET = "s3cret: +é"
# Kafka's own validator of unsigned tokens checks their expiry and their scope.
PROPERTIES = """
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin
listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.oauth.oauthbearer.connections.max.reauth.ms=3600000
listener.name.oauth.oauthbearer.sasl.jaas.config=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";
connection.failed.authentication.delay.ms=0
"""


def token(subject, seconds=600, scope="kafka"):
    parts = [{"alg": "none"}, {"sub": subject, "exp": time.time() + seconds, "scope": scope}]
    texts = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts]
    return "".join(text.rstrip("=") + "." for text in texts)


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        pair = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        name, secret = map(unquote_plus, pair.split(":"))
        known = secret == SECRET and form["grant_type"] == ["client_credentials"]
        seconds = self.server.lifetime_seconds
        self.server.issued.append(token(name, seconds, *form.get("scope", ["none"])))
        body = {"access_token": self.server.issued[-1], "expires_in": seconds}
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body if known else {"error": secret}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.issued, server.lifetime_seconds = [], 600
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    listener = Listener("SASL_PLAINTEXT", free_port())
    try:
        folder = tmp_path_factory.mktemp("managed-kafka")
        server = ApacheKafka(folder, listeners={"OAUTH": listener}, properties=PROPERTIES)
    except UnavailableError as error:
        missing(f"needs Apache Kafka: {error}")
    with server:
        server.oauth = f"127.0.0.1:{listener.port}"
        yield server


def client(endpoint, name="admin", **changes):
    url = f"http://127.0.0.1:{endpoint.server_port}/token"
    return {
        "token_url": url,
        "client_id": name,
        "client_secret": SECRET,
        "scope": "kafka",
    } | changes


def configure(secure, folder, topic, sasl, kafka=None, **sections):
    way_in = {"bootstrap_servers": secure.oauth, "sasl": {"mechanism": "OAUTHBEARER"} | sasl}
    return write_config(folder, topic, [counting()], kafka=way_in | (kafka or {}), **sections)


async def check(config):
    return "\n".join([line async for line in findings(load_daemon_config(config))])


def test_reading_goes_on_unbroken_while_tokens_expire(secure, endpoint, tmp_path, start):
    topic, endpoint.lifetime_seconds = Topic(secure, 2), 4
    state = {"checkpoint_every": "1s"}
    config = configure(secure, tmp_path, topic, client(endpoint), state=state)
    daemon = start(config, "--log-level", "debug")
    daemon.wait_ready()
    before, sent = len(daemon.log), 0
    while len(endpoint.issued) < 5:
        topic.produce(events(range(sent, sent := sent + 2)))
        daemon.wait_records(sent)
    daemon.stop()

    assert "retrying" not in daemon.log[before:]
    assert not any(secret in daemon.log for secret in [*endpoint.issued, "s3cret"])
    assert f"read {sent} records" in daemon.log


async def test_each_failure_names_its_cause_and_no_secret(secure, endpoint, tmp_path):
    topic = Topic(secure, 1)
    (tmp_path / "expired").write_text(token("admin", -10))
    (tmp_path / "prefixed").write_text("Bearer s3cret")
    for sasl, cause in [
        (client(endpoint, client_secret="s3cret"), "it answered 401; check client_id"),
        (client(endpoint, token_url=f"http://127.0.0.1:{free_port()}"), "Connection refused"),
        (client(endpoint, scope="other"), "the broker refuses the token"),
        ({"token_file": "expired"}, "the broker refuses the token"),
        ({"token_file": "prefixed"}, "leave out the word Bearer"),
        ({"token_file": "absent"}, r"cannot read .* \(kafka.sasl.token_file\)"),
    ]:
        with pytest.raises(PanstreamError, match=cause) as error:
            await check(configure(secure, tmp_path, topic, sasl))
        assert "s3cret" not in str(error.value)

    (tmp_path / "absent").write_text(token("admin") + "\n")
    sasl |= {"extensions": {"logicalCluster": "lkc-1"}}
    assert "Kafka answers" in await check(configure(secure, tmp_path, topic, sasl))


def allow(topic, name, permissions):
    admin = AdminClient(topic.settings)
    literal, allowed = ResourcePatternType.LITERAL, AclPermissionType.ALLOW
    bindings = [
        AclBinding(
            ResourceType[kind], on, literal, f"User:{name}", "*", AclOperation[action], allowed
        )
        for kind, on, action in permissions
    ]
    for future in admin.create_acls(bindings).values():
        future.result(60)


@pytest.mark.parametrize("scale", ["single", "sharded"])
def test_the_documented_permissions_suffice_and_each_missing_one_is_told(
    secure, endpoint, tmp_path, start, finalize, scale
):
    topic, sink, name = Topic(secure, 2), Topic(secure, 1), uuid.uuid4().hex
    group = f"group-{topic.name}"
    produce_by_user(topic, events(range(42)))
    sinks = [{"type": "kafka", "topic": sink.name}]
    kafka, state = {"scale": scale, "trim_source": True}, {"checkpoint_every": "1s"}
    sasl = client(endpoint, name)
    config = configure(secure, tmp_path, topic, sasl, kafka, sinks=sinks, state=state)
    daemon = start(config)
    shard_topic = [("TOPIC", f"{group}.shards", action) for action in ("CREATE", "READ", "WRITE")]
    steps = [
        ("may not be read (kafka.topics)", [("TOPIC", topic.name, "READ")]),
        ("GROUP_AUTHORIZATION_FAILED", [("GROUP", group, "READ")]),
        *[("(kafka.shard_topic)", shard_topic)] * (scale == "sharded"),
        ("(kafka.trim_source)", [("TOPIC", topic.name, "DELETE"), ("TOPIC", sink.name, "WRITE")]),
    ]
    for complaint, permissions in steps:
        daemon.wait_log(complaint)
        allow(topic, name, permissions)
    wait_for(lambda: topic.offsets()[0], "the source to be trimmed")
    daemon.stop()

    finalize(config)

    assert users_in(json.loads(sink.read(1)[0].value())) == pytest.approx(42, abs=2.5)


async def test_the_retention_takes_one_more_permission(secure, endpoint, tmp_path):
    topic, name = Topic(secure, 1), uuid.uuid4().hex
    config = configure(secure, tmp_path, topic, client(endpoint, name))
    allow(topic, name, [("TOPIC", topic.name, "READ")])
    assert "takes the DescribeConfigs permission" in await check(config)

    allow(topic, name, [("TOPIC", topic.name, "DESCRIBE_CONFIGS")])

    assert "keeps raw events" in await check(config)


def test_a_token_for_msk_is_signed_with_the_credentials_at_hand(monkeypatch, tmp_path):
    """Signing is done offline, and nothing may look for credentials elsewhere."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FAKE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret")
    sasl = {"mechanism": "OAUTHBEARER", "aws_region": "eu-west-1"}
    kafka = KafkaConfig(bootstrap_servers="127.0.0.1:1", topics="t", group_id="g", sasl=sasl)

    query = parse_qs(urlsplit(base64.urlsafe_b64decode(bearer_token(kafka) + "==").decode()).query)

    assert query["Action"] == ["kafka-cluster:Connect"]
    assert query["X-Amz-Credential"][0].startswith("FAKE/")
    assert query["X-Amz-Credential"][0].endswith("/eu-west-1/kafka-cluster/aws4_request")
