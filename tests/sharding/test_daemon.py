"""Sharded workers on Apache Kafka, in ordinary use."""

import json
import time

import pytest
from confluent_kafka import Producer

from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import PANSTREAM, panstream, write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.shards import (
    counting,
    events_by_window,
    held,
    home,
    produce_by_user,
    reported,
    sharded_config,
    users_in,
)


def test_finalize_merges_two_topics_into_one_release_a_window(apache, tmp_path, finalize):
    topic, other = Topic(apache, 3), Topic(apache, 3)
    kafka = {"topics": [topic.name, other.name], "partitioner": "crc32"}
    config = sharded_config(tmp_path, topic, [counting()], kafka=kafka)
    produce_by_user(topic, events(range(300)) + events(range(2), MARCH + DAY), "consistent")
    produce_by_user(other, events(range(100)), "consistent")

    first, second = finalize(config)

    assert events_by_window(topic) == {MARCH: 400, MARCH + DAY: 2}
    assert [item["value"] for item in first["incidence"][:2]] == pytest.approx([200, 100], abs=5)
    assert (first["flags"], users_in(second)) == ([], 2)
    produce_by_user(topic, events(range(300)), "consistent")
    assert finalize(config) == []


def test_live_windows_close_by_the_clock_though_most_shards_are_empty(apache, tmp_path, start):
    topic = Topic(apache, 6)
    query = counting(window="4s", grace="5s")
    daemon = start(sharded_config(tmp_path, topic, [query], kafka={"idle_after": "1s"}))
    daemon.wait_ready()
    produce_by_user(topic, events(["ann"], time.time() // 4 * 4))

    (release,) = daemon.wait_releases(1)

    assert (users_in(release), release["flags"]) == (1, [])
    daemon.wait_metric("panstream_incidence", 1, query="q", k="1")
    assert json.loads(daemon.get("/api/v1/releases")[1])["releases"] == [release]
    daemon.stop()


def test_metrics_and_the_page_follow_the_shards_and_the_merger(apache, tmp_path, start):
    topic = Topic(apache, 4)
    config = sharded_config(tmp_path, topic, [counting()])
    produce_by_user(topic, events(range(100)) + events(range(100), MARCH + DAY))
    first = start(config)
    first.wait_releases(1)
    assert held(first) == set("0123")
    second = start(config, command=PANSTREAM)  # not forked, so it has a hash seed of its own
    second.wait(lambda: len(held(second)) == len(held(first)) == 2, "an even split")

    for daemon in (first, second):
        lags = [
            daemon.metric("panstream_consumer_lag_records", topic=topic.name, partition=str(n))
            for n in range(4)
        ]
        assert {str(n) for n, lag in enumerate(lags) if lag is not None} == held(daemon)
        daemon.wait_ready()
    assert [daemon.metric("panstream_owner") for daemon in (first, second)] == [1, 0]
    assert second.metric("panstream_incidence", query="q", k="1") is None
    assert first.metric("panstream_shard_silence_seconds", shard="3") < 30
    assert "this worker" in first.get("/health")[1]
    assert "another worker" in second.get("/health")[1]
    refused = start(config, "--finalize")
    assert refused.exit_status() == 1
    assert "other workers hold shards" in refused.log

    value = first.metric("panstream_incidence", query="q", k="1")
    first.stop()
    second.wait_metric("panstream_incidence", value, query="q", k="1")
    second.stop()
    assert second.releases == []


def test_a_reload_of_one_worker_binds_the_other_from_the_next_window(
    apache, tmp_path, start, finalize
):
    topic, sink = Topic(apache, 2), tmp_path / "releases.jsonl"
    http = {"enable_reload": True}
    config = sharded_config(tmp_path, topic, [counting()], http=http)
    first = start(config)
    first.wait_log("merging")
    second = start(config)
    second.wait(lambda: len(held(second)) == len(held(first)) == 1, "a shard each")
    produce_by_user(topic, events(range(100), kind="a"))
    first.wait_records(1)

    sinks = [{"type": "file", "path": str(sink)}]
    sharded_config(tmp_path, topic, [counting(where={"kind": "b"})], http=http, sinks=sinks)
    assert first.post("/-/reload")[0] == 200
    first.wait(lambda: held(first), "its shard again")
    (own,) = held(first)
    user = next(user for user in range(100) if home(user, 2) == int(own))
    produce_by_user(topic, events([user], MARCH + DAY, kind="a"))
    first.wait(lambda: len(list(tmp_path.glob("state/shards/plans/plan.*"))) == 2, "a second plan")
    produce_by_user(topic, events(range(100), MARCH + DAY, kind="a"))
    produce_by_user(topic, events(range(30), MARCH + DAY, kind="b"))
    second.wait_log("reads other fields")
    first.wait(sink.exists, "a release in the new sink")

    sharded_config(tmp_path, topic, [counting()], http=http, kafka={"partitioner": "crc32"})
    assert "kafka.partitioner changed, which needs a restart" in first.post("/-/reload")[1]
    first.stop()
    second.stop()
    finalize(sharded_config(tmp_path, topic, [counting()]))
    assert events_by_window(topic) == {MARCH: 100, MARCH + DAY: 30}


@pytest.mark.parametrize("running", [True, False])
def test_an_intrusion_reaches_every_shard(apache, tmp_path, start, finalize, running):
    topic = Topic(apache, 3)
    config = sharded_config(tmp_path, topic, [counting()])
    # Shard 2 opens the window only after the intrusion.
    early = [user for user in range(300) if home(user, 3) < 2]
    produce_by_user(topic, events(early))
    daemon = start(config)
    daemon.wait_records(len(early))
    if not running:
        daemon.stop()

    result = panstream("intrusion", config)
    assert result.returncode == 0, result.stderr
    if running:
        daemon.stop()
    produce_by_user(topic, events(set(range(300)) - set(early), MARCH + HOUR))
    (release,) = finalize(config)

    assert {shard: item["intrusions"] for shard, item in reported(topic)} == {0: 1, 1: 1, 2: 0}
    assert (release["flags"], release["privacy"]["intrusions"]) == (["rerandomised"], 1)
    assert users_in(release) == pytest.approx(300, abs=5)


def test_a_topic_that_is_not_partitioned_by_user_stops_a_first_start(
    apache, tmp_path, start, finalize
):
    topic = Topic(apache, 4)
    topic.produce(events(range(400)))
    config = sharded_config(tmp_path, topic, [counting()])

    refused, checked = start(config), panstream("check", config, "--connect")

    assert (refused.exit_status(), checked.returncode) == (1, 1)
    for text in (refused.log, checked.stderr):
        assert "use `scale: single`, or re-key the topic by user id" in text
    (release,) = finalize(write_config(tmp_path, topic, [counting()]))
    assert users_in(release) == pytest.approx(400, abs=5)
    refused = start(sharded_config(tmp_path, topic, [counting()]))
    assert refused.exit_status() == 1
    assert "was not made under `scale: sharded`" in refused.log


def test_check_names_the_partitioner_that_fits(apache, tmp_path):
    topic = Topic(apache, 5)
    produce_by_user(topic, events(range(200)), "fnv1a")

    wrong = panstream("check", sharded_config(tmp_path, topic, [counting()]), "--connect")
    config = sharded_config(tmp_path, topic, [counting()], kafka={"partitioner": "fnv1a"})
    right = panstream("check", config, "--connect")

    assert (wrong.returncode, right.returncode) == (1, 0)
    assert "They do fit `partitioner: fnv1a`" in wrong.stderr
    assert "200 of the 200 newest events are in the partition" in right.stdout


def test_records_that_come_misplaced_later_are_reported_at_once(apache, tmp_path, start, finalize):
    topic = Topic(apache, 2)
    config = sharded_config(tmp_path, topic, [counting()])
    daemon = start(config)
    daemon.wait_ready()
    topic.produce(events(range(100)), partition=0)

    daemon.wait_log("use `scale: single`, or re-key the topic by user id")
    strays = sum(home(user, 2) for user in range(100))
    daemon.wait_metric("panstream_records_rejected_total", strays, reason="misplaced")
    daemon.stop()
    producer = Producer(topic.settings)
    producer.produce(f"group-{topic.name}.shards", b"junk")
    assert producer.flush(30) == 0
    assert finalize(config)[0]["flags"] == ["partial"]
    assert events_by_window(topic) == {MARCH: 100 - strays}
    refused = start(write_config(tmp_path, topic, [counting()]))
    assert refused.exit_status() == 1
    assert "was not made under `scale: single`" in refused.log


def test_a_worker_with_a_state_folder_of_its_own_is_kept_out(apache, tmp_path, start):
    topic = Topic(apache, 2)
    first = start(sharded_config(tmp_path, topic, [counting()]))
    first.wait_ready()
    (tmp_path / "elsewhere").mkdir()

    refused = start(sharded_config(tmp_path / "elsewhere", topic, [counting()]))
    assert refused.exit_status() == 1
    assert "the folder that all workers share" in refused.log
    state = {"on_missing": "start_fresh"}
    insistent = start(sharded_config(tmp_path / "elsewhere", topic, [counting()], state=state))
    insistent.wait_log("differ in state.dir")

    assert (held(first), held(insistent)) == ({"0", "1"}, set())


def test_topics_of_different_sizes_are_waited_for(apache, tmp_path, start):
    topic, other = Topic(apache, 2), Topic(apache, 3)
    kafka = {"topics": [topic.name, other.name]}
    daemon = start(sharded_config(tmp_path, topic, [counting()], kafka=kafka))

    daemon.wait_log("needs as many partitions in one topic as in another")
    topic.grow(3)
    daemon.wait(lambda: held(daemon) == {"0", "1", "2"}, "three shards")
