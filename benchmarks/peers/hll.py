"""The peer: confluent-kafka and a DataSketches HLL. No privacy, windows or checkpoints."""

import sys
import uuid
from collections.abc import Callable
from typing import Any

import orjson
from confluent_kafka import Consumer
from datasketches import hll_sketch

Count = Callable[[list[Any], Any], int]


def count_users(address: str, topic: str, events: int, count: Count) -> float:
    group = uuid.uuid4().hex
    settings = {"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest"}
    # By default it rests for a second whenever its queue is full, which is no fair race.
    consumer, sketch = Consumer({**settings, "fetch.queue.backoff.ms": 10}), hll_sketch(12)
    consumer.subscribe([topic])
    while events > 0:
        events -= count(consumer.consume(10_000, 0.1), sketch)
    consumer.close()
    return float(sketch.get_estimate())


def counter(format_: str = "json", registry_url: str = "") -> Count:
    """JSON is read by orjson, and the others by confluent-kafka's own deserializers."""
    if format_ == "wrapped":
        return _count_wrapped
    read: Any = orjson.loads if format_ in ("json", "product") else _reader(format_, registry_url)
    name = "user_id" if format_ == "product" else "user"

    def count(messages: list[Any], sketch: Any) -> int:
        if format_ == "protobuf":
            for message in messages:
                sketch.update(read(message.value()).user)
        else:
            for message in messages:
                sketch.update(read(message.value())[name])
        return len(messages)

    return count


def _count_wrapped(messages: list[Any], sketch: Any) -> int:
    events = [event for message in messages for event in orjson.loads(message.value())["batch"]]
    for event in events:
        sketch.update(event["user"])
    return len(events)


def _reader(format_: str, registry_url: str) -> Callable[[bytes], Any]:
    from confluent_kafka.schema_registry import SchemaRegistryClient, avro, protobuf

    from benchmarks.workloads import PROTO
    from tests.support.inputs.serializers import VALUE, message_class

    read: Any
    if format_ == "avro":
        read = avro.AvroDeserializer(SchemaRegistryClient({"url": registry_url}))
    else:
        read = protobuf.ProtobufDeserializer(message_class(PROTO, "Event"))
    return lambda value: read(value, VALUE)


if __name__ == "__main__":
    print(count_users(sys.argv[1], sys.argv[2], int(sys.argv[3]), counter(*sys.argv[4:])))
