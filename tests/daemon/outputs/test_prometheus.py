"""A real Prometheus scrapes the daemon with the shipped config, and answers the dashboard."""

import re
import shutil

import pytest

from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import write_config
from tests.support.deploy import ALERTS, DASHBOARD, DEPLOY, filled, panel_queries, succeed
from tests.support.exactly import events
from tests.support.servers.prometheus import prometheus
from tests.support.servers.topics import Topic
from tests.support.system import wait_for

NAME = 'a "quoted" \\ <name>'
VARIABLES = {"job": "panstream", "__range": "5m", "__rate_interval": "1m"}


def scraping(daemon, folder):
    scrape = (DEPLOY / "prometheus.yml").read_text()
    scrape = scrape.replace("127.0.0.1:9464", daemon.url.removeprefix("http://"))
    often = "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"
    (folder / "prometheus.yml").write_text(often + scrape)
    shutil.copy(DEPLOY / "alerts.yml", folder)
    return prometheus(folder)


@pytest.fixture
def topic(apache):
    return Topic(apache, partitions=1)


def test_prometheus_reads_the_latest_release(topic, tmp_path, start):
    topic.produce(events(range(42)))
    daemon = start(write_config(tmp_path, topic, [exact(name=NAME)], kafka={"idle_after": "1s"}))
    daemon.wait_releases(1)

    succeed("promtool", "check", "metrics", input=daemon.get("/metrics")[1])
    with scraping(daemon, tmp_path) as ask:
        (series,) = wait_for(lambda: ask("panstream_distinct_users"), "a scrape")
        (as_of,) = ask("panstream_distinct_users_as_of_timestamp_seconds")
        (records,) = ask("panstream_records_total")

    assert (series["metric"]["query"], series["value"][1]) == (NAME, "42")
    assert (float(as_of["value"][1]), records["value"][1]) == ((MARCH + DAY) / 1000, "42")
    daemon.stop()


def choices(ask):
    """What Grafana would offer under "Query and group"."""
    (variable,) = [item for item in DASHBOARD["templating"]["list"] if item["name"] == "series"]
    expression = re.fullmatch(r"query_result\((.*)\)", variable["query"])[1]
    return {
        ", ".join(f'{name}="{value}"' for name, value in series["metric"].items())
        for series in ask(filled(expression, **VARIABLES))
    }


def test_the_dashboard_and_the_alerts_find_what_they_ask_for(topic, tmp_path, start):
    everything = ["distinct_users", "incidence", "cropped_mean"]
    queries = [
        exact(name="daily"),
        exact(name="outgrown", statistics=everything, universe={"size": 10}),
    ]
    daemon = start(write_config(tmp_path, topic, queries))
    daily, outgrown = ({"series": f'query="{query["name"]}"'} | VARIABLES for query in queries)

    with scraping(daemon, tmp_path) as ask:

        def by_window():
            found = ask(filled(panel_queries()["Users per window", "A"], **daily))
            return {int(series["metric"]["date"]): int(series["value"][1]) for series in found}

        topic.produce(events(range(420)) + events([0], MARCH + DAY + 1))
        wait_for(by_window, "the first window")
        topic.produce(events(range(570), MARCH + DAY + 1) + events([0], MARCH + 2 * DAY + 1))
        wait_for(lambda: len(by_window()) == 2, "the second window")

        assert by_window() == {MARCH + DAY: 420, MARCH + 2 * DAY: 570}
        assert choices(ask) == {daily["series"], outgrown["series"]}
        assert len(panel_queries()) > 25
        for name, expression in panel_queries().items():
            wait_for(lambda text=expression: ask(filled(text, **outgrown)), f"data for {name}", 10)
        for metric in set(re.findall(r"panstream_\w+", " ".join(rule["expr"] for rule in ALERTS))):
            # These need shards, late records, a budget, a ratio or a keeper.
            absent = ("panstream_shard_", "panstream_window_late_", "panstream_budget_limit_")
            absent += ("panstream_ratio", "panstream_keeper_")
            assert ask(metric) or metric.startswith(absent), metric
        firing = wait_for(lambda: ask('ALERTS{alertstate="firing"}'), "an alert")

    assert {(item["metric"]["alertname"], item["metric"]["query"]) for item in firing} == {
        ("PanstreamQueryOutgrown", "outgrown")
    }
    daemon.stop()
