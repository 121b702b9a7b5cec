"""The group's offsets expose a stale state folder, so no error may pass for their absence."""

import asyncio
from unittest import mock

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import CoordinatorLoadInProgressError, NotCoordinatorForGroupError

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError, connected, make_consumer
from panstream.daemon.kafka.patches.internals import report_unhandled
from panstream.daemon.kafka.source import KafkaCommits
from panstream.windows.partitions import Partition
from tests.support.servers.topics import Topic


@pytest.mark.parametrize(
    "code", [CoordinatorLoadInProgressError.errno, NotCoordinatorForGroupError.errno, 0]
)
def test_an_answer_without_partitions_is_an_outage(apache, code):
    topic = Topic(apache, 2)
    topic.reset_group(topic.name, 7)
    kafka = KafkaConfig(bootstrap_servers=topic.address, topics=topic.name, group_id=topic.name)

    async def ask():
        async with connected(make_consumer(kafka), kafka) as consumer:
            consumer.subscribe([topic.name])
            while TopicPartition(topic.name, 0) not in consumer.assignment():
                await asyncio.sleep(0.05)
            partitions = [Partition(*handle) for handle in consumer.assignment()]
            source, send = (
                KafkaCommits(consumer, kafka, partitions),
                consumer._coordinator._send_req,
            )
            assert await source.committed() == {Partition(topic.name, 0): (7, "")}

            async def emptied(request):
                response = await send(request)
                if hasattr(response, "topics"):
                    response.topics, response.error_code = [], code
                return response

            consumer._coordinator._send_req = emptied
            with pytest.raises(KafkaUnavailableError, match="cannot read the group's offsets"):
                await source.committed()

    asyncio.run(ask())


@pytest.mark.parametrize("error", [NotCoordinatorForGroupError(), ValueError()])
async def test_a_commit_that_was_given_up_on_logs_only_faults_that_are_not_kafkas(error, caplog):
    task = asyncio.create_task(GroupCoordinator._do_commit_offsets(mock.Mock(), None, {}))
    await task

    report_unhandled(task.get_loop(), {"message": "lost", "future": task, "exception": error})

    assert ("lost" in caplog.text) == isinstance(error, ValueError)
