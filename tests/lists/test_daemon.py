"""Surveys in a process of their own, on a real broker."""

import os
import re
import signal

import pytest

from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import PANSTREAM, panstream, write_config
from tests.support.inputs.serializers import avro_record, avro_writer
from tests.support.keeper import KeeperProcess
from tests.support.lists import VAST, entries, surveys_of, top, visits
from tests.support.memory.crowd import PEOPLE, the_crowd
from tests.support.memory.intruder import assert_forgets, await_checkpoints
from tests.support.servers.registry import MockRegistry
from tests.support.servers.topics import Topic
from tests.support.shards import held, produce_by_user, sharded_config
from tests.support.wiping import require_wiping


def listed(daemon):
    series = r'(?m)^panstream_distinct_users{.*url="(.*?)"'
    return sorted(re.findall(series, daemon.get("/metrics")[1]))


def test_a_new_leader_is_listed_in_the_next_window_with_a_keeper(apache, tmp_path, start):
    topic = Topic(apache, partitions=1)
    with KeeperProcess(tmp_path) as keeper:
        topic.produce(visits(MARCH, home=100, docs=60, secret=1))
        config = write_config(tmp_path, topic, [top(2)], budget=VAST, keeper=keeper.section)
        daemon = start(config)
        daemon.wait_records(161)
        topic.produce(visits(MARCH + HOUR, launch=200))
        daemon.wait_records(361)
        topic.produce(visits(MARCH + DAY, home=1))
        daemon.wait_records(362)
        topic.produce(visits(MARCH + DAY, home=50, launch=150) + visits(MARCH + 2 * DAY, home=1))
        releases = daemon.wait_releases(4)
        daemon.wait(lambda: listed(daemon) == ["/home", "/launch"], "the series of the new list")
        daemon.stop()
        restarted = start(config)
        restarted.wait(lambda: listed(restarted) == ["/home", "/launch"], "them to come back")
        restarted.stop()

    assert entries(releases) == [{"home": 100, "docs": 60}, {"launch": 150, "home": 50}]
    assert "found 2 values in 161 events" in daemon.log
    assert "secret" not in daemon.log


def test_a_survey_reads_avro_through_the_registry_among_junk(apache, tmp_path, finalize):
    topic = Topic(apache, partitions=1)
    with MockRegistry() as registry:
        write = avro_writer(registry, avro_record(user="string", time="long", url="string"))
        junk = [b"\0" + (900 + number).to_bytes(4) for number in range(300)]
        topic.produce(
            [*map(write, visits(home=100, secret=1)), *junk], {"compression.type": "zstd"}
        )
        events = {"format": "avro", "registry": {"url": registry.url}}
        releases = finalize(write_config(tmp_path, topic, [top()], budget=VAST, events=events))

    assert entries(releases) == [{"home": 100}]


def test_two_workers_share_one_survey_of_all_the_partitions(apache, tmp_path, start, finalize):
    topic = Topic(apache, partitions=4)
    config = sharded_config(tmp_path, topic, [top()], budget=VAST)
    workers = [start(config), start(config)]
    workers[0].wait(lambda: [len(held(worker)) for worker in workers] == [2, 2], "two shards each")
    # No half of the partitions has enough votes for the blog.
    produce_by_user(topic, visits(MARCH, home=100, blog=14))
    workers[0].wait(lambda: sum(w.metric("panstream_records_total") for w in workers) >= 114, "all")
    for worker in workers:
        worker.stop()

    assert entries(finalize(config)) == [{"home": 100, "blog": 10}]
    assert sum(worker.log.count("the survey for its window") for worker in workers) == 1


@pytest.mark.parametrize(
    ("number", "cause"),
    [(signal.SIGKILL, "ended with status -9"), (signal.SIGSTOP, "did not finish within 10 s")],
)
def test_reading_goes_on_when_a_survey_dies_or_hangs(apache, tmp_path, start, number, cause):
    topic = Topic(apache, partitions=1)
    topic.produce(visits(MARCH, home=100))
    daemon = start(write_config(tmp_path, topic, [top()], budget=VAST))
    daemon.wait_records(100)
    topic.produce(visits(MARCH + DAY, home=50, launch=200) + visits(MARCH + 2 * DAY, home=1))
    (pid,) = daemon.wait(lambda: surveys_of(daemon), "a survey")
    os.kill(pid, number)

    assert entries(daemon.wait_releases(2)) == [{"home": 100}, {"home": 50}]
    assert cause in daemon.log
    assert "stopped answering" not in daemon.log
    assert pid not in surveys_of(daemon)
    daemon.stop()


def test_a_survey_leaves_no_id_and_no_rare_value(apache, tmp_path, start):
    require_wiping()
    topic = Topic(apache)
    lists = [
        top(name=form, group_by={"top": {"field": field, "as": form}})
        for field, form in {"country": "lower", "plan": "path", "note": "host"}.items()
    ]
    common = {"country": "DE", "plan": "/pricing", "note": "a.example"}
    topic.produce(the_crowd().events() + [row | common for row in visits(home=100)])
    config = write_config(tmp_path, topic, lists, budget=VAST, state={"checkpoint_every": "1s"})
    daemon = start(config, "--log-level", "debug", command=PANSTREAM)
    daemon.wait_records(PEOPLE + 100)
    await_checkpoints(daemon)

    assert daemon.log.count(f" in {PEOPLE + 100:,} events") == 3
    assert surveys_of(daemon) == []
    assert_forgets(daemon)
    daemon.stop()


@pytest.mark.parametrize(
    ("records", "settings", "kafka", "finding"),
    [
        (500, {}, {}, "Kafka has 500 records for a survey of query 'q'"),
        (20, {}, {}, "the topics hold only 20 records now"),
        (500, {"retention.ms": "600000"}, {}, "records are kept for 10m (retention.ms)"),
        (500, {}, {"trim_source": True}, "kafka.trim_source deletes the records"),
    ],
)
def test_check_says_when_the_topic_keeps_too_little(
    apache, tmp_path, records, settings, kafka, finding
):
    topic = Topic(apache, config=settings)
    topic.produce(visits(home=records))
    config = write_config(tmp_path, topic, [top()], budget=VAST, kafka=kafka)

    done = panstream("check", config, "--connect")

    assert done.returncode == 0, done.stderr
    assert finding in done.stdout + done.stderr
    assert ("keeps too little" in done.stdout + done.stderr) != finding.startswith("Kafka has")
