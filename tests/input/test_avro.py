import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference

from panstream.errors import ConfigError
from panstream.windows.batch import Reason
from tests.support.core import HOUR, MARCH
from tests.support.inputs.serializers import KEY, avro_record, avro_writer, read, row

EVENT = avro_record(user=["null", "string"], time="long")
ID = UUID("6ba7b810-9dad-11d1-80b4-00c04fd430c8")


def bare(schema, record):
    file = io.BytesIO()
    fastavro.schemaless_writer(file, schema, record)
    return file.getvalue()


def logical(kind, name, /, **details):
    return {"type": kind, "logicalType": name, **details}


@pytest.fixture
def registered(registry):
    return {"format": "avro", "registry": {"url": registry.url}}


@pytest.fixture
def from_file(tmp_path):
    def from_file(schema):
        (tmp_path / "event.avsc").write_text(json.dumps(schema), encoding="utf-8-sig")
        return {"format": "avro", "schema_file": tmp_path / "event.avsc"}

    return from_file


def test_each_version_of_a_schema_is_read_by_its_own(registry, registered):
    first = avro_record(user="int", dropped="double", time="long")
    second = avro_record(time="long", plan=["null", "string"], user="long")
    renamed = avro_record(account="string", time="long", plan="string")
    renamed["fields"][0]["aliases"] = ["user"]
    values = [
        avro_writer(registry, first)({"user": 7, "dropped": 0.5, "time": MARCH}),
        avro_writer(registry, second)({"user": 7, "plan": "pro", "time": MARCH}),
        avro_writer(registry, renamed)({"account": "7", "plan": "free", "time": MARCH}),
    ]

    rows = read(values * 2, ["plan"], time="time", **registered)

    assert rows == [row("7", MARCH, plan) for plan in (None, "pro", "free")] * 2
    assert registry.asked == [f"/schemas/ids/{id_}" for id_ in (1, 2, 3)]


def test_references_to_other_subjects(registry, registered):
    registry.register("common/id", json.dumps(avro_record("acme.Id", value="string")))
    person = json.dumps(avro_record("acme.Person", id="acme.Id"))
    reference = {"name": "acme.Id", "subject": "common/id", "version": 1}
    registry.register("person", person, references=[reference])
    text = json.dumps(avro_record(who="acme.Person", by=["null", "acme.Id"]))
    references = [SchemaReference("acme.Person", "person", 1), SchemaReference(**reference)]
    write = avro_writer(registry, Schema(text, "AVRO", references))

    value = write({"who": {"id": {"value": "a"}}, "by": None})

    assert read([value], user="who.id.value", **registered) == [row("a")]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (logical("long", "timestamp-millis"), datetime(2026, 3, 1, tzinfo=UTC), MARCH),
        (logical("long", "timestamp-micros"), datetime(2026, 3, 1, tzinfo=UTC), MARCH),
        (logical("long", "timestamp-nanos"), MARCH * 10**6, MARCH),
        (logical("long", "local-timestamp-millis"), MARCH, MARCH - HOUR),
        (logical("long", "local-timestamp-micros"), MARCH * 1000, MARCH - HOUR),
        (logical("int", "date"), date(2026, 3, 1), MARCH - HOUR),
        (logical("int", "date"), 2**31 - 1, None),
    ],
)
def test_times(registry, registered, kind, value, expected):
    values = [avro_writer(registry, avro_record(user="int", t=kind))({"user": 1, "t": value})]

    rows = read(values, time="t", timezone="Europe/Paris", **registered)

    assert rows == [row("1", expected) if expected else Reason.BAD_TIME]
    assert read(values, **registered) == [row("1")]


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (logical("string", "uuid"), ID, str(ID)),
        (logical("fixed", "uuid", name="U", size=16), ID.bytes, str(ID)),
        (logical("bytes", "decimal", precision=20, scale=2), Decimal(2**55 + 1), str(2**55 + 1)),
        (logical("bytes", "decimal", precision=5, scale=2), Decimal("-1.25"), "-1.25"),
        ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B", "B"),
        ("bytes", "é".encode(), "é"),
    ],
)
def test_typed_ids_and_fields(from_file, kind, value, text):
    schema = avro_record(user=kind)

    assert read([bare(schema, {"user": value})], ["user"], **from_file(schema)) == [
        row(text, MARCH, text)
    ]


