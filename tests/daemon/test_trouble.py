"""The broker, the topic, the disk or a sink misbehaves."""

import signal
import socket
import time

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import Producer

from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import block_checkpoints, json_lines, write_config
from tests.support.exactly import events, incidence, users
from tests.support.servers.topics import Topic


def test_an_unreachable_broker_is_named_and_retried(nowhere, tmp_path, start):
    daemon = start(write_config(tmp_path, nowhere, [exact()]))

    daemon.wait_log(f"cannot reach Kafka at {nowhere.address}: no broker accepted a connection")

    assert daemon.get("/-/healthy")[0] == 200
    status, text = daemon.get("/-/ready")
    assert status == 503
    assert nowhere.address in text
    with socket.create_server(("127.0.0.1", int(nowhere.address.split(":")[1]))) as server:
        server.settimeout(30)
        server.accept()[0].close()  # it tries again
    daemon.stop()


def test_a_port_in_use_is_named(nowhere, tmp_path, start):
    with socket.create_server(("127.0.0.1", 0)) as server:
        listen = f"127.0.0.1:{server.getsockname()[1]}"
        daemon = start(write_config(tmp_path, nowhere, [exact()], http={"listen": listen}))

        assert daemon.exit_status() == 1
        assert f"cannot listen on {listen} (http.listen)" in daemon.log


def test_a_missing_topic_is_awaited_not_created(apache, tmp_path, start):
    topic = Topic(apache)
    topic.delete()
    daemon = start(write_config(tmp_path, topic, [exact()]))
    daemon.wait_log(f"topic {topic.name} does not exist")

    topic.create(partitions=2)
    topic.produce(events(range(3)))

    daemon.wait_records(3)
    daemon.stop()


def test_an_outage_is_not_silence(own_kafka, tmp_path, start):
    topic = Topic(own_kafka, partitions=1)
    begin = time.time()
    window = {"start": "2020-01-01", "end": time.strftime("%FT%TZ", time.gmtime(begin + 8))}
    query = exact(window=window, statistics=["incidence"])
    topic.produce(events(range(10), begin))
    daemon = start(write_config(tmp_path, topic, [query], kafka={"idle_after": "12s"}))
    daemon.wait_records(10)
    idle_at = time.time() + 12

    own_kafka.stop()
    try:
        daemon.wait(lambda: daemon.get("/-/ready")[0] == 503, "the outage to be noticed")
        time.sleep(max(0, idle_at + 1 - time.time()))  # past the window's end and `idle_after`
        assert daemon.get("/-/healthy")[0] == 200
    finally:
        own_kafka.start()
    topic.produce(events(range(5, 20), begin))
    daemon.wait_records(25)
    write_config(tmp_path, topic, [query], kafka={"idle_after": "1s"})
    daemon.process.send_signal(signal.SIGHUP)

    (release,) = daemon.wait_releases(1)
    assert (incidence(release), release["flags"]) == ({1: 15, 2: 5}, ["partial"])
    daemon.stop()


def test_aborted_transactions_are_not_counted(apache, tmp_path, finalize):
    topic = Topic(apache, partitions=1)
    producer = Producer(topic.settings | {"transactional.id": topic.name})
    producer.init_transactions(60)
    endings = [producer.commit_transaction, producer.abort_transaction] * 2
    for number, end in enumerate(endings):
        producer.begin_transaction()
        producer.produce(topic.name, b'{"user": %d, "time": %d}' % (number, MARCH))
        producer.flush(60)
        end(60)

    assert users(finalize(write_config(tmp_path, topic, [exact()]))) == [2]


@pytest.mark.parametrize("codec", [None, "gzip"])
async def test_a_header_key_that_is_not_utf8_stops_nothing(
    apache, tmp_path, finalize, monkeypatch, codec
):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    for module in ("producer", "message_accumulator"):  # the compiled builder would refuse it
        builder = f"aiokafka.producer.{module}.DefaultRecordBatchBuilder"
        monkeypatch.setattr(builder, _DefaultRecordBatchBuilderPy)
    topic = Topic(apache, partitions=1)
    topic.produce(events(range(10)))
    options = {"bootstrap_servers": apache.address, "compression_type": codec, "linger_ms": 100}
    async with AIOKafkaProducer(**options) as producer:
        for user in range(10, 20):
            headers = [(NotUtf8("ab"), b"")] if user == 14 else []
            await producer.send(
                topic.name, b'{"user":%d,"time":%d}' % (user, MARCH), headers=headers
            )
    topic.produce(events(range(20, 30)))

    (release,) = finalize(write_config(tmp_path, topic, [exact(statistics=["incidence"])]))

    assert incidence(release) == {1: 30}


