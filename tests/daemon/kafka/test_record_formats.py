"""Avro, Protobuf and wrapped events, from Apache Kafka to a release."""

import json

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import panstream, write_config
from tests.support.exactly import events, incidence
from tests.support.inputs.serializers import (
    avro_record,
    avro_writer,
    message_class,
    protobuf_writer,
)
from tests.support.servers.registry import MockRegistry
from tests.support.servers.topics import Topic

QUERY = exact(statistics=["incidence"])
CODECS = ["gzip", "snappy", "lz4", "zstd"]


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server


def writers(registry, name):
    """Two versions of a schema."""
    if name == "avro":
        schemas = [avro_record(user="int", time="long"), avro_record(time="long", user="long")]
        return [avro_writer(registry, schema) for schema in schemas]
    fields = ["int32 user = 1; int64 time = 2;", "int64 time = 2; int64 user = 3;"]
    texts = [f'syntax = "proto3"; message Event {{ {text} }}' for text in fields]
    return [protobuf_writer(registry, message_class({"e.proto": text}, "Event")) for text in texts]


@pytest.mark.parametrize("name", ["avro", "protobuf"])
def test_two_versions_in_all_four_codecs_among_junk(apache, registry, tmp_path, start, name):
    topic, versions = Topic(apache), writers(registry, name)
    for number, codec in enumerate(CODECS):
        topic.produce(map(versions[number % 2], events(range(200))), {"compression.type": codec})
    topic.produce([b"\0" + (900 + number).to_bytes(4) + b"MARKED" for number in range(300)])
    registry.authorization = "Bearer SECRET"
    settings = {"format": name, "registry": {"url": registry.url, "token": "SECRET"}}
    config = write_config(tmp_path, topic, [QUERY], events=settings)

    daemon = start(config, "--finalize", "--log-level", "debug")

    assert daemon.exit_status() == 0, daemon.log
    assert list(map(incidence, daemon.releases)) == [{4: 200}]
    assert "read 1,100 records, rejected 300 (unknown_schema 300)" in daemon.log
    assert "SECRET" not in daemon.log
    assert "MARKED" not in daemon.log
    assert registry.asked.count("/schemas/ids/1") == 1


def test_schema_ids_in_headers(apache, registry, tmp_path, finalize):
    topic = Topic(apache)
    schema = json.dumps(avro_record(user="int", time="long"))
    settings = {"schema.id.serializer": header_schema_id_serializer}
    write = AvroSerializer(registry.client(), schema, conf=settings)
    context = SerializationContext(topic.name, MessageField.VALUE, [])
    values = [write(event, context) for event in events(range(50))]
    topic.produce(values, headers=context.headers[:1])
    settings = {"format": "avro", "registry": {"url": registry.url}}

    (release,) = finalize(write_config(tmp_path, topic, [QUERY], events=settings))

    assert incidence(release) == {1: 50}


def test_an_outage_is_unready_rejects_nothing_and_closes_no_window(
    apache, registry, tmp_path, start
):
    topic, (old, new) = Topic(apache, partitions=2), writers(registry, "avro")
    topic.produce(map(old, events(range(100))), partition=0)
    topic.produce(map(new, events(range(50))), partition=1)
    topic.produce(map(old, events(range(20))), partition=1)
    settings = {"format": "avro", "registry": {"url": registry.url}}
    config = write_config(tmp_path, topic, [QUERY], events=settings, kafka={"idle_after": "200ms"})
    registry.failures["/schemas/ids/2"] = (503, b"")

    daemon = start(config)
    daemon.wait_log("(events.registry): it answered 503; retrying")
    readiness = set()

    def retried():
        readiness.add(daemon.get("/-/ready")[0])
        return registry.asked.count("/schemas/ids/2") >= 4

    daemon.wait(retried, "three retries")
    assert (readiness, daemon.get("/-/healthy")[0], daemon.releases) == ({503}, 200, [])
    checked = panstream("check", config, "--connect")
    assert f"the schema registry answers at {registry.url}" in checked.stdout

    registry.failures.clear()
    (release,) = daemon.wait_releases(1)
    daemon.wait_ready()
    daemon.stop()
    assert (incidence(release), release["flags"]) == ({1: 50, 2: 30, 3: 20}, [])
    assert "read 170 records, rejected 0" in daemon.log


def test_standing_schemas_outlast_an_outage_checkpoints_and_a_rebalance(
    apache, registry, tmp_path, start
):
    topic, versions = Topic(apache), writers(registry, "protobuf")
    old, new = (list(map(write, events(range(50)))) for write in versions)
    topic.produce(old)
    settings = {"format": "protobuf", "registry": {"url": registry.url}}
    state = {"checkpoint_every": "300ms"}
    config = write_config(tmp_path, topic, [QUERY], events=settings, state=state)
    daemon = start(config)
    daemon.wait_records(50)
    daemon.wait(lambda: "/schemas/ids/2" in registry.asked, "the version that no record has had")
    registry.failures["*"] = (503, b"")
    standby = start(config)
    standby.wait_log("standing by")
    standby.stop()

    topic.produce(old + new)

    daemon.wait_records(150)
    daemon.stop()
    assert "read 150 records, rejected 0" in daemon.log
    assert "events.registry" not in daemon.log


def test_slow_lookups_that_each_checkpoint_forgets_do_not_stop_a_backlog(
    apache, registry, tmp_path, start
):
    """Each schema alone takes longer than a turn may spend on junk."""
    topic, kinds = Topic(apache, partitions=1), range(1, 5)
    for kind in kinds:
        registry.register(f"e{kind}", json.dumps(avro_record(f"E{kind}", user="int", time="long")))
    with MockRegistry() as other:
        bodies = [
            writers(other, "avro")[0]({"user": user, "time": MARCH})[5:] for user in range(20)
        ]
    values = [kind.to_bytes(5) + body for body in bodies for kind in kinds]
    topic.produce(values, key=values[-1])
    registry.failures["/subjects"], registry.delay_seconds = (403, b"{}"), 1.1
    settings = {"format": "avro", "key_format": "avro", "user": ["user", "$key.user"]}
    settings["registry"] = {"url": registry.url}
    state = {"checkpoint_every": "300ms"}

    daemon = start(
        write_config(tmp_path, topic, [QUERY], events=settings, state=state), "--finalize"
    )

    assert daemon.exit_status() == 0, daemon.log
    assert list(map(incidence, daemon.releases)) == [{4: 20}]
    assert registry.asked.count("/schemas/ids/1") <= 2


def test_wrapped_events_count_once_across_a_restart(apache, tmp_path, start, finalize):
    topic = Topic(apache, partitions=2)

    def uploads(first, last):
        """Each straddles midnight, where the stream must wait for the other partition."""
        times = [MARCH + DAY - 1, MARCH + DAY, MARCH + DAY - 2]
        batch = [{"time": time} for time in times]
        return [json.dumps({"user": user, "batch": batch}).encode() for user in range(first, last)]

    topic.produce(uploads(0, 300))
    query = QUERY | {"grace": "1s", "publish_every": "12h", "interim_statistics": ["incidence"]}
    config = write_config(
        tmp_path, topic, [query], events={"batch": "batch"}, state={"checkpoint_every": "1s"}
    )
    daemon = start(config)
    daemon.wait_records(900)
    assert daemon.metric("panstream_records_total") == 900
    daemon.stop()
    topic.produce(uploads(300, 500))

    finals = [release for release in finalize(config) if release["final"]]

    assert list(map(incidence, finals)) == [{2: 500}, {1: 500}]
