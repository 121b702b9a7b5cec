"""TLS and SASL against Apache Kafka: what works, what a failure says, and what is kept."""

import json
import re
import shutil

import numpy as np
import pytest

from panstream.config.loading.loader import load_daemon_config
from panstream.daemon.preflight import findings
from panstream.errors import PanstreamError
from tests.support.core import exact
from tests.support.daemon import FORKED, panstream, write_config
from tests.support.exactly import events, users
from tests.support.forking import Forked
from tests.support.memory.crowd import PEOPLE, the_crowd
from tests.support.memory.intruder import await_checkpoints, copy_of
from tests.support.needs import missing
from tests.support.servers.apache_kafka import UnavailableError
from tests.support.servers.relay import Relay
from tests.support.servers.secure_kafka import KEY_PASSWORD, PASSWORD, USER, SecureKafka
from tests.support.servers.topics import Topic

WRONG = "s3cret-but-wrong"
TRUSTING = {"ca_file": "ca.crt"}
UNWIPED = Forked(
    "from panstream.daemon.kafka.patches import dialer;"
    "dialer.wipe_after_reading = lambda transport: True"
)


def tls(name=None, **settings):
    identity = {"cert_file": f"{name}.crt", "key_file": f"{name}.key"} if name else {}
    return {"tls": TRUSTING | identity | settings}


def sasl(mechanism, **settings):
    password = {} if "password_file" in settings else {"password": PASSWORD}
    return {"sasl": {"mechanism": mechanism, "username": USER} | password | settings}


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    try:
        server = SecureKafka(tmp_path_factory.mktemp("secure-kafka"))
    except UnavailableError as error:
        missing(f"needs Apache Kafka: {error}")
    with server:
        yield server


@pytest.fixture(scope="module")
def empty(secure):
    return Topic(secure, partitions=1)


@pytest.fixture
def configure(secure, tmp_path):
    """The config's folder gets the certificates, so that it can name them by relative paths."""
    for suffix in ("crt", "key", "pem"):
        for path in secure.folder.glob(f"*.{suffix}"):
            shutil.copy(path, tmp_path)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    (tmp_path / "key-password").write_text(KEY_PASSWORD + "\r\n")
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "binary").write_bytes(b"s3cret\xff")

    def configure(topic, listener, kafka, **sections):
        kafka = {"bootstrap_servers": secure.at(listener)} | kafka
        return write_config(tmp_path, topic, [exact()], kafka=kafka, **sections)

    return configure


@pytest.fixture
def relay(secure):
    listener = secure.listeners["RELAYED"]
    with Relay(listener.advertised_port, listener.port) as relay:
        yield relay


async def check(config):
    return "\n".join([line async for line in findings(load_daemon_config(config))])


@pytest.mark.parametrize(
    ("listener", "kafka"),
    [
        ("TLS", tls() | {"client": {"compression_type": "zstd", "fetch_max_bytes": 1}}),
        ("MUTUAL", tls("locked", key_password_file="key-password")),
        ("SASL", tls() | sasl("PLAIN", password="${KAFKA_PASSWORD}")),
        ("SASL", tls() | sasl("SCRAM-SHA-512", password_file="password")),
    ],
    ids=["TLS", "mutual TLS", "PLAIN", "SCRAM"],
)
def test_it_reads_publishes_and_trims(secure, configure, start, monkeypatch, listener, kafka):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    topic, sink = Topic(secure, partitions=1), Topic(secure, partitions=1)
    topic.produce(events(range(42)))
    sinks = [{"type": "kafka", "topic": sink.name}]
    config = configure(topic, listener, kafka | {"trim_source": True}, sinks=sinks)

    daemon = start(config, "--finalize", "--log-level", "debug")

    assert daemon.exit_status() == 0, daemon.log
    assert users(json.loads(message.value()) for message in sink.read(1)) == [42]
    assert topic.offsets() == (42, 42)
    assert "s3cret" not in daemon.log


@pytest.mark.parametrize(
    ("listener", "kafka"),
    [
        ("MUTUAL", tls(cert_file="client.pem")),
        ("MUTUAL", tls("locked", key_password=KEY_PASSWORD)),
        ("OLDER", tls("client")),
        ("MISNAMED", tls(verify_hostname=False)),
        ("SASL", tls() | sasl("SCRAM-SHA-256")),
        ("CLEAR", sasl("SCRAM-SHA-512")),
    ],
)
async def test_other_ways_in(configure, empty, listener, kafka):
    assert "exists, and keeps raw events" in await check(configure(empty, listener, kafka))


async def test_the_systems_authorities_are_the_default(secure, configure, empty, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.folder / "ca.crt"))

    assert "exists, and keeps" in await check(configure(empty, "TLS", {"tls": True}))


def test_a_password_in_the_clear_is_warned_of_once(configure, empty):
    result = panstream("check", "--connect", configure(empty, "CLEAR", sasl("PLAIN")))

    assert result.returncode == 0
    assert result.stderr.count("sends the password in the clear") == 1


COMMON_MISTAKES = [
    ("SASL", tls() | sasl("SCRAM-SHA-512", password=WRONG), "wrong username or password"),
    ("TLS", tls(ca_file="other-ca.crt"), "the broker's certificate is not trusted"),
    ("MISNAMED", tls(), "the broker's certificate is for another host name"),
    ("MUTUAL", tls(), "the broker requires a client certificate"),
    ("TLS", {}, "TLS"),
]


