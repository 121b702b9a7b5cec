"""A topic on a test broker, written with confluent-kafka: another client than the daemon's."""

import asyncio
import json
import uuid
from contextlib import closing

from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.fetch import FetchRequest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from panstream.cli.demo.broker import EmbeddedBroker
from panstream.daemon.kafka.record_batches import raw_batches
from tests.support.system import wait_for


class Topic:
    def __init__(self, broker, partitions=4, name=None, config=None):
        self.address = broker.address
        self.name = name or f"topic-{uuid.uuid4().hex[:12]}"
        self.settings = {"bootstrap.servers": broker.address, "log_level": 0}
        if isinstance(broker, EmbeddedBroker):
            broker.create_topic(self.name)
        else:
            self.create(partitions, config)

    def create(self, partitions, config=None):
        admin = AdminClient(self.settings)
        topic = NewTopic(self.name, partitions, config=config or {})
        admin.create_topics([topic])[self.name].result(60)
        self._await_partitions(partitions)

    def delete(self):
        admin = AdminClient(self.settings)
        admin.delete_topics([self.name])[self.name].result(60)
        self._await_partitions(0)

    def grow(self, partitions):
        admin = AdminClient(self.settings)
        admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result(60)
        self._await_partitions(partitions)

    def delete_before(self, partition, offset):
        admin = AdminClient(self.settings)
        for future in admin.delete_records([TopicPartition(self.name, partition, offset)]).values():
            future.result(60)

    def _await_partitions(self, count):
        admin = AdminClient(self.settings)

        def partitions():
            topic = admin.list_topics(timeout=10).topics.get(self.name)
            return len(topic.partitions) if topic else 0

        wait_for(lambda: partitions() == count, f"{count} partitions")

    def producer(self, settings):
        """Connects first. Or else an idempotent one waits half a second to ask for its id."""
        producer = Producer(self.settings | settings)
        producer.cluster_id(30)
        return producer

    def produce(self, values, settings=None, **options):
        """Dictionaries go as JSON. Without a `partition`, records are spread over them all."""
        base = {"enable.idempotence": True, "sticky.partitioning.linger.ms": 0, "linger.ms": 20}
        producer, failures = self.producer(base | (settings or {})), []
        for count, value in enumerate(values, 1):
            data = json.dumps(value).encode() if isinstance(value, dict) else value
            report = lambda error, _: error and failures.append(error)  # noqa: E731
            producer.produce(self.name, data, on_delivery=report, **options)
            if count % 50_000 == 0:
                producer.flush(60)
        assert producer.flush(60) == 0
        assert not failures

    def offsets(self, partition=0):
        """The log's first offset and its end."""
        with closing(Consumer(self.settings | {"group.id": "unused"})) as consumer:
            return consumer.get_watermark_offsets(TopicPartition(self.name, partition), 30)

    def batches(self):
        """The first batches of partition 0, as the broker stores them."""

        async def fetch():
            client = AIOKafkaClient(bootstrap_servers=self.address)
            await client.bootstrap()
            try:
                request = FetchRequest(0, 0, 1 << 20, 0, [(self.name, [(0, 0, 1 << 20)])])
                return await client.send(client.get_random_node(), request)
            finally:
                await client.close()

        found = asyncio.run(fetch()).topics[0][1][0][-1]
        # The daemon's patches may have been applied in this process.
        return raw_batches(found) if isinstance(found, bytes) else raw_batches(*found)

    def committed(self, group):
        with closing(Consumer(self.settings | {"group.id": group})) as consumer:
            return consumer.committed([TopicPartition(self.name, 0)], 30)[0].offset

    def reset_group(self, group, offset):
        with closing(Consumer(self.settings | {"group.id": group})) as consumer:
            consumer.commit(offsets=[TopicPartition(self.name, 0, offset)], asynchronous=False)

    def read(self, count):
        settings = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
        consumer, messages = Consumer(self.settings | settings), []
        try:
            partitions = consumer.list_topics(self.name, 30).topics[self.name].partitions
            consumer.assign([TopicPartition(self.name, number) for number in partitions])
            wait_for(
                lambda: messages.extend(consumer.consume(100, 0.2)) or len(messages) >= count,
                f"{count} records in {self.name}",
            )
        finally:
            consumer.close()
        return messages