def test_maps_wrapped_events_and_keys(registry, registered):
    inner = avro_record("Inner", tags={"type": "map", "values": "string"})
    write = avro_writer(registry, avro_record(events={"type": "array", "items": inner}))
    value = write({"events": [{"tags": {"plan": "pro"}}, {"tags": {}}]})
    keys = [avro_writer(registry, avro_record("Key", id="long"), KEY)({"id": 7})]
    settings = {"batch": "events", "user": "$key.id", "key_format": "avro"}

    rows = read([value], ["tags.plan"], keys, **settings, **registered)

    assert rows == [row("7", MARCH, "pro"), row("7", MARCH, None)]


def test_a_key_that_is_a_bare_string_beside_a_json_value(registry):
    keys = [avro_writer(registry, "string", KEY)("a")]

    rows = read([{}], keys=keys, user="$key", key_format="avro", registry={"url": registry.url})

    assert rows == [row("a")]


def test_bad_records_cost_only_themselves(registry, registered, caplog):
    good = avro_writer(registry, EVENT)({"user": "a", "time": MARCH})
    registry.register("other", "{}", schemaType="JSON")
    verdicts = {
        None: Reason.TOMBSTONE,
        b"": Reason.EMPTY,
        good[:-1]: Reason.MALFORMED,
        good + b"\0": Reason.MALFORMED,
        good[5:]: Reason.MALFORMED,
        b'{"user": "a"}': Reason.MALFORMED,
        b"\0\0\0\0\2{}": Reason.MALFORMED,
        b"\0\0\0\0\x09" + good[5:]: Reason.UNKNOWN_SCHEMA,
        b"\0\xff\0\0\0" + good[5:]: Reason.UNKNOWN_SCHEMA,
        good: row("a"),
    }

    assert read(list(verdicts), **registered) == list(verdicts.values())
    assert caplog.text == ""


def test_a_schema_file_reads_bare_or_framed_records_as_it_is_told(registry, from_file):
    event = {"user": "a", "time": MARCH}
    values = [bare(EVENT, event), avro_writer(registry, EVENT)(event)]

    assert read(values, **from_file(EVENT)) == [row("a"), Reason.MALFORMED]
    assert read(values, framed=True, **from_file(EVENT)) == [Reason.MALFORMED, row("a")]


def test_a_default_of_the_wrong_type_does_not_matter(from_file):
    schema = avro_record(user="string")
    schema["fields"][0]["default"] = None

    assert read([b"\2a"], **from_file(schema)) == [row("a")]


def test_a_recursive_type_is_read_100_deep_and_no_deeper(from_file):
    schema = avro_record(user="string", next=["null", "Event"])
    values = [b"\2a\2" * (levels - 1) + b"\2a\0" for levels in (100, 101, 300_000)]

    assert read(values, **from_file(schema)) == [row("a"), Reason.MALFORMED, Reason.MALFORMED]


def test_every_branch_of_a_tree_is_read_100_deep(from_file):
    schema = avro_record(user="string", left=["null", "Event"], right=["null", "Event"])
    leftmost = b"\2a\2" * 99 + b"\2a\0\0" + b"\0" * 99
    rightmost = b"\2a\0\2" * 99 + b"\2a\0\0"

    assert read([leftmost, rightmost], **from_file(schema)) == [row("a")] * 2


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (logical("bytes", "decimal", scale=2), b"\2\x7d", "1.25"),
        (logical("fixed", "decimal", name="D", size=1), b"\x7d", "125"),
        ({"type": "fixed", "name": "F", "size": 0}, b"", None),
    ],
)
def test_a_decimal_with_no_precision_or_an_empty_fixed_is_read(from_file, kind, value, text):
    schema = avro_record(total=kind, user="string")

    assert read([value + b"\2a"], ["total"], **from_file(schema)) == [row("a", MARCH, text)]


@pytest.mark.parametrize(
    "item",
    ["null", "double", avro_record("Empty", x="null"), {"type": "fixed", "name": "F", "size": 0}],
)
def test_a_list_that_claims_endless_items_is_rejected(from_file, item):
    schema = avro_record(user="string", items={"type": "array", "items": item})
    values = [b"\2a\0", b"\2a" + bare("long", 2**61) + b"\0"]

    assert read(values, **from_file(schema)) == [row("a"), Reason.MALFORMED]


def test_a_bad_schema_file_is_a_config_error(from_file, tmp_path):
    with pytest.raises(ConfigError, match=r"events\.schema_file: .*not an Avro schema.*Missing"):
        read([], **from_file(avro_record(user="Missing")))
    with pytest.raises(ConfigError, match=r"not an Avro schema.*size"):
        read([], **from_file(avro_record(user={"type": "fixed", "name": "F", "size": -1})))
    with pytest.raises(ConfigError, match="gone: No such file"):
        read([], format="avro", schema_file=tmp_path / "gone")
