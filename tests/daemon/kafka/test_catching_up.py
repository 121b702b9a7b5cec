"""A poller that says it has caught up lets its reader rest, and the merger release."""

import asyncio
import time
import types

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher

from panstream.config.kafka import KafkaConfig
from panstream.daemon import poller
from panstream.daemon import source as sources
from panstream.daemon.kafka.connection import connected, make_lone_consumer
from panstream.daemon.kafka.source import KafkaSource
from tests.support.servers.topics import Topic

PARTITIONS = 8


@pytest.fixture
def topic(apache):
    return Topic(apache, PARTITIONS)


@pytest.fixture
async def source(topic):
    client = {"fetch_max_bytes": 1, "fetch_max_wait_ms": 100}
    kafka = KafkaConfig(
        bootstrap_servers=topic.address, topics=topic.name, group_id="unused", client=client
    )
    async with connected(make_lone_consumer(kafka), kafka) as consumer:
        consumer.assign([TopicPartition(topic.name, number) for number in range(PARTITIONS)])
        found = poller.Poller(KafkaSource(consumer, kafka), kafka, hurried=lambda: False)
        await found.extents()
        for partition in found.partitions:
            found.seek(partition, 0)
        yield found


async def position_once_caught_up(source):
    async with asyncio.timeout(30):
        await source.fetch(())
        while not source.caught_up:
            await source.fetch(())
    return sum(source.positions.values())


async def test_a_backlog_is_not_over_because_its_partition_seems_stalled(
    topic, source, monkeypatch
):
    topic.produce([b"record"] * 20, {"batch.num.messages": 1}, partition=0)
    monkeypatch.setattr(poller, "_STALL_MS", -60_000)

    assert await position_once_caught_up(source) == 20


async def test_an_answer_from_the_start_of_a_rest_says_nothing_of_its_end(topic, source):
    await position_once_caught_up(source)
    topic.produce([b"record"])
    source._pace.answered.clear()
    source._pace.asking.set()  # as if a fetch had been on its way
    await source._pace.answered.wait()
    source._pace.asking.clear()
    topic.produce([b"record"] * 4)

    assert await position_once_caught_up(source) == 5


async def test_it_catches_up_after_the_clock_is_set_back(topic, source, monkeypatch):
    await position_once_caught_up(source)
    earlier = types.SimpleNamespace(time=lambda: time.time() - 3600, monotonic=time.monotonic)
    monkeypatch.setattr(fetcher, "time", earlier)
    topic.produce([b"record"] * 5)

    assert await position_once_caught_up(source) == 5


async def test_little_is_fetched_ahead_of_a_slow_reader(topic, source, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_AHEAD_BYTES", 2500)
    for partition in range(PARTITIONS):
        topic.produce([bytes(1000)], partition=partition)
    await source.fetch(())
    await asyncio.sleep(1.5)

    assert len(await source.fetch(())) <= 4
    source.require_answers(1000)
    assert await position_once_caught_up(source) == PARTITIONS
