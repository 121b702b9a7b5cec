"""A whole report on one budget, through the real daemon."""

import json
import signal

import pytest

from tests.support.core import DAY, HOUR, MARCH, nearly_exact
from tests.support.daemon import json_lines, panstream, write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.shards import produce_by_user, sharded_config

VAST = {"epsilon": 1e6, "period": "1y"}
QUERIES = [
    nearly_exact(statistics=["distinct_users", "growth"], grace="1h", provisional_after="10m"),
    nearly_exact(name="two days", window="2d"),
    nearly_exact(name="spent", statistics=["amount"], amount={"field": "paid", "cap": 10}),
    nearly_exact(name="cohorts", group_by={"cohort": {"field": "since", "ages": [0, 1]}}),
]
RATIOS = [{"name": "sticky", "of": "q", "to": "two days"}]
# Windows of two days begin here.
START = MARCH + DAY


def day(number):
    """Half of a day's thousand users are new."""
    first, time_ms = 500 * number, START + number * DAY
    old = events(range(first, first + 500), time_ms + HOUR // 2, paid=5, since=time_ms - DAY)
    return old + events(range(first + 500, first + 1000), time_ms + 2 * HOUR, paid=5, since=time_ms)


@pytest.mark.parametrize("write", [write_config, sharded_config], ids=["single", "sharded"])
def test_the_answers_span_a_restart(apache, tmp_path, start, write):
    topic = Topic(apache, partitions=2)
    config = write(tmp_path, topic, QUERIES, budget=VAST, ratios=RATIOS)
    produce_by_user(topic, day(0) + day(1))
    first = start(config)
    first.wait_records(2000)
    first.wait(lambda: any(r["query"] == "q" and r["final"] for r in first.releases), "a day")
    first.stop()
    produce_by_user(topic, day(2))

    second = start(config)
    second.wait(lambda: any(item["query"] == "sticky" for item in second.releases), "the ratio")
    second.wait(lambda: second.metric("panstream_ratio", query="sticky"), "its metric")

    def last(name, **more):
        wanted = ({"query": name, "final": True} | more).items()
        return [item for item in second.releases if wanted <= item.items()][-1]

    assert second.metric("panstream_growth_retention", query="q") == pytest.approx(0.5, abs=0.03)
    assert 0 < second.metric("panstream_budget_spent_epsilon") <= 1e6
    assert last("q", final=False)["distinct_users"]["value"] == pytest.approx(1000, abs=25)
    assert last("q")["growth"]["lost"]["value"] == pytest.approx(500, abs=25)
    assert last("q")["sample"] == 1
    assert last("sticky")["ratio"]["value"] == pytest.approx(2 / 3, abs=0.03)
    assert last("spent")["amount"]["total"]["value"] == pytest.approx(5000, rel=0.25)
    assert last("cohorts", group={"age": "1"})["retention"]["value"] > 0.95
    assert {flag for item in second.releases for flag in item["flags"]} <= {"below_noise"}
    second.stop()


@pytest.mark.parametrize("write", [write_config, sharded_config], ids=["single", "sharded"])
def test_a_window_reads_lists_patterns_and_versions_alike_after_a_restart(
    apache, tmp_path, start, write
):
    where = {"url": {"like": "/paid*"}, "tags": {"has": "web"}, "app": {"gte": "1.9.0"}}
    amount = {"field": ["total", "items.*.cents"], "scale": 0.01, "cap": 30}
    query = nearly_exact(where=where, amount=amount, statistics=["distinct_users", "amount"])
    order = {"url": "/Paid?n=1", "tags": ["web"], "app": "1.10", "items": [{"cents": "1,200"}] * 2}
    topic = Topic(apache, partitions=2)
    config = write(tmp_path, topic, [query], budget=VAST)
    produce_by_user(topic, events(range(500), START, **order))
    first = start(config)
    first.wait_records(500)
    first.stop()
    # The open window keeps its own filter and fields, though the config now names none of them.
    write(tmp_path, topic, [nearly_exact()], budget=VAST)
    old = events(range(1000, 1500), START + HOUR, **order | {"app": "1.8.9"})
    produce_by_user(topic, events(range(500, 1000), START + HOUR, **order) + old)
    produce_by_user(topic, events(range(20), START + 2 * DAY))

    second = start(config)
    second.wait(lambda: second.releases, "the day")

    assert second.releases[0]["distinct_users"]["value"] == pytest.approx(1000, abs=220)
    assert second.releases[0]["amount"]["total"]["value"] == pytest.approx(24_000, rel=0.25)
    second.stop()


def test_a_rename_cannot_overspend_and_reading_goes_on(broker, tmp_path, start):
    topic, month = Topic(broker), {"start": "2026-03-01", "end": "2026-04-01"}
    query = {"name": "before", "window": month, "epsilon": 1, "expected_users": 100}
    budget = {"epsilon": 1, "period": "1y"}
    daemon = start(config := write_config(tmp_path, topic, [query], budget=budget))
    topic.produce(events(range(100)))
    daemon.wait_records(100)

    write_config(tmp_path, topic, [query | {"name": "after"}], budget=budget)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_log("was added")
    topic.produce(events(range(100)))
    daemon.wait_records(200)

    daemon.wait_log("skips its window from 2026-03-01T00:00:00Z: the budget has 0 of 1 left")
    assert "has room for such a window from 2027-04-0" in daemon.log
    daemon.wait_metric("panstream_windows_skipped_total", 1)
    spent = json.loads(panstream("budget", config).stdout)
    assert (spent["epsilon"], spent["spent"]) == (1, 1)
    assert [(item["query"], item["removed"]) for item in spent["queries"]] == [("before", True)]
    daemon.stop()


def test_a_backfill_fills_in_before_the_daemon_and_only_once(broker, tmp_path, start):
    topic, sink = Topic(broker), tmp_path / "releases.jsonl"
    sinks = [{"type": "file", "path": str(sink)}]
    config = write_config(tmp_path, topic, [nearly_exact()], budget=VAST, sinks=sinks)

    def backfill(days):
        history = [
            event
            for n in days
            for hour in (0, 23)
            for event in events(range(50), START + n * DAY + hour * HOUR)
        ]
        (tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, history[:-50])))
        return panstream("backfill", config, tmp_path / "history.jsonl")

    def released():
        return sorted(int(item["window"]["start"][8:10]) for item in json_lines(sink.read_text()))

    before = backfill([3, 4, 5])
    assert "left open for the next files or the daemon: query 'q' from 2026-03-07" in before.stderr
    assert released() == [5, 6]

    topic.produce(events(range(80), START + 5 * DAY + 12 * HOUR))
    daemon = start(config)
    daemon.wait_records(80)
    assert "stop it for the backfill" in backfill([0, 1]).stderr
    daemon.stop()

    assert "from the topic" in backfill(range(8)).stderr
    assert released() == [2, 3, 4, 5, 6]
    spent = panstream("budget", config).stdout
    assert backfill(range(8)).returncode == 0
    assert (released(), panstream("budget", config).stdout) == ([2, 3, 4, 5, 6], spent)

    assert start(config, "--finalize").exit_status() == 0
    last = json_lines(sink.read_text())[-1]
    assert (last["window"]["start"][:10], last["flags"]) == ("2026-03-07", [])
