"""No format, id rule or compression leaves anything of a record, whatever became of that record."""

import json

import pytest
from confluent_kafka import Producer

from tests.support.core import DAY, MARCH
from tests.support.daemon import FORKED, write_config
from tests.support.inputs.serializers import (
    KEY,
    avro_record,
    avro_writer,
    message_class,
    protobuf_writer,
)
from tests.support.kernels import FORKED_PLAIN
from tests.support.memory.crowd import PEOPLE, the_crowd
from tests.support.memory.intruder import await_checkpoints, leaks
from tests.support.servers.registry import MockRegistry
from tests.support.servers.topics import Topic
from tests.support.wiping import ACCEPTING, HIDE_LIBRARY, PERTURBING, planted, require_wiping

# The last few come by themselves, since libraries cache small blocks and not large ones.
FEW = 65
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PROTO = """syntax = "proto3";
    message Key { string id = 1; }
    message Event {
        optional string user = 1; optional int64 number = 2; optional int64 time = 3;
        double amount = 4; string plan = 5; string country = 6; string note = 7;
        map<string, string> friend = 8;
    }"""
AVRO = avro_record(
    user=["null", "string"],
    number=["null", "long"],
    time=["null", "long"],
    amount="double",
    plan="string",
    country="string",
    note="string",
    friend={"type": "map", "values": "string"},
)
DAILY = {"window": "1d", "grace": "0s", "expected_users": PEOPLE}
QUERIES = [
    DAILY
    | {
        "name": "revenue",
        "where": {"plan": {"not": ["free"]}, "friend": {"exists": True}, "amount": {"gt": 1}},
        "amount": {"field": ["plan", "note.*", "amount"], "cap": 300_000},
        "statistics": ["distinct_users", "amount"],
    },
    DAILY
    | {
        "name": "countries",
        "where": {
            "friend.0.sku": {"exists": False},
            "plan": {"not_like": "*trial*", "not_has": "beta"},
            "items[plan=*].country": {"not": "AQ"},
        },
        "group_by": {"fields": {"country": ["DE"]}, "other": True},
        "statistics": ["distinct_users"],
    },
]
CASES = {
    "json": {"user": ["user", "number"]},
    "json, text key": {"user": "$key"},
    "json, json key, loose": {"user": ["user", "$key.id", "number"], "key_format": "json"}
    | {"id_spelling": "loose"},
    "wrapped json, integer key": {"user": ["user", "$key"], "key_format": "integer"}
    | {"batch": "items"},
    "avro, avro key, loose": {"user": ["user", "$key.id", "number"], "key_format": "avro"}
    | {"format": "avro", "id_spelling": "loose"},
    "protobuf, protobuf key": {"user": ["user", "$key.id", "number"], "key_format": "protobuf"}
    | {"format": "protobuf"},
}


def value_writer(registry, events):
    if events.get("format") == "avro":
        write = avro_writer(registry, AVRO)
        return lambda event: write(dict.fromkeys(["user", "number", "time"]) | event)
    if events.get("format") == "protobuf":
        return protobuf_writer(registry, message_class({"e.proto": PROTO}, "Event"))

    def write_json(event):
        """Some need the lenient parser, and some have escapes."""
        whim = len(event["note"])
        if "batch" in events:
            event = {"items": [json.dumps(event) if whim % 5 == 0 else event]} | event
        return (json.dumps(event, ensure_ascii=whim % 2) + "," * (whim % 7 == 0)).encode()

    return write_json


def key_writer(registry, name):
    if name == "avro":
        write = avro_writer(registry, avro_record("Key", id="string"), KEY)
    elif name == "protobuf":
        write = protobuf_writer(registry, message_class({"e.proto": PROTO}, "Key"), KEY)
    else:
        write = lambda key: json.dumps(key).encode()  # noqa: E731
    return {
        "text": lambda person: person.user.encode(),
        "integer": lambda person: person.number.to_bytes(8),
    }.get(name, lambda person: write({"id": person.user}))


def records(registry, events, people):
    """Ids come from each place in turn. Some records are late, and some are rejected."""
    write, write_key = value_writer(registry, events), key_writer(registry, events["key_format"])
    fates = [
        *[lambda p: (write_key(p), write(p.event()))] * 3,
        *[lambda p: (write_key(p), write(p.event(user=None)))] * 2,
        lambda p: (None, write(p.event(user=None))),
        lambda p: (None, write(p.event(user=None, number=None))),
        lambda p: (write_key(p), write(p.event(MARCH - 9 * DAY))),
        lambda p: (write_key(p), write(p.event(time=None))),
        lambda p: (write_key(p)[:-1], write(p.event())[:-3]),
        lambda p: (write_key(p), write(p.event(note=p.note * 400))),
        lambda p: (write_key(p), None),
        lambda p: (write_key(p), b"[" * 900 + json.dumps(p.event()).encode() + b"]" * 900),
    ]
    return [fates[at % len(fates)](person) for at, person in enumerate(people)]


def send(topic, pairs):
    for first, codec in enumerate(CODECS):
        producer = Producer(topic.settings | {"compression.type": codec, "linger.ms": 20})
        for key, value in pairs[first :: len(CODECS)]:
            producer.produce(topic.name, value, key, partition=0)
        assert producer.flush(60) == 0


@pytest.fixture
def found(start, broker, tmp_path):
    def found(events, command, **state):
        require_wiping()
        topic = Topic(broker, partitions=1)
        events = {"key_format": "text", "max_record_size": "2kB"} | events
        with MockRegistry() as registry:
            sections = {
                "events": events
                | ({"registry": {"url": registry.url}} if "format" in events else {}),
                "state": {"checkpoint_every": "300ms"} | state,
                "budget": {"epsilon": 8, "period": "1mo"},
            }
            config = write_config(tmp_path, topic, QUERIES, **sections)
            pairs = records(registry, events, the_crowd().people)
            send(topic, pairs[:-FEW])
            daemon = start(config, "--log-level", "debug", command=command)
            daemon.wait_records(PEOPLE - FEW)
            send(topic, pairs[-FEW:])
            daemon.wait_records(PEOPLE)
            await_checkpoints(daemon)

        for reason in ("malformed", "no_user", "bad_time", "too_large", "tombstone", "late"):
            assert daemon.metric("panstream_records_rejected_total", reason=reason), reason
        result = leaks(daemon)
        daemon.stop()
        return result

    return found


@pytest.mark.parametrize("command", [FORKED, FORKED_PLAIN], ids=["compiled", "plain"])
@pytest.mark.parametrize("case", CASES)
def test_nothing_of_a_record_is_left_after_a_checkpoint(found, case, command):
    assert found(CASES[case], command) == {}


def test_the_scan_finds_the_tails_that_glibcs_own_overwriting_leaves(found):
    command = ["env", *PERTURBING, *planted(HIDE_LIBRARY)]

    leaked = found(CASES["json, text key"], command, **ACCEPTING)

    assert {"id", "plan", "country", "amount"} <= leaked.keys()
    assert leaked["id"].run <= 8
