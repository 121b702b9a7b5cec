"""Which schemas are held in advance, and that all else is forgotten."""

import json
import os
import subprocess
import uuid

import pytest

from panstream.config.registry import RegistryConfig
from panstream.input.registry import client, prefetch
from panstream.input.registry.client import Registry, RegistryUnavailableError
from panstream.windows.batch import Reason
from tests.support.inputs.serializers import avro_record, decoded, decoder_of, row, rows_of
from tests.support.system import wait_for

AVRO = {"value": "avro"}
DOWN, FORBIDDEN = (503, b""), (403, {"error_code": 40301})
PROTO = """syntax = "proto3";
    import "confluent/meta.proto"; import "google/type/money.proto";
    message Event {
      string user = 1 [(confluent.field_meta) = {tags: ["PII"]}]; google.type.Money price = 2;
    }"""


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(prefetch, "_PAUSE_SECONDS", 0)


def register(registry, *names):
    """A new schema under each subject. The first has id 1."""
    for name in names:
        kind = avro_record(f"Event{len(registry.schemas) + 1}", user="string")
        registry.register(name, json.dumps(kind))


def connect(registry, **settings):
    return Registry(RegistryConfig(url=registry.url, **settings), ("events",))


def held(schemas, formats=AVRO):
    schemas.prefetched.refresh(formats)
    return [id_ for id_ in range(1, 20) if schemas.prefetched.get(id_)]


def verdicts(decoder, *values):
    return rows_of(decoded(decoder, values).batch)


def test_every_version_of_the_topics_subjects_is_held_and_no_other(registry):
    register(registry, "events-value", "events-value", "events-acme.Rare", "events-key", "other")
    register(registry, "events-old-value", ":.shop:events-value")

    assert held(connect(registry)) == [1, 2, 3]
    assert held(connect(registry), AVRO | {"key": "avro"}) == [1, 2, 3, 4]
    assert held(connect(registry, subject="other", reject_ids=[2])) == [1, 3, 5]
    assert held(connect(registry, subject=":.shop:events-value")) == [7]


def test_a_topic_without_a_subject_may_have_any_of_its_context(registry):
    register(registry, "acme.Click", "acme.Rare", ":.shop:acme.Order")

    assert held(connect(registry)) == [1, 2]


def test_credentials_that_may_list_nothing(registry):
    register(registry, "events-value", "events-value", "events-acme.Rare")
    registry.failures = {"/subjects": FORBIDDEN, "/subjects/events-value/versions": FORBIDDEN}

    assert held(connect(registry)) == [1, 2]


def test_credentials_that_may_only_read_by_id(registry, caplog):
    register(registry, "events-value")
    paths = ["", "/events-value/versions", "/events-value/versions/latest"]
    registry.failures = {f"/subjects{path}": FORBIDDEN for path in paths}
    schemas = connect(registry)

    assert held(schemas) == held(schemas) == []
    assert schemas.look_up(1)
    assert caplog.text.count("looked up again after every checkpoint") == 1


@pytest.mark.parametrize(("limit", "value"), [("_MOST_SCHEMAS", 3), ("_MOST_CHARACTERS", 280)])
def test_past_the_limit_own_subjects_and_new_versions_stay(registry, monkeypatch, limit, value):
    monkeypatch.setattr(prefetch, limit, value)
    register(registry, "a", "a", "b", "b", "own")
    schemas = connect(registry, subject="own")
    assert held(schemas) == [2, 4, 5]

    register(registry, "a")

    assert held(schemas) == [4, 5, 6]


@pytest.mark.parametrize("answer", [DOWN, FORBIDDEN, "hang up", (200, []), (200, {"a": 1})])
def test_a_failing_registry_takes_nothing_away(registry, answer):
    register(registry, "events-value")
    schemas = connect(registry)
    held(schemas)
    registry.failures["*"] = answer

    assert held(schemas) == [1]


def test_a_bad_schema_is_named_once_without_any_record_and_costs_only_itself(registry, caplog):
    register(registry, "events-value", "events-value")
    registry.register("events-value", "{")
    registry.register("events-value", "{}", schemaType="JSON")
    registry.failures["/schemas/ids/2"] = DOWN
    schemas = connect(registry)
    assert held(schemas) == [1, 4]

    registry.failures.clear()

    assert held(schemas) == [1, 2, 4]
    assert caplog.text.count("schema 3 cannot be used: not an Avro schema") == 1
    assert caplog.text.count("rejected as malformed: it is 'json', not avro") == 1


def test_a_new_version_is_held_when_the_clock_says_and_not_when_a_record_does(registry):
    register(registry, "events-value")
    schemas = connect(registry)
    schemas.prefetched.keep_fresh(AVRO)
    assert schemas.prefetched.get(1)
    register(registry, "events-value")
    assert schemas.look_up(2)
    asked = len(registry.asked)
    schemas.prefetched.keep_fresh(AVRO)
    assert (schemas.prefetched.get(2), len(registry.asked)) == (None, asked)

    schemas.prefetched._due_at -= 61
    schemas.prefetched.keep_fresh(AVRO)

    wait_for(lambda: schemas.prefetched.get(2), "the next pass")


@pytest.mark.parametrize("name", ["avro", "protobuf"])
def test_after_a_checkpoint_only_prefetched_schemas_outlast_an_outage(registry, monkeypatch, name):
    text = PROTO if name == "protobuf" else json.dumps(avro_record(user="string"))
    body = b"\0\n\1a" if name == "protobuf" else b"\2a"
    guid = uuid.UUID(registry.register("e", text, schemaType=name.upper())["guid"])
    settings = {"format": name, "registry": {"url": registry.url, "subject": "e"}}
    decoder = decoder_of(**settings)
    decoder.registry.prefetched.refresh({"value": name})
    registry.register("e", text + " ", schemaType=name.upper())
    usual, by_guid, rare, junk = b"\0\0\0\0\1", b"\1" + guid.bytes, b"\0\0\0\0\2", b"\0junk"
    assert verdicts(decoder, rare + body, junk) == [row("a"), Reason.UNKNOWN_SCHEMA]
    registry.failures["*"] = DOWN
    assert verdicts(decoder, rare + body, junk) == [row("a"), Reason.UNKNOWN_SCHEMA]

    decoder.forget()

    monkeypatch.delattr(subprocess, "run")  # nor is anything compiled again
    for reader in decoder, decoder_of(["plan"], **settings):
        found = verdicts(reader, usual + body, by_guid + body)
        assert [item[:2] for item in found] == 2 * [row("a")]
    for value in rare + body, junk:
        with pytest.raises(RegistryUnavailableError):
            verdicts(decoder, value)


def test_the_id_at_which_reading_stands_is_kept_only_while_a_reader_waits(registry, monkeypatch):
    schemas = connect(registry)
    registry.failures["*"] = DOWN
    with pytest.raises(RegistryUnavailableError):
        schemas.look_up(1)
    client.forget_lookups()
    assert schemas._outage

    monkeypatch.setattr(client, "_ABANDONED_SECONDS", 0)
    client.forget_lookups()

    assert schemas._outage is None


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_no_schema_is_compiled_on_a_disk(registry, monkeypatch, tmp_path):
    registry.register("e", PROTO, schemaType="PROTOBUF")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    decoder = decoder_of(format="protobuf", registry={"url": registry.url})

    assert verdicts(decoder, b"\0\0\0\0\1\0\n\1a") == [row("a")]
