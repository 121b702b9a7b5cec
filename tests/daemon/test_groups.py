"""Queries with groups, through a daemon."""

import json

from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic

USERS = "panstream_distinct_users"


def grouped(fields, **settings):
    group_by = {"fields": fields, "unit": "user_in_group"} | settings
    return exact(100, group_by=group_by)


def test_groups_are_told_apart_everywhere_and_a_removed_one_leaves_no_series(
    apache, tmp_path, start
):
    topic, output = Topic(apache, partitions=1), Topic(apache, partitions=1)
    sinks = [{"type": "stdout"}, {"type": "kafka", "topic": output.name}]

    def write(*values):
        queries = [grouped({"query": list(values)}, total=True)]
        return write_config(tmp_path, topic, queries, sinks=sinks, http={"enable_reload": True})

    def day(number):
        time_ms = MARCH + number * DAY
        return events(range(3 + number), time_ms, query="a") + events([50], time_ms, query="b")

    def shown():
        labels = [{"group_query": "a"}, {"group_query": "b"}, {}]
        return [daemon.metric(USERS, query="q", **group) for group in labels]

    topic.produce(day(0) + day(1))
    daemon = start(write("a", "b"))
    daemon.wait(lambda: shown() == [3, 1, 4], "each group's series")
    keys = {item.key() for item in output.read(3)}
    assert keys == {b"q", b'q\t{"query":"a"}', b'q\t{"query":"b"}'}

    write("a")
    assert "changed in group_by.fields" in daemon.post("/-/reload")[1]
    assert shown() == [3, None, 4]
    topic.produce(day(2))
    daemon.wait_releases(6)

    assert shown() == [4, None, 5]
    assert len(json.loads(daemon.get("/api/v1/releases?group.query=b")[1])["releases"]) == 2
    daemon.stop()
    daemon = start(write("a"))
    daemon.wait(lambda: shown() == [4, None, 5], "the series to come back")
    daemon.stop()


def test_a_thousand_groups_share_checkpoints(apache, tmp_path, start):
    topic = Topic(apache, partitions=1)
    query = grouped({"shop": list(map(str, range(1000)))})
    topic.produce(events(range(7), shop="999") + events(range(5), MARCH + DAY))
    daemon = start(write_config(tmp_path, topic, [query]))

    releases = daemon.wait_releases(1000)

    assert len({item["group"]["shop"] for item in releases}) == len(releases) == 1000
    assert daemon.metric(USERS, query="q", shop="999") == 7
    assert daemon.get("/metrics")[1].count(f"\n{USERS}{{") == 1000
    assert daemon.get("/")[0] == 200
    daemon.stop()
    assert json.loads((tmp_path / "state/ledger.json").read_text())["generation"] < 15
