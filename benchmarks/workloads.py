"""The events that the speed and memory benchmarks read, and how they get into Kafka."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from confluent_kafka import Producer

from tests.support.inputs.serializers import (
    avro_record,
    avro_writer,
    message_class,
    protobuf_writer,
)
from tests.support.servers.topics import Topic

USERS = 1_000_000
PARTITIONS = 48
START_MS, DAY_MS = 1_772_323_200_000, 86_400_000
KINDS = ("page_view", "page_view", "page_view", "click", "search", "sign_in", "share", "purchase")
COUNTRIES = ("BR", "DE", "FR", "IN", "JP", "US")
FEATURES = tuple(f"f{number}" for number in range(20))
STEPS = ("opened", "registered", "connected", "finished")
EVENTS_PER_WRAPPER = 10
PROTO = {
    "event.proto": """syntax = "proto3";
        message Event { string user = 1; int64 time = 2; string event = 3; string path = 4; }"""
}

_STEP = 100_000
_USER = re.compile(rb"user-\d{12}")
_EVENT = b'{"user":"user-%012d","time":%b,"event":"%b","path":"/docs/guide/page/%04d"%b}'
_PRODUCT_EVENT = (
    b'{"user_id":"user-%012d","timestamp":"%b","event":"%b","country":"%b","feature":"%b",'
    b'"amount":%d.5,"signed_up":"2026-02-%02d"%b}'
)
_ITEM = b'{"sku":"%032x","name":"Item \\"%d\\"","price":%d.99,"in_stock":true}'
_BROWSER = b"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0"

Row = tuple[int, bytes, bytes, int]


def rows(
    count: int, *, users: int = USERS, first_day: int = 0, days: int = 1, iso: bool = False
) -> Iterator[Row]:
    """User, time, kind and page. Every user comes once, and then they come at random.

    Each `first_day` has users of its own.
    """
    generator, kinds = np.random.default_rng(0), np.array(KINDS, "S")
    for first in range(0, count, _STEP):
        numbers = np.arange(first, min(first + _STEP, count))
        size = numbers.size
        # A hundredth of a second either way keeps the events from being in perfect order.
        times_ms = START_MS + first_day * DAY_MS + numbers * (days * DAY_MS - 20) // count
        times_ms += generator.integers(20, size=size)
        times = np.datetime_as_string(times_ms.view("M8[ms]"), timezone="UTC") if iso else times_ms
        ids = np.where(numbers < users, numbers, generator.integers(users, size=size))
        yield from zip(
            (ids + first_day * users).tolist(),
            times.astype("S24").tolist(),
            generator.choice(kinds, size).tolist(),
            generator.integers(10_000, size=size).tolist(),
            strict=True,
        )


def json_events(source: Iterable[Row], extras: Sequence[bytes] = (b"",)) -> Iterator[bytes]:
    """About 100 bytes each, or 1,000 with `contexts`."""
    for (user, time, kind, page), extra in zip(source, itertools.cycle(extras), strict=False):
        yield _EVENT % (user, time if time.isdigit() else b'"%b"' % time, kind, page, extra)


def product_events(count: int, *, first_day: int = 0, days: int = 1) -> Iterator[bytes]:
    """About 1,000 bytes each, from 100,000 users."""
    extras = itertools.cycle(contexts())
    countries, features, steps = (
        [text.encode() for text in texts] for texts in (COUNTRIES, FEATURES, STEPS)
    )
    for user, time, kind, page in rows(
        count, users=100_000, first_day=first_day, days=days, iso=True
    ):
        event = steps[page % 4] if kind == b"page_view" else kind
        about = countries[user % 6], features[page % 20], page % 90, 1 + user % 28
        yield _PRODUCT_EVENT % (user, time, event, *about, next(extras))


def wrapped(source: Iterator[Row]) -> Iterator[bytes]:
    """As a device sends them: each record has some events of one user."""
    while some := list(itertools.islice(source, EVENTS_PER_WRAPPER)):
        yield b'{"batch":[%b]}' % b",".join(json_events((some[0][0], *row[1:]) for row in some))


def avro(registry: Any, count: int) -> Iterator[bytes]:
    schema = avro_record(user="string", time="long", event="string", path="string")
    return map(avro_writer(registry, schema), map(orjson.loads, json_events(rows(count))))


def protobuf(registry: Any, count: int) -> Iterator[bytes]:
    write = protobuf_writer(registry, message_class(PROTO, "Event"))
    return map(write, map(orjson.loads, json_events(rows(count))))


def contexts(*, varied: bool = False) -> list[bytes]:
    """Nested fields that no consumer wants. If `varied`, they come in hundreds of shapes."""
    generator, found = np.random.default_rng(0), []
    for number in range(1000):
        count = generator.integers(1, 15) if varied else 8
        skus = [int.from_bytes(generator.bytes(16)) for _ in range(count)]
        cart = b",".join(_ITEM % (sku, number, number % 90) for sku in skus)
        traits = b"".join(b'"trait%d":1,' % n for n in range(10 * varied) if generator.integers(2))
        found.append(b',"context":{"browser":"%b",%b"cart":[%b]}' % (_BROWSER, traits, cart))
    return found


def user_of(event: bytes) -> bytes:
    """In any of the formats."""
    return bytes(_USER.findall(event, 0, 64)[0])


def write_csv(path: Path, source: Iterable[Row]) -> None:
    with path.open("wb") as file:
        file.write(b"user,time,event,path\n")
        file.writelines(b"user-%012d,%b,%b,/docs/guide/page/%04d\n" % row for row in source)


@contextlib.contextmanager
def loaded(
    kafka: Any, events: Iterable[bytes], settings: dict[str, Any] | None = None
) -> Iterator[Topic]:
    """A topic that has these events, and is deleted afterwards."""
    topic = Topic(kafka, PARTITIONS, config={"file.delete.delay.ms": "0"})
    load(topic, events, settings)
    yield topic
    topic.delete()


def load(topic: Topic, events: Iterable[bytes], settings: dict[str, Any] | None = None) -> None:
    """In batches of up to 64 KiB, each event keyed by its user."""
    failures: list[object] = []
    sending = {
        "batch.size": 64 << 10,
        "linger.ms": 1000,
        "enable.idempotence": True,
        "partitioner": "murmur2",
    }
    reporting = {
        "delivery.report.only.error": True,
        "on_delivery": lambda error, _: failures.append(error),
    }
    producer = Producer(topic.settings | sending | reporting | (settings or {}))
    for sent, event in enumerate(events, 1):
        producer.produce(topic.name, event, user_of(event))
        if sent % 50_000 == 0:
            producer.flush()
    producer.flush()
    if failures:
        raise SystemExit(f"Kafka did not take every event: {failures[0]}")