@pytest.mark.parametrize(("listener", "kafka", "cause"), COMMON_MISTAKES)
def test_run_and_check_name_the_mistake(configure, empty, start, listener, kafka, cause):
    config = configure(empty, listener, kafka)

    daemon = start(config, "--log-level", "debug")
    result = panstream("check", "--connect", config)

    assert result.returncode == 1
    assert re.search(f"^error: cannot reach Kafka at .*{cause}", result.stderr, re.MULTILINE)
    daemon.wait(lambda: cause in daemon.get("/-/ready")[1], "the cause in the probe's answer")
    daemon.stop()
    assert any(cause in line and "retrying" in line for line in daemon.log.splitlines())
    assert "s3cret" not in daemon.log + result.stdout + result.stderr


@pytest.mark.parametrize(
    ("listener", "kafka", "cause"),
    [
        ("TLS", {}, "the port speaks TLS, and kafka.tls is not set"),
        ("PLAINTEXT", tls(), "the port may not speak TLS"),
        ("TLS", {"tls": True}, "not trusted .* kafka.tls.ca_file"),
        ("TLS", tls(ca_file="other-ca.crt", verify_hostname=False), "not trusted"),
        ("EXPIRED", tls(), "out of date .certificate has expired"),
        ("ASTRAY", tls(), "advertises a broker at .* for another host name"),
        ("RELAYED", tls(), "advertises a broker at .* accepted no connection"),
        ("MUTUAL", tls("stranger"), "refuses the client certificate"),
        ("OLDER", tls("stranger"), "refuses the client certificate"),
        ("OLDER", tls(), "requires a client certificate"),
        ("SASL", tls(), "may need SASL"),
        ("SASL", tls() | sasl("PLAIN", password=WRONG), "PLAIN .* wrong username or password"),
        ("SASL", tls() | sasl("SCRAM-SHA-256", username="nobody"), "wrong username or password"),
        ("CLEAR", sasl("SCRAM-SHA-256"), "does not offer SCRAM-SHA-256"),
        ("TLS", tls() | sasl("PLAIN"), "does not use SASL"),
        ("TLS", tls(ca_file="absent"), "cannot read .*absent .kafka.tls.ca_file.: No such file"),
        ("TLS", tls(ca_file="password"), "holds no certificate in PEM .kafka.tls.ca_file"),
        ("MUTUAL", tls(cert_file="client.key"), "holds no certificate in PEM .kafka.tls.cert_file"),
        ("MUTUAL", tls(cert_file="client.crt"), "holds no usable private key"),
        ("MUTUAL", tls("client", key_file="stranger.key"), "is not the key of .*client.crt"),
        ("MUTUAL", tls("locked"), "key_password is missing or wrong"),
        ("MUTUAL", tls("locked", key_password=WRONG), "key_password is missing or wrong"),
        ("CLEAR", sasl("PLAIN", password_file="blank"), "is empty .kafka.sasl.password_file"),
        ("CLEAR", sasl("PLAIN", password_file="binary"), "is not text in UTF-8"),
    ],
)
async def test_each_mistake_has_its_message(configure, empty, listener, kafka, cause):
    with pytest.raises(PanstreamError, match=cause) as raised:
        await check(configure(empty, listener, kafka))

    assert "s3cret" not in str(raised.value)


def test_a_corrected_password_file_needs_no_restart(configure, empty, start, tmp_path):
    (tmp_path / "rotated").write_text(WRONG)
    daemon = start(configure(empty, "CLEAR", sasl("SCRAM-SHA-512", password_file="rotated")))
    daemon.wait_log("wrong username or password")

    (tmp_path / "rotated").write_text(PASSWORD)

    daemon.wait_ready()
    daemon.stop()


def test_each_new_connection_reads_the_files_again(secure, configure, relay, start, tmp_path):
    topic = Topic(secure, partitions=1)
    topic.produce(events(range(10)))
    config = configure(topic, "RELAYED", tls())
    daemon = start(config)
    daemon.wait_records(10)

    shutil.copy(secure.folder / "other-ca.crt", tmp_path / "ca.crt")
    relay.cut()
    daemon.wait_log("cannot reconnect to the broker")
    shutil.copy(secure.folder / "ca.crt", tmp_path / "ca.crt")
    topic.produce(events(range(10, 25)))
    daemon.wait_records(25)
    daemon.stop()

    assert "certificate is not trusted" in daemon.log


@pytest.mark.parametrize("command", [FORKED, UNWIPED], ids=["as shipped", "unwiped"])
def test_no_record_stays_in_the_tls_buffers(secure, configure, relay, start, tmp_path, command):
    """Ciphertext counts as a find, because the keys to it are in the same memory."""
    topic, count = Topic(secure), 3 * PEOPLE
    topic.produce(the_crowd().events() * 3)
    config = configure(topic, "RELAYED", tls(), state={"checkpoint_every": "1s"})
    daemon = start(config, command=command)
    daemon.wait_records(count)
    fetched = b"".join(chunk for chunk in relay.answers if len(chunk) > 8192)
    await_checkpoints(daemon)
    regions = copy_of(daemon)
    daemon.stop()

    # Every aligned word of memory, against the words at every offset of the ciphertext.
    sent = np.concatenate(
        [np.frombuffer(fetched, np.uint64, len(fetched) // 8 - 1, shift) for shift in range(8)]
    )
    words = np.concatenate([np.frombuffer(r, np.uint64, len(r) // 8) for r in regions.values()])
    sieve = np.zeros(1 << 28, bool)
    sieve[sent >> 36] = True
    words = np.unique(words[(words != np.roll(words, 1)) & sieve[words >> 36]])
    sent.sort()
    kept = int(np.sum(sent[np.searchsorted(sent[:-1], words)] == words))
    assert len(fetched) > count * 30
    assert the_crowd().index.leaks(regions) == {}
    assert kept > 1000 if command is UNWIPED else kept == 0
