"""Asks a broker for a topic's id, which a recreated topic does not share. aiokafka never does."""

import io
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import UnknownTopicOrPartitionError, for_code
from aiokafka.protocol import types
from aiokafka.protocol.api import RequestStruct, Response

_METADATA, _VERSION, _ID_BYTES = 3, 10, 16
_TEXT = types.CompactString("utf-8")
_BROKER = types.Schema(
    *(("id", types.Int32), ("host", _TEXT), ("port", types.Int32), ("rack", _TEXT)),
    tagged_fields=(),
)


class _Id:
    encode = staticmethod(bytes)
    repr = staticmethod(bytes.hex)

    @staticmethod
    def decode(data: io.BytesIO) -> bytes:
        return data.read(_ID_BYTES)


class _MetadataAnswer(Response):  # type: ignore[misc]
    """A metadata response as far as the first topic's id. The rest would take far longer."""

    API_KEY, API_VERSION = _METADATA, _VERSION
    SCHEMA = types.Schema(
        *(("throttle_time_ms", types.Int32), ("brokers", types.CompactArray(_BROKER))),
        *(("cluster", _TEXT), ("controller", types.Int32), ("topics", types.UnsignedVarInt32)),
        *(("error_code", types.Int16), ("name", _TEXT), ("topic_id", _Id)),
    )


class _MetadataQuestion(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _METADATA, _VERSION, _MetadataAnswer
    SCHEMA = types.Schema(
        (
            "topics",
            types.CompactArray(types.Schema(("id", _Id), ("name", _TEXT), tagged_fields=())),
        ),
        *((name, types.Boolean) for name in ("create", "cluster_operations", "topic_operations")),
        tagged_fields=(),
    )

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions[_METADATA]
        if not oldest <= _VERSION <= newest:
            raise NotImplementedError
        return self


async def topic_id(consumer: AIOKafkaConsumer, handle: TopicPartition) -> bytes | None:
    """Asks the partition's leader for the id. Before Kafka 2.8, topics have none."""
    client = consumer._client
    leader = client.cluster.leader_for_partition(handle)
    node = client.get_random_node() if leader in (None, -1) else leader
    question = _MetadataQuestion([(bytes(_ID_BYTES), handle.topic)], False, False, False)
    try:
        answer = await client.send(node, question)
    except NotImplementedError:
        return None
    if answer.error_code == UnknownTopicOrPartitionError.errno:
        raise for_code(answer.error_code)()
    return answer.topic_id if any(answer.topic_id) else None
