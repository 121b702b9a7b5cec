"""Events in, releases out, through a broker."""

import csv
import gzip
import time

import numpy as np
import pytest

from tests.support.core import DAY, HOUR, MARCH, exact
from tests.support.daemon import json_lines, write_config
from tests.support.exactly import events, users
from tests.support.inputs import movietweetings
from tests.support.servers.topics import Topic


def test_movietweetings(broker, real_log, tmp_path, finalize):
    topic = Topic(broker)
    with gzip.open(real_log(movietweetings.FILE), "rt") as file:
        topic.produce(csv.DictReader(file), {"compression.type": "zstd"})
    releases = []
    for run in ("first", "second"):
        (tmp_path / run).mkdir()
        sections = {"events": movietweetings.EVENTS, "kafka": {"group_id": run + topic.name}}
        releases += finalize(
            write_config(tmp_path / run, topic, [movietweetings.QUERY], **sections)
        )

    first, second = releases
    movietweetings.check(first)
    movietweetings.check(second)
    assert first["incidence"] != second["incidence"]


def test_several_queries_reach_every_sink(broker, tmp_path, finalize):
    topic, output = Topic(broker), Topic(broker)
    topic.produce(
        events(range(30), MARCH, kind="sale")
        + events(range(20, 60), MARCH + HOUR, kind="view")
        + events(range(7), MARCH + DAY, kind="sale")
    )
    queries = [exact(name="daily"), exact(name="sales", window="1mo", where={"kind": "sale"})]
    sinks = [
        {"type": "stdout"},
        {"type": "file", "path": "out/releases.jsonl"},
        {"type": "kafka", "topic": output.name},
    ]

    releases = finalize(write_config(tmp_path, topic, queries, sinks=sinks))

    assert [(item["query"], item["window"]["end"]) for item in releases] == [
        ("daily", "2026-03-02T00:00:00Z"),
        ("daily", "2026-03-03T00:00:00Z"),
        ("sales", "2026-04-01T00:00:00Z"),
    ]
    assert users(releases) == [60, 7, 30]
    lines = (tmp_path / "out/releases.jsonl").read_text()
    assert json_lines(lines) == releases
    assert sorted(item.value().decode() for item in output.read(3)) == sorted(lines.splitlines())


def test_a_backfill_gives_the_interim_releases_of_a_live_run(broker, tmp_path, finalize):
    topic = Topic(broker)
    # One user a minute for three days, but a partition is produced only after the one before it.
    for partition in range(4):
        minutes = range(partition, 3 * 1440, 4)
        topic.produce(
            ({"user": m, "time": MARCH + m * 60_000} for m in minutes), partition=partition
        )

    releases = finalize(write_config(tmp_path, topic, [exact(5000, publish_every="8h")]))

    assert users(releases) == pytest.approx([480, 960, 1440] * 3, abs=1)
    assert [item["sequence"] for item in releases] == [1, 2, 3] * 3
    assert [item["final"] for item in releases] == [False, False, True] * 3
    assert releases[0]["as_of"] == "2026-03-01T08:00:00Z"
    spent = [item["privacy"]["released"] for item in releases[:3]]
    assert spent[0] < spent[1] < spent[2] <= 100 - releases[2]["privacy"]["state"]


def test_the_clock_closes_a_window_when_traffic_stops(broker, tmp_path, start):
    topic = Topic(broker)
    topic.produce(events(range(25), time.time() // 2 * 2), partition=0)
    query = exact(window="2s", grace="1s")
    daemon = start(write_config(tmp_path, topic, [query], kafka={"idle_after": "1s"}))

    (release,) = daemon.wait_releases(1)

    assert (users([release]), release["final"], release["flags"]) == ([25], True, [])
    assert daemon.metric("panstream_distinct_users", query="q") == 25
    daemon.stop()


def test_bad_records_are_counted_by_reason_and_never_logged(broker, tmp_path, start):
    topic = Topic(broker)
    bad = {
        "tombstone": [None],
        "empty": [b""],
        "malformed": [b'{"user": "SECRET", "ti', b"\xffSECRET\x00", b'["SECRET"]'],
        "no_user": [{"time": MARCH, "note": "SECRET"}, {"user": "undefined", "time": MARCH}],
        "bad_time": [{"user": "SECRET", "time": "SECRET"}],
        "future": [{"user": "SECRET", "time": "2099-01-01T00:00:00Z"}],
    }
    junk = [record for records in bad.values() for record in records]
    topic.produce(events(range(5)) + junk + events(range(5, 10)), partition=0)
    for partition in range(4):
        topic.produce(events([1], MARCH + DAY), partition=partition)
    daemon = start(write_config(tmp_path, topic, [exact()]), "--log-level", "debug")
    assert users(daemon.wait_releases(1)) == [10]

    topic.produce(events(["SECRET"], MARCH))
    daemon.wait_records(10 + len(junk) + 4 + 1)

    for reason, records in (bad | {"late": [...]}).items():
        assert daemon.metric("panstream_records_rejected_total", reason=reason) == len(records)
    metrics = daemon.get("/metrics")[1]
    daemon.stop()
    assert "SECRET" not in daemon.log + metrics
    assert "rejected 10 " in daemon.log


def test_a_wrong_user_field_gets_a_warning_that_names_the_setting(broker, tmp_path, start):
    topic = Topic(broker)
    topic.produce(events(range(10)))
    daemon = start(
        write_config(tmp_path, topic, [exact()], events={"user": "userId"}), "--finalize"
    )

    assert daemon.exit_status() == 0
    assert "10 of 10 records were rejected as no_user: check events.user" in daemon.log


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_records_with_the_id_in_the_key_and_kafkas_time(
    broker, tmp_path, finalize, codec
):
    topic = Topic(broker)
    for user in (3, 5):
        filler = [{"padding": "x" * 200}] * 50
        topic.produce(filler, {"compression.type": codec}, key=b"%d" % user, timestamp=MARCH)
    config = write_config(tmp_path, topic, [exact()], events={"user": "$key", "time": None})

    (release,) = finalize(config)

    assert (users([release]), release["window"]["start"]) == ([2], "2026-03-01T00:00:00Z")


def test_a_true_pbd_fits(broker, tmp_path, start):
    topic = Topic(broker)
    coins = np.random.default_rng(1).random((20_000, 4)) < [0.9, 0.6, 0.4, 0.2]
    topic.produce(events(np.nonzero(coins)[0].tolist()), {"compression.type": "zstd"})
    queries = [{"name": n, "window": "1d", "epsilon": 8, "expected_users": 20_000} for n in "abc"]
    daemon = start(write_config(tmp_path, topic, queries), "--finalize")

    # At this epsilon the whole interval of the distance is far below the limit.
    assert any(release["pbd"]["fits"] for release in daemon.wait_releases(3))
