"""After `forget`, a process that has decoded odd records is the same as one that has not."""

import json

import pytest

from tests.support.core import MARCH
from tests.support.inputs.serializers import avro_record, avro_writer, message_class
from tests.support.inputs.traces import traces

PROTO = """syntax = "proto3";
    import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
    message Event {
      string user = 1; Rare rare = 2; google.protobuf.Struct more = 3; map<string, Rare> named = 4;
      google.protobuf.Timestamp at = 5;
    }
    message Rare { string user = 1; repeated Event events = 2; }"""
FIELDS = ["rare.user", "more.a", "named.a.user", "at"]


def event(user="a", time=MARCH, codec="utf-8"):
    return json.dumps({"user": user, "time": time}).encode(codec)


def test_json_in_odd_encodings_with_odd_ids_and_times():
    times = ["1 Mar 2026 10:00 Europe/Paris", f"{MARCH:,}", f"{MARCH},5", "2026-03-01", 5]
    codecs = ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "utf-32-le"]
    odd = [event("101.0"), *(event(time=time) for time in times)]
    odd += [event(codec=codec) for codec in codecs]
    odd += [b"\0\0\0\0\1" + event(codec=codec) for codec in ("utf-16-be", "utf-32-be")]

    assert traces([event()], [*odd, b"{"], time="time", time_format="ms") == (len(odd), set())


def test_times_in_a_pattern():
    usual, odd = event(time="x"), event(time="2026 UTC")

    assert traces([usual], [odd], time="time", time_format="%Y %Z") == (1, set())


def test_avro_schemas_and_junk_from_a_registry(registry):
    usual = avro_writer(registry, avro_record(user="string"))({"user": "a"})
    rare = avro_record(user="string", rare=["null", avro_record("Rare", user="float")])
    odd = avro_writer(registry, rare)({"user": "a", "rare": {"user": 0.5}})
    junk = [b"\0junk", b"\1" + bytes(range(20))]

    found = traces([usual], [odd, *junk], FIELDS, format="avro", registry={"url": registry.url})

    assert found == (1, set())


@pytest.mark.parametrize("source", ["prefetched", "on demand", "file"])
def test_protobuf_messages_that_few_records_have(registry, tmp_path, source):
    rare = {"user": "a", "events": [{}]}
    full = {"rare": rare, "named": {"a": rare}, "more": {"a": [True]}, "at": {"seconds": 1}}
    kind = message_class({"e.proto": PROTO}, "Event")
    usual, odd = (kind(user="a", **fields).SerializeToString() for fields in ({}, full))
    registry.register("e", PROTO, schemaType="PROTOBUF")
    events = {"registry": {"url": registry.url, "subject": "e"}}
    frame = b"\0\0\0\0\1"
    if source == "file":
        (tmp_path / "e.proto").write_text(PROTO)
        events = {"schema_file": tmp_path / "e.proto", "message": "Event"}
    elif source == "on demand":
        events["registry"]["subject"] = "other"
    usual = [b"" if source == "on demand" else frame + b"\0" + usual]
    odd = [frame + b"\0" + odd, frame + b"\2\2\n\1a"]

    assert traces(usual, odd, FIELDS, format="protobuf", **events) == (2, set())
