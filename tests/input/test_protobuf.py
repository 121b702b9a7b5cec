import pytest

from panstream.errors import ConfigError
from panstream.input.registry.client import RegistryUnavailableError
from panstream.windows.batch import Reason
from tests.support.core import MARCH
from tests.support.inputs.serializers import (
    KEY,
    descriptor_set,
    message_class,
    protobuf_writer,
    read,
    row,
)

SOURCES = {
    "acme/person.proto": """
        syntax = "proto3";
        package acme;
        import "google/protobuf/wrappers.proto";
        message Person { google.protobuf.Int64Value account_id = 1; string device = 2; }
    """,
    "acme/event.proto": """
        syntax = "proto3";
        package acme;
        import "acme/person.proto";
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        message Event {
          enum Plan { FREE = 0; PRO = 1; }
          Person person = 1;
          google.protobuf.Timestamp at = 2;
          Plan plan = 3;
          optional bool paid = 4;
          map<string, string> tags = 5;
          google.protobuf.Struct extra = 6;
          repeated int32 scores = 7;
          map<int32, Person> seats = 8;
        }
        message Upload {
          message Key { string id = 1; }
          repeated Event events = 1;
          Person person = 2;
        }
    """,
}
SETTINGS = {"format": "protobuf", "user": ["person.accountId", "person.device"], "time": "at"}
FIELDS = ["extra.a.b", "paid", "plan", "scores.1", "seats.3.device", "tags.country"]
AT = {"seconds": MARCH // 1000, "nanos": 5_000_000}
FULL = {
    "person": {"account_id": {"value": 0}, "device": "d"},
    "at": AT,
    "plan": "PRO",
    "paid": False,
    "tags": {"country": "NO"},
    "extra": {"a": {"b": 2}},
    "scores": [4, 5],
    "seats": {3: {"device": "e"}},
}
SPARSE = {"person": {"device": "d"}, "at": AT}
ROWS = [
    row("0", MARCH + 5, "2", "false", "PRO", "5", "e", "NO"),
    row("d", MARCH + 5, None, None, "FREE", None, None, None),
]


def simple(fields, name="Event"):
    return message_class({"e.proto": f'syntax = "proto3"; message {name} {{ {fields} }}'}, name)


@pytest.fixture(scope="module")
def event():
    return message_class(SOURCES, "acme.Event")


@pytest.fixture
def registered(registry):
    return {"format": "protobuf", "registry": {"url": registry.url}}


def test_every_kind_of_field_through_a_registry_with_references(registry, registered, event):
    values = list(map(protobuf_writer(registry, event), [FULL, SPARSE]))

    assert read(values, FIELDS, **SETTINGS | registered) == ROWS
    assert "/subjects/acme%2Fperson.proto/versions/1" in registry.asked


def test_a_registry_that_returns_text(registry, registered, event):
    registry.register("person", SOURCES["acme/person.proto"], schemaType="PROTOBUF")
    references = [{"name": "acme/person.proto", "subject": "person", "version": 1}]
    registry.register(
        "e", SOURCES["acme/event.proto"], schemaType="PROTOBUF", references=references
    )
    values = [b"\0\0\0\0\2\0" + event(**record).SerializeToString() for record in (FULL, SPARSE)]

    assert read(values, FIELDS, **SETTINGS | registered) == ROWS


def test_a_reference_cannot_name_a_file_outside_the_compilers_folder(
    registry, registered, tmp_path
):
    registry.register("other", 'syntax = "proto3";', schemaType="PROTOBUF")
    references = [{"name": str(tmp_path / "x.proto"), "subject": "other", "version": 1}]
    registry.register("e", "message E {}", schemaType="PROTOBUF", references=references)

    with pytest.raises(RegistryUnavailableError, match="not a relative path"):
        read([b"\0\0\0\0\2\0"], **registered)
    assert list(tmp_path.iterdir()) == []


def test_a_later_or_nested_message_wrapped_events_and_keys(registry, registered):
    upload = {"events": [FULL, {"at": AT}], "person": {"device": "shared"}}
    values = [protobuf_writer(registry, message_class(SOURCES, "acme.Upload"))(upload)]
    keys = [protobuf_writer(registry, message_class(SOURCES, "acme.Upload.Key"), KEY)({"id": "k"})]
    settings = SETTINGS | registered | {"batch": "events", "key_format": "protobuf"}

    rows = read(values, ["$key.id", "plan"], keys, **settings)

    assert rows == [row("0", MARCH + 5, "k", "PRO"), row("shared", MARCH + 5, "k", "FREE")]


def test_each_version_of_a_schema_is_read_by_its_own(registry, registered):
    values = [
        protobuf_writer(registry, simple("int32 user = 1;"))({"user": 7}),
        protobuf_writer(registry, simple("string user = 2; string plan = 3;"))(
            {"user": "7", "plan": "pro"}
        ),
    ]

    assert read(values, ["plan"], **registered) == [row("7", MARCH, None), row("7", MARCH, "pro")]


def test_imports_that_a_registry_has_built_in_are_not_needed(registry, registered):
    text = """syntax = "proto3"; import "google/type/money.proto";
        message Event { string user = 1; google.type.Money price = 2; }"""
    write = protobuf_writer(registry, message_class({"e.proto": text}, "Event"))

    assert read([write({"user": "a", "price": {"units": 3}})], **registered) == [row("a")]
    assert registry.asked == ["/schemas/ids/1"]


def test_bad_records_cost_only_themselves(registry, registered):
    kind = simple("string user = 1; Event next = 2;")
    good, deep = protobuf_writer(registry, kind)({"user": "a"}), b""
    for _ in range(5000):
        size = len(deep)
        deep = b"\x12" + bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + deep
    frame = good[:5]
    bad = [good[:-1], frame, frame + b"\2\x08", frame + b"\xff" * 9, good + deep, good[6:]]

    assert read([*bad, good], **registered) == [*[Reason.MALFORMED] * len(bad), row("a")]


@pytest.mark.parametrize("name", ["acme/event.proto", "event.desc"])
def test_a_schema_file_reads_bare_and_framed_records(registry, tmp_path, event, name):
    (tmp_path / "acme").mkdir()
    for source, text in SOURCES.items():
        (tmp_path / source).write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    (tmp_path / "event.desc").write_bytes(descriptor_set(SOURCES))
    values = [event(**FULL).SerializeToString(), protobuf_writer(registry, event)(SPARSE)]

    assert read(values, FIELDS, schema_file=tmp_path / name, message="Event", **SETTINGS) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.proto", "message A {} message B {}", r"set events.message to one of .* \(A, B\)"),
        ("e.proto", 'syntax = "proto3";\nmessage A { strin a = 1; }', r'e.proto:2:13: "strin"'),
        ("e.desc", "message A {}", "neither a .proto file nor a descriptor set"),
    ],
)
def test_a_bad_schema_file_is_a_config_error(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)

    with pytest.raises(ConfigError, match=message):
        read([], format="protobuf", schema_file=tmp_path / name)
