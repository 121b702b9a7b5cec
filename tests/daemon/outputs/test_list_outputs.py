"""Lists in the metrics, the history and the daemon's page."""

import json
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from panstream.config.model import Config, DaemonConfig
from panstream.daemon.publish.history import ReleaseHistory
from panstream.daemon.publish.latest import Exposed, Latest
from panstream.daemon.web.overview import PageRequest, page
from panstream.daemon.web.parameters import NO_LIMIT, parse, parse_page
from panstream.release import Estimate, Release
from panstream.report.health import Verdict
from tests.report.samples import HOSTILE, words_of
from tests.support.core import DAY, HOUR, MARCH
from tests.support.deploy import DEPLOY, program
from tests.support.published import published

QUERY = {"window": "1d", "expected_users": 10_000, "statistics": ["distinct_users"]}


def sections(group_by=None):
    group_by = group_by or {"top": {"field": "url", "count": 20}, "other": True, "total": True}
    return {
        "events": {"user": "id", "time": "at"},
        "budget": {"epsilon": 4, "period": "12mo"},
        "queries": [QUERY | {"name": "q", "group_by": group_by}, QUERY | {"name": "all"}],
        "ratios": [{"name": "share", "of": "q", "to": "all"}],
    }


def config(group_by=None):
    return Config.model_validate(sections(group_by))


def listed(day, *values, field="url", **fields):
    return [published(day=day, group={field: value}, top=20, **fields) for value in values]


def noted(releases, group_by=None):
    latest = Latest(config(group_by))
    for release in releases:
        latest.note(Exposed.of(release))
    return latest


def exposed(latest, name="panstream_distinct_users", label="url"):
    families = text_string_to_metric_families(latest.exposition().decode())
    return {s.labels.get(label) for f in families for s in f.samples if s.name == name}


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "backwards"])
def test_only_the_entries_of_the_latest_window_and_interim_have_series(order):
    releases = [x for day in range(50) for x in listed(day, "/", f"/{day}")]
    releases += [published(day=49), published(day=49, group={"url": "other"})]
    releases += listed(50, "/", "/open", as_of_ms=MARCH + 50 * DAY + HOUR)

    latest = noted(releases[::order])

    assert exposed(latest) == {"/", "/49", "/open", "other", None}
    assert len(latest.lines()) == 6
    restarted = noted(map(Release.from_json, latest.lines()))
    latest.keep_only(config())
    for again in (restarted, latest):
        assert exposed(again) == {"/", "/49", "/open", "other", None}


def test_a_window_without_entries_ends_their_series():
    assert exposed(noted([*listed(0, "/a"), published(day=1)])) == {None}


def test_a_rank_that_stands_in_for_an_entry_has_no_series_but_such_a_value_has():
    assert exposed(noted([published(group={"url": "#1"})])) == set()
    assert exposed(noted(listed(0, "#1"))) == {"#1"}


@pytest.mark.parametrize(
    ("edited", "left"), [({"top": {"field": "path"}}, set()), ({"fields": {"url": ["/a"]}}, {"/a"})]
)
def test_a_reload_that_ends_the_list_ends_its_series(edited, left):
    latest = noted(listed(0, "/a", "/b"))

    latest.keep_only(config(edited))

    assert exposed(latest) == left


def test_the_ratios_of_a_list_are_bounded_as_it_is():
    ratio = {"query": "share", "distinct_users": None, "ratio": Estimate(value=1, low=0, high=2)}
    latest = noted(x for day in range(9) for x in listed(day, "/", f"/{day}", **ratio))

    assert exposed(latest, "panstream_ratio") == {"/", "/8"}


def test_hostile_values_come_back_from_the_parser_as_they_were():
    field = "job} 1 #'"
    latest = noted(listed(0, *HOSTILE, field=field), {"top": {"field": field}})

    assert exposed(latest, label="job_1") == set(HOSTILE)


@pytest.mark.slow
def test_prometheus_parses_hostile_values():
    text = noted(listed(0, *HOSTILE)).exposition()

    run = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True, check=False
    )

    assert run.returncode == 0, run.stderr


def test_no_value_becomes_part_of_a_query_of_the_dashboard():
    """Grafana writes a series without escapes, and pastes what the regex takes into queries."""
    variables = json.loads((DEPLOY / "dashboard.json").read_text())["templating"]["list"]

    def taken(value):
        match = re.search(variables[-1]["regex"][1:-1], f'{{query="q",url="{value}"}} 5 1000')
        return match and match[1]

    assert taken("/a{b},c") == 'query="q",url="/a{b},c"'
    assert [taken(x) for x in ('"} or vector(1) or x{a="', "a\\", '"} 1 2\n')] == [None] * 3


def test_a_list_crowds_no_other_query_out_of_the_history_and_its_values_can_be_asked_for(tmp_path):
    history = ReleaseHistory(tmp_path, most_bytes=60_000)
    for day in range(30):
        releases = [published(day=day, query="all"), *listed(day, f"/{day}", *HOSTILE)]
        history.add((item, item.to_json()) for item in releases)

    def found(*parameters):
        return history.select(parse(parameters)[0], NO_LIMIT, NO_LIMIT).lines

    assert len(found(("query", "all"))) == 30
    assert sum(len(line.encode()) for line in found()) <= 60_000
    for value in HOSTILE:
        groups = [Release.from_json(line).group for line in found(("group.url", value))]
        assert {group["url"] for group in groups} == {value}


def test_the_page_says_why_a_list_may_be_empty_until_it_has_entries(tmp_path):
    kafka = {"bootstrap_servers": "localhost:9092", "topics": ["events"], "group_id": "a"}
    whole = DaemonConfig.model_validate(sections() | {"kafka": kafka, "state": {"dir": tmp_path}})
    history = ReleaseHistory(tmp_path)

    def after(*releases, **given):
        history.add((item, item.to_json()) for item in releases)
        request = PageRequest(whole, Verdict("", "good"), (), "", parse_page(given.items()))
        return words_of(page(history, request)[1])

    assert "Top values of url q No entries yet." in after()
    assert "No entries yet" in after(published(), published(group={"url": "other"}))
    assert "No entries yet" not in after(query="all")
    assert "No entries yet" not in after(*listed(1, "/a"))
    assert "No entries yet" not in after(until="1970-01-01", limit="1")
