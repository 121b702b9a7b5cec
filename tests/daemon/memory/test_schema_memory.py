"""One record of a rare type changes nothing that the daemon holds or says after a checkpoint."""

import json
from uuid import UUID

import pytest

from tests.support.core import MARCH, exact
from tests.support.daemon import panstream, write_config
from tests.support.forking import Forked
from tests.support.inputs.serializers import avro_record, avro_writer, message_class
from tests.support.memory.intruder import memory_of
from tests.support.servers.registry import MockRegistry
from tests.support.servers.topics import Topic

RARE = "OncologyAppointmentWasBooked"
JUNK = UUID(bytes=b"sixteen-own-byte")
# As they came, as a URL has them, and as the digits of a Python integer.
JUNK_FORMS = [
    JUNK.bytes,
    str(JUNK).encode(),
    b"".join((JUNK.int >> shift & 2**30 - 1).to_bytes(4, "little") for shift in (0, 30, 60, 90)),
]
IMPATIENT = Forked("from panstream.input.registry import client; client._ABANDONED_SECONDS = 8")


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server


def record(registry, name, subject, kind):
    """Registers a schema that has `kind` in each place where a name can be."""
    if name == "avro":
        schema = avro_record(kind, user="string", time="long", **{f"{kind}_at": "long"})
        registry.register(subject, json.dumps(schema))
        with MockRegistry() as other:
            body = avro_writer(other, schema)({"user": "a", "time": MARCH, f"{kind}_at": 1})[5:]
    else:
        sources = {
            f"{kind}.proto": f'syntax = "proto3"; enum {kind}Kind {{ {kind}Plain = 0; }}',
            "e.proto": f"""syntax = "proto3"; import "{kind}.proto";
                message {kind} {{ string user = 1; int64 time = 2; {kind}Kind {kind}_of = 3; }}""",
        }
        registry.register(f"part-{subject}", sources[f"{kind}.proto"], schemaType="PROTOBUF")
        references = [{"name": f"{kind}.proto", "subject": f"part-{subject}", "version": 1}]
        registry.register(subject, sources["e.proto"], schemaType="PROTOBUF", references=references)
        body = b"\0" + message_class(sources, kind)(user="a", time=MARCH).SerializeToString()
    return len(registry.schemas).to_bytes(5) + body


def config_of(folder, topic, registry, name="avro", **settings):
    events = {"format": name, "registry": {"url": registry.url, **settings}}
    state = {"checkpoint_every": "300ms"}
    return write_config(folder, topic, [exact()], events=events, state=state)


def found_in(daemon, markers):
    counts = [0] * len(markers)
    for region in [*memory_of(daemon.process.pid).values(), daemon.log.encode()]:
        counts = [count + region.count(text) for count, text in zip(counts, markers, strict=True)]
    return counts


def settle(daemon, folder, records):
    daemon.wait_records(records)
    ledger = folder / "state/ledger.json"
    goal = json.loads(ledger.read_text())["generation"] + 2
    daemon.wait(lambda: json.loads(ledger.read_text())["generation"] >= goal, "two checkpoints")


@pytest.mark.parametrize("name", ["avro", "protobuf"])
@pytest.mark.parametrize("standing", [True, False], ids=["standing", "on demand"])
def test_a_rare_schema_is_held_with_and_without_its_record_or_never(
    start, broker, registry, tmp_path, name, standing
):
    topic = Topic(broker, partitions=1)
    usual = record(registry, name, f"{topic.name}-value", "Click")
    rare = record(registry, name, f"{topic.name}-acme.Rare" if standing else "acme.Rare", RARE)
    path = f"/schemas/ids/{len(registry.schemas)}".encode()
    markers = [RARE.encode(), path, *JUNK_FORMS]
    topic.produce([usual])
    daemon = start(config_of(tmp_path, topic, registry, name), "--log-level", "debug")
    settle(daemon, tmp_path, 1)
    if standing:
        daemon.wait(lambda: path.decode() in registry.asked, "the standing schemas")
        settle(daemon, tmp_path, 1)
    without = found_in(daemon, markers)

    topic.produce([rare, b"\1" + JUNK.bytes + b"rest", usual])
    settle(daemon, tmp_path, 4)

    assert found_in(daemon, markers) == without
    assert (without[0] > 0, without[1:]) == (standing, [0, 0, 0, 0])
    assert registry.asked.count(path.decode()) == 1
    daemon.stop()
    assert "read 4 records, rejected 1 (unknown_schema 1)" in daemon.log


def test_a_pause_names_the_records_place_and_not_its_schema(start, broker, registry, tmp_path):
    topic = Topic(broker, partitions=1)
    usual = record(registry, "avro", f"{topic.name}-value", "Click")
    registry.register("other", json.dumps(avro_record(user=RARE)))
    topic.produce([usual, b"\0\0\0\0\2\0"])
    config = config_of(tmp_path, topic, registry)

    daemon = start(config)
    daemon.wait_log("reject_ids; retrying")

    said = daemon.log + daemon.get("/-/ready")[1]
    assert f"offset 1 of {topic.name}, partition 0" in said
    assert "schema 2" not in said
    assert RARE not in said
    (tmp_path / "value").write_bytes(b"\0\0\0\0\2\0")
    checked = panstream("check", config, "--sample", tmp_path / "value")
    assert "schema 2 cannot be used" in checked.stderr


def test_a_daemon_that_was_relieved_forgets_the_id_that_it_stood_at(
    start, apache, registry, tmp_path
):
    topic = Topic(apache, partitions=1)
    record(registry, "avro", f"{topic.name}-value", "Click")
    registry.failures[f"/schemas/guids/{JUNK}"] = (503, b"")
    topic.produce([b"\1" + JUNK.bytes + b"rest"])
    config = config_of(tmp_path, topic, registry).rename(tmp_path / "first.yaml")
    first = start(config, command=IMPATIENT)
    first.wait_log("it answered 503")
    assert any(found_in(first, JUNK_FORMS))

    config = config_of(tmp_path, topic, registry, reject_ids=[str(JUNK)])
    second = start(config)
    second.wait_records(1)

    first.wait(lambda: not any(found_in(first, JUNK_FORMS)), "the id to be forgotten")
