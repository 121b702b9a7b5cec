"""What other registries answer, by their sources and manuals, as played by the mock."""

import base64
import json
import uuid

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from panstream.config.events import RegistryConfig
from panstream.input.registry.client import Registry, RegistryUnavailableError
from panstream.windows.batch import Reason
from tests.support.core import MARCH
from tests.support.inputs.serializers import avro_record, descriptor_set, message_class, read, row

AVRO = json.dumps(avro_record(user="string"))
FORBIDDEN = (403, {"error_code": 403, "message": "Forbidden"})
UNUSED = f"/schemas/ids/{2**31 - 1}"


def absent(registry, topics=("events",), **settings):
    schemas = Registry(RegistryConfig(url=registry.url, **settings), topics)
    schemas.look_up(9)
    return schemas.is_absent(9)


def test_a_403_for_an_unused_id_is_junk_only_if_the_records_own_subject_may_be_read(registry):
    registry.failures = {"/schemas/ids/9": FORBIDDEN, UNUSED: FORBIDDEN}
    registry.register("acme.Event", AVRO)
    with pytest.raises(RegistryUnavailableError, match=r"set events\.registry\.subject"):
        absent(registry)
    assert absent(registry, subject="acme.Event")

    registry.register("events-value", AVRO)
    assert absent(registry)


def test_a_403_is_a_missing_permission_where_an_unused_id_gets_404(registry):
    registry.register("events-value", AVRO)
    registry.failures = {"/schemas/ids/9": FORBIDDEN}

    with pytest.raises(RegistryUnavailableError, match="403; check its credentials"):
        absent(registry)


def test_a_404_is_not_believed_of_a_registry_that_shows_us_nothing(registry):
    with pytest.raises(RegistryUnavailableError, match="may read none of its subjects"):
        absent(registry)

    registry.failures = {"/subjects": FORBIDDEN}
    assert absent(registry)


def test_a_context_applies_to_ids_and_references(registry):
    registry.register(":.shop:id", json.dumps(avro_record("Id", value="string")))
    references = [{"name": "Id", "subject": "id", "version": 1}]
    registry.register(":.shop:e", json.dumps(avro_record(who="Id")), references=references)
    settings = {"format": "avro", "user": "who.value"}
    value = b"\0\0\0\0\2\2a"

    assert read([value], registry={"url": registry.url}, **settings) == [Reason.UNKNOWN_SCHEMA]
    in_context = {"url": registry.url, "subject": ":.shop:e"}
    assert read([value], registry=in_context, **settings) == [row("a")]


def test_a_frame_may_hold_a_guid(registry):
    guid = uuid.UUID(registry.register("e", AVRO)["guid"])
    values = [b"\1" + guid.bytes + b"\2a", b"\1" + bytes(16) + b"\2a", b"\1\2a"]

    rows = read(values, format="avro", registry={"url": registry.url})

    assert rows == [row("a"), Reason.UNKNOWN_SCHEMA, Reason.MALFORMED]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"schema": '{"type": "record"'}, "schema 1 cannot be used: not an Avro schema"),
        ({"schema": "message {", "schemaType": "PROTOBUF"}, "schema 1 cannot be used: protoc"),
        (
            {"schema": AVRO, "references": [{"name": "A", "subject": "gone", "version": 1}]},
            "refers to version 1 of 'gone'",
        ),
    ],
)
def test_a_schema_that_cannot_be_used_pauses_reading_until_it_is_given_up(registry, schema, cause):
    registry.register("e", **schema)
    values, name = [b"\0\0\0\0\1\0"], schema.get("schemaType", "avro").lower()

    with pytest.raises(RegistryUnavailableError, match=cause):
        read(values, format=name, registry={"url": registry.url})

    given_up = {"url": registry.url, "reject_ids": [1]}
    assert read(values, format=name, registry=given_up) == [Reason.MALFORMED]


def test_confluents_own_types_and_options(registry):
    text = """syntax = "proto3";
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        message Event {
          string user = 1 [(confluent.field_meta) = {tags: ["PII"]}];
          confluent.type.Decimal price = 2;
        }"""
    registry.register("e", text, schemaType="PROTOBUF")

    rows = read([b"\0\0\0\0\1\0\n\1a"], format="protobuf", registry={"url": registry.url})

    assert rows == [row("a")]


@pytest.mark.parametrize("as_text", [[], ["p.proto"], ["e.proto"]])
def test_descriptors_with_relative_names_beside_text(registry, as_text):
    sources = {
        "p.proto": 'syntax = "proto3"; package acme; message Person { string id = 1; }',
        "e.proto": """syntax = "proto3"; package acme;
            import "p.proto"; import "google/type/money.proto";
            message Event { Person who = 1; google.type.Money price = 2; }""",
    }
    for file in FileDescriptorSet.FromString(descriptor_set(sources)).file[::2]:
        for field in file.message_type[0].field:
            if field.type_name:
                field.type_name = field.type_name.removeprefix(".")
        packed = base64.b64encode(file.SerializeToString()).decode()
        references = [{"name": "p.proto", "subject": "p.proto", "version": 1}]
        registry.register(
            file.name,
            sources[file.name] if file.name in as_text else packed,
            schemaType="PROTOBUF",
            references=references if file.name == "e.proto" else [],
        )
    event = message_class(sources, "acme.Event")(who={"id": "a"}, price={"units": 3})
    settings = {"format": "protobuf", "user": "who.id", "registry": {"url": registry.url}}

    rows = read([b"\0\0\0\0\2\0" + event.SerializeToString()], ["price.units"], **settings)

    assert rows == [row("a", MARCH, "3")]
