"""The decoders of Avro and Protobuf keep no id in a cache or an arena."""

import json

import pytest

from tests.daemon.memory.test_memory import UNPROTECTED, memory_of
from tests.support.core import MARCH
from tests.support.daemon import PANSTREAM, write_config
from tests.support.inputs.serializers import (
    avro_record,
    avro_writer,
    message_class,
    protobuf_writer,
)
from tests.support.servers.registry import MockRegistry
from tests.support.servers.topics import Topic

USERS = 5000
PROTO = """syntax = "proto3";
    message Event { string user = 1; int64 time = 2; map<string, string> friends = 3; }"""
AVRO = avro_record(user="string", time="long", friends={"type": "map", "values": "string"})


def records(registry, name):
    """Ids are also the keys of a map, which a decoder may be tempted to cache."""
    if name == "avro":
        write = avro_writer(registry, AVRO)
    elif name == "protobuf":
        write = protobuf_writer(registry, message_class({"e.proto": PROTO}, "Event"))
    else:
        write = lambda event: json.dumps([event | {"items": [event]}]).encode()  # noqa: E731
    ids = [f"MARKED-{number}" for number in range(USERS)]
    values = [write({"user": id_, "time": MARCH, "friends": {id_: id_}}) for id_ in ids]
    return [*values, values[-1][:-1]]


@pytest.mark.parametrize(
    ("name", "command"),
    [("avro", PANSTREAM), ("protobuf", PANSTREAM), ("json", PANSTREAM), ("protobuf", UNPROTECTED)],
    ids=["avro", "protobuf", "wrapped json", "the scan finds ids without the protection"],
)
def test_no_id_is_left_after_a_checkpoint(start, broker, tmp_path, name, command):
    topic, ledger = Topic(broker, partitions=1), tmp_path / "state/ledger.json"
    query = {"name": "q", "window": "1d", "epsilon": 1, "expected_users": USERS}
    query["where"] = {"friends": {"exists": True}, "items.0.sku": {"exists": False}}
    with MockRegistry() as registry:
        topic.produce(records(registry, name), {"compression.type": "zstd"})
        sections = {
            "events": {"format": name, "registry": {"url": registry.url}},
            "state": {"checkpoint_every": "300ms"},
        }
        daemon = start(write_config(tmp_path, topic, [query], **sections), command=command)
        daemon.wait_records(USERS + 1)
    goal = json.loads(ledger.read_text())["generation"] + 2
    daemon.wait(lambda: json.loads(ledger.read_text())["generation"] >= goal, "two checkpoints")

    found = sum(region.count(b"MARKED-") for region in memory_of(daemon.process.pid))

    assert daemon.metric("panstream_records_rejected_total", reason="malformed") == 1
    assert (found > 0) == (command is UNPROTECTED), found
    daemon.stop()
