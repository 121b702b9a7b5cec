"""Where real producers put keys, beside where the shards expect them."""

import asyncio
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import Producer

from panstream.config.events import EventsConfig
from panstream.input.columns import BatchBuilder
from panstream.sharding.windows.engine import partitions_of
from panstream.windows.batch import Needs
from tests.support.needs import missing
from tests.support.servers.apache_kafka import jars
from tests.support.servers.topics import Topic

# Not a power of two, which would hide what becomes of the sign bit.
PARTITIONS = 7
USERS = [*range(100), *(f"{'é用'[n % 2]}{'x' * (n % 23)}{n}" for n in range(200))]
KEYS = [str(user).encode() for user in USERS]


def by_aiokafka(topic):
    async def produce():
        async with AIOKafkaProducer(bootstrap_servers=topic.address) as producer:
            await asyncio.gather(*[await producer.send(topic.name, b"", key) for key in KEYS])

    asyncio.run(produce())


def by_librdkafka(settings, topic):
    producer = Producer(topic.settings | settings)
    for key in KEYS:
        producer.produce(topic.name, b"", key)
    assert producer.flush(60) == 0


def by_java(topic):
    if not shutil.which("javac"):
        missing("the Java producer needs a JDK")
    source = Path(__file__).with_name("KeyedProducer.java")
    command = ["java", "-cp", f"{jars()}/*", source, topic.address, topic.name]
    subprocess.run(command, input=b"\n".join(KEYS), check=True, capture_output=True, timeout=120)


@pytest.mark.parametrize(
    ("partitioner", "produce"),
    [
        pytest.param("murmur2", by_java, id="java"),
        pytest.param("murmur2", by_aiokafka, id="aiokafka"),
        pytest.param("murmur2", partial(by_librdkafka, {"partitioner": "murmur2"}), id="murmur2"),
        pytest.param("crc32", partial(by_librdkafka, {}), id="librdkafka's default"),
        pytest.param("fnv1a", partial(by_librdkafka, {"partitioner": "fnv1a"}), id="fnv1a"),
    ],
)
def test_each_key_is_where_its_user_is_expected(apache, partitioner, produce):
    topic = Topic(apache, PARTITIONS)
    produce(topic)
    found = {message.key(): message.partition() for message in topic.read(len(KEYS))}

    builder = BatchBuilder(EventsConfig(user="user"), Needs(partitioner=partitioner))
    zeros = np.zeros(len(USERS), np.int64)
    batch = builder.build({"user": USERS}, zeros.astype(np.uint8), zeros)
    expected = partitions_of(batch.key_hashes, partitioner, PARTITIONS)

    assert [found[key] for key in KEYS] == expected.tolist()
