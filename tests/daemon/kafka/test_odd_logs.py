"""Logs that Apache Kafka's own cleaner and producers' compression make."""

import json
import re
from pathlib import Path

from confluent_kafka import Producer

from tests.support.core import MARCH, exact
from tests.support.daemon import write_config
from tests.support.exactly import events, incidence
from tests.support.servers.topics import Topic
from tests.support.system import wait_for


def test_markers_that_the_cleaner_emptied_stop_nothing(apache, tmp_path, finalize):
    eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    topic = Topic(apache, partitions=1, config={"cleanup.policy": "compact", **eager})
    producer = Producer(topic.settings | {"transactional.id": topic.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic.name, json.dumps({"user": 0, "time": MARCH}), key=b"aborted")
    producer.flush(60)
    # A successor aborts the transaction, with a marker that the cleaner must keep.
    Producer(topic.settings | {"transactional.id": topic.name}).init_transactions(60)
    topic.produce(events([1]), key=b"kept")

    def emptied():
        topic.produce([b"junk that rolls the segment"], key=b"junk")
        return any(batch.is_control and not batch.count for batch in topic.batches())

    wait_for(emptied, "the cleaner to empty the marker")
    topic.produce(events([2]), key=b"other")

    (release,) = finalize(write_config(tmp_path, topic, [exact(statistics=["incidence"])]))

    assert incidence(release) == {1: 2}


def test_a_small_batch_of_huge_records_is_counted_once_in_little_memory(apache, tmp_path, start):
    topic = Topic(apache, partitions=1)
    one_batch = {"batch.size": 10**9, "message.max.bytes": 10**9, "linger.ms": 60_000}
    large = events(range(400), padding=" " * 900_000) + events([400], padding=" " * 50_000_000)
    topic.produce(large + events([401]), one_batch | {"compression.type": "zstd"})
    assert [batch.count for batch in topic.batches()] == [402]
    query, state = exact(statistics=["incidence"]), {"checkpoint_every": "1s"}
    config = write_config(tmp_path, topic, [query], state=state)

    daemon = start(config)
    daemon.wait_records(402)

    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 300_000
    assert daemon.metric("panstream_records_rejected_total", reason="too_large") == 1
    daemon.stop()
    last = start(config, "--finalize")
    assert last.exit_status() == 0
    assert incidence(last.releases[0]) == {1: 401}
