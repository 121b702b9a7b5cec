"""A broker inside this process: librdkafka's mock. It keeps only a few megabytes per partition."""

from collections.abc import Iterable
from typing import Self

from panstream.errors import PanstreamError

_SETTINGS = {"test.mock.num.brokers": 1, "compression.type": "zstd", "log_level": 3}
_FLUSH_RECORDS = 20_000


class EmbeddedBroker:
    def __init__(self) -> None:
        try:
            from confluent_kafka import Producer
        except ImportError:
            raise PanstreamError(
                "the demo needs the `demo` extra: in a clone, run pip install '.[demo]'"
            ) from None
        self._producer = Producer(_SETTINGS)
        (broker,) = self._producer.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def create_topic(self, topic: str) -> None:
        # The mock makes a topic of four partitions when it is first asked about one.
        self._producer.list_topics(topic, timeout=10)

    def produce(self, topic: str, records: Iterable[tuple[int, bytes]]) -> None:
        for count, (key, value) in enumerate(records, 1):
            self._producer.produce(topic, value, b"%d" % key)
            if count % _FLUSH_RECORDS == 0:
                self._producer.flush()
        self._producer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self._producer  # the broker lives as long as its producer