def read_some_and_stop(start, config, topic):
    topic.produce(events(range(10)))
    daemon = start(config)
    daemon.wait_records(10)
    daemon.stop()


def test_retention_overtaking_the_consumer_is_flagged(apache, tmp_path, start, finalize):
    topic = Topic(apache, partitions=1)
    config = write_config(tmp_path, topic, [exact()])
    read_some_and_stop(start, config, topic)
    topic.produce(events(range(10, 30), MARCH + 1), timestamp=MARCH + 1)
    topic.produce(events(range(4), MARCH + DAY))
    topic.delete_before(0, 25)

    releases = finalize(config)

    assert users(releases) == [15, 4]
    assert [release["flags"] for release in releases] == [["data_loss"], []]


@pytest.mark.parametrize("refilled_with", [3, 40])
def test_a_recreated_topic_stops_for_the_operator(apache, tmp_path, start, finalize, refilled_with):
    topic = Topic(apache, partitions=1)
    read_some_and_stop(start, write_config(tmp_path, topic, [exact()]), topic)
    topic.delete()
    topic.create(partitions=1)
    topic.produce(events(range(100, 100 + refilled_with), MARCH + 1))

    refused = start(write_config(tmp_path, topic, [exact()]))
    assert refused.exit_status() == 1
    assert "recreated or truncated" in refused.log

    config = write_config(tmp_path, topic, [exact()], state={"on_missing": "start_fresh"})
    (release,) = finalize(config)
    assert (users([release]), release["flags"]) == ([10 + refilled_with], ["data_loss"])


def test_a_window_waits_for_a_partition_added_to_it(apache, tmp_path, start):
    topic = Topic(apache, partitions=1)
    daemon = start(write_config(tmp_path, topic, [exact()]))
    topic.produce(events(range(10)))
    daemon.wait_records(10)

    topic.grow(2)
    topic.produce(events(range(10, 15)) + events([1], MARCH + DAY), partition=1)
    topic.produce(events([1], MARCH + DAY), partition=0)

    assert users(daemon.wait_releases(1)) == [15]
    daemon.stop()


def test_nothing_is_published_while_checkpoints_fail(broker, tmp_path, start):
    topic = Topic(broker)
    daemon = start(write_config(tmp_path, topic, [exact()]))
    daemon.wait_ready()
    obstacle = block_checkpoints(tmp_path / "state")
    for partition in range(4):
        topic.produce(events([partition]) + events([9], MARCH + DAY), partition=partition)

    daemon.wait(lambda: daemon.metric("panstream_checkpoint_failures_total") >= 2, "failures")
    assert daemon.releases == []
    assert daemon.metric("panstream_distinct_users", query="q") is None
    assert daemon.get("/-/ready")[0] == 503
    assert "cannot write a checkpoint" in daemon.log

    obstacle.rmdir()
    assert users(daemon.wait_releases(1)) == [4]
    daemon.wait_ready()
    daemon.stop()


def test_a_failing_sink_gets_the_same_bytes_after_a_restart(apache, tmp_path, start):
    topic, blocked = Topic(apache, partitions=1), tmp_path / "releases.jsonl"
    blocked.mkdir()
    sinks = [{"type": "file", "path": blocked.name}, {"type": "stdout"}]
    query = {"name": "q", "window": "1d", "grace": "0s", "epsilon": 1, "expected_users": 100}
    config = write_config(tmp_path, topic, [query], sinks=sinks)
    topic.produce(events(range(100)) + events([1], MARCH + DAY))
    first = start(config)
    printed = first.wait_releases(1)
    first.wait_log(f"sink file {blocked}")
    first.wait(lambda: first.metric("panstream_releases_unsent") == 1, "the backlog to show")
    first.stop()

    blocked.rmdir()
    second = start(config)
    second.wait(lambda: blocked.exists() and blocked.read_text(), "the file sink")

    assert json_lines(blocked.read_text()) == printed
    assert second.metric("panstream_distinct_users", query="q") == users(printed)[0]
    second.stop()
    assert second.releases == []
