import math
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from panstream.config.budget import BudgetConfig
from panstream.core.ledger import Ledger
from panstream.daemon.publish.latest import Exposed, Latest, group_labels
from panstream.daemon.publish.sinks import record_key
from panstream.daemon.status import Ownership, Sharded, Status
from panstream.daemon.web.metrics import Metrics
from panstream.keeper.metrics import Metrics as KeeperMetrics
from panstream.planning.budget.spent import spent_of
from panstream.release import (
    Amount,
    Change,
    Contrast,
    Conversion,
    CroppedMean,
    Difference,
    Estimate,
    Events,
    EventTotal,
    Growth,
    Quantile,
    Release,
    Window,
)
from panstream.windows.completeness.records import RecordCounts, WindowRecords
from panstream.windows.partitions import Partition
from tests.support.core import DAY, HOUR, MARCH, exact
from tests.support.daemon import block_checkpoints, write_config
from tests.support.exactly import events
from tests.support.needs import missing
from tests.support.published import published
from tests.support.servers.topics import Topic
from tests.support.system import ROOT

USERS = "panstream_distinct_users"
AWKWARD = 'a "b" \\n \n <c> é'


def owner_of(*releases):
    groups = [SimpleNamespace(labels=release.group) for release in releases]
    config = SimpleNamespace(
        queries=[SimpleNamespace(name="q", groups=groups, top=None)], ratios=()
    )
    status = Status(ownership=Ownership(Latest(config)))
    for release in releases:
        status.ownership.latest.note(Exposed.of(release))
    return status


def scrape(status, accept=""):
    return Metrics(status).scrape(accept)[0].decode()


def series(status, name):
    families = text_string_to_metric_families(scrape(status))
    return [(s.labels, s.value) for family in families for s in family.samples if s.name == name]


def values(status, name):
    return [value for _, value in series(status, name)]


@pytest.fixture
def everything():
    fields = ["query", "k", "flag", "le", "__name__", "planName", "a.b", "a_b", "2fa", "国"]
    mean = CroppedMean(crop=5, value=2, low=1, high=math.inf)
    status = owner_of(
        published(bins=20, cropped_mean=mean, flags=["partial", "unheard_of"]),
        published(bins=20, cropped_mean=mean, group=dict.fromkeys(fields, AWKWARD)),
        published(group=dict.fromkeys(fields, "")),
    )
    status.name_sinks(["stdout"])
    ownership = status.ownership
    ownership.watermark_ms, ownership.checkpointed_at = MARCH, 1.0
    ownership.lag, ownership.backlog = {Partition("events", 0): 3}, {"stdout": 1}
    ownership.due_ms = {"q": MARCH}
    return status


def test_promtool_finds_no_fault(everything):
    if not shutil.which("promtool"):
        missing("needs promtool")
    command = ["promtool", "check", "metrics"]

    lint = subprocess.run(command, input=scrape(everything), text=True, capture_output=True)

    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")


def test_openmetrics_is_well_formed_and_text_stays_text(everything):
    text = scrape(everything, "application/openmetrics-text; version=1.0.0")

    families = {item.name: item for item in openmetrics.text_string_to_metric_families(text)}

    total, awkward, empty = (sample.labels for sample in families[USERS].samples)
    assert total == {"query": "q"}
    assert (awkward["query"], awkward["group_query"], len(awkward)) == ("q", AWKWARD, 11)
    assert empty["plan_name"] == '""'
    assert families["panstream_cropped_mean_high"].samples[0].value == math.inf
    samples = [sample for family in families.values() for sample in family.samples]
    assert sum(AWKWARD in sample.labels.values() for sample in samples) == 74


def test_the_manual_names_every_metric_and_no_other(everything):
    count = Estimate(value=3, low=0, high=9)
    step = Window(start=None, end=None)
    counted = Events(step=step, count=count, total=count, noisy_count=3, noise_rates=[1])
    release = published(bins=20, cropped_mean=CroppedMean(crop=5, value=2, low=1, high=3))
    difference = Difference(value=-1, low=-2, high=1)
    change = Change(difference=difference, relative=difference)
    median = Quantile(q=0.5, value=3, low=0, high=9)
    answers = {
        "amount": Amount(cap=9, total=count, mean=count, quantiles=[median], at_cap=count),
        "event_total": EventTotal(cap=9, total=count, mean=count),
        "growth": Growth(gained=count, retained=count, lost=count, retention=count),
        "conversion": Conversion(from_first=count, from_previous=count),
        "retention": count,
        "ratio": count,
        "change": change,
        "versus_baseline": Contrast(difference=difference, relative=difference, amount=change),
    }
    release = replace(release, events=counted, flags=["x"], **answers)
    everything.ownership.latest.note(Exposed.of(release))
    everything.ownership.spent = spent_of(Ledger(), BudgetConfig(epsilon=4, period="1y"), ())
    everything.ownership.records = [WindowRecords({"q": {MARCH: RecordCounts(in_time=9, late=1)}})]
    everything.sharded = Sharded((0,), everything.ownership, {0: 1.0})
    everything.has_keeper, everything.keeper.reached = True, True
    keepers = generate_latest(KeeperMetrics(has_certificate=True).registry).decode()
    manual = (ROOT / "docs/running/metrics.md").read_text()
    named = set(re.findall(r"panstream_\w+", manual))
    suffixes = re.findall(r"`(_\w+)`", manual)
    exported = set(re.findall(r"(?m)^panstream_\w+", scrape(everything) + keepers))

    assert named <= exported
    assert exported <= named | {name + suffix for name in named for suffix in suffixes}


@given(
    st.dictionaries(st.text("aB_.2k$é", max_size=4), st.text('"x', max_size=4), min_size=1),
    st.text('"x', max_size=4),
)
def test_labels_are_valid_and_tell_groups_apart(group, other_value):
    labels = group_labels(group)

    assert len(labels) == len(group)
    assert all(re.fullmatch("[a-z][a-z0-9_]*", name) and name != "k" for name in labels)
    assert all(labels.values())
    assert labels == group_labels(dict(reversed(group.items())))
    other = group | {next(iter(group)): other_value}
    assert (group_labels(other) == labels) == (other == group)


def test_each_statistic_is_dated_by_the_window_that_it_is_from():
    interim = published(3, day=1, as_of_ms=MARCH + DAY + HOUR)
    for releases in ([published(10, bins=2), interim], [interim, published(10, bins=2)]):
        status = owner_of(*releases)

        assert values(status, USERS) == [3]
        assert values(status, f"{USERS}_window_end_timestamp_seconds") == [(MARCH + 2 * DAY) / 1e3]
        assert values(status, f"{USERS}_as_of_timestamp_seconds") == [(MARCH + DAY + HOUR) / 1e3]
        assert values(status, "panstream_incidence_high") == [2, 4]
        ends = values(status, "panstream_incidence_window_end_timestamp_seconds")
        assert ends == [(MARCH + DAY) / 1e3]


def test_of_overlapping_windows_the_fullest_is_shown():
    now_ms = MARCH + 2 * DAY + HOUR
    releases = [published(30 - day, day=day, days=3, as_of_ms=now_ms) for day in (1, 0, 2)]

    assert values(owner_of(*releases), USERS) == [30]


def test_a_withheld_release_takes_only_its_groups_values_away():
    de, fr = {"country": "DE"}, {"country": "FR"}
    status = owner_of(
        published(5, group=de, flags=["partial"]),
        published(7, group=fr, bins=2),
        published(None, day=1, group=fr, flags=["withheld"]),
        published(6, day=2, group=de, as_of_ms=MARCH + 2 * DAY + HOUR),
    )

    assert series(status, USERS) == [({"query": "q"} | de, 6)]
    assert series(status, "panstream_incidence") == []
    assert series(status, "panstream_release_flag") == [
        ({"query": "q", "flag": "withheld"} | fr, 1)
    ]


def test_what_a_checkpoint_keeps_gives_the_same_series():
    unbounded = Estimate(value=9, low=8, high=math.inf)
    before = owner_of(
        published(bins=1000),
        published(day=1, as_of_ms=MARCH + DAY + HOUR),
        published(group={"country": "DE"}, distinct_users=unbounded),
    ).ownership.latest

    after = owner_of(*map(Release.from_json, before.lines())).ownership.latest

    assert after.exposition() == before.exposition()
    assert len("".join(before.lines())) < 4000


def test_kafka_keys_tell_groups_apart():
    groups = [{}, {"b": "1", "a": "2"}, {"a": "2", "b": "1"}]

    keys = [record_key(published(group=group).to_json()) for group in groups]

    assert keys == [b"q", b'q\t{"a":"2","b":"1"}', b'q\t{"a":"2","b":"1"}']


def test_a_paused_owner_shows_its_lag_and_the_overdue_release(broker, tmp_path, start):
    topic = Topic(broker)
    topic.produce(events(range(10)), partition=0)
    daemon = start(write_config(tmp_path, topic, [exact()], state={"checkpoint_every": "1s"}))
    daemon.wait_records(10)
    place = {"topic": topic.name, "partition": "0"}
    daemon.wait_metric("panstream_consumer_lag_records", 0, **place)
    assert daemon.metric("panstream_checkpoint_last_success_timestamp_seconds") > 0
    assert daemon.metric("panstream_release_overdue_seconds", query="q") > 0

    obstacle = block_checkpoints(tmp_path / "state")
    daemon.wait_metric("panstream_ready", 0)
    topic.produce(events(range(7)), partition=0)

    daemon.wait_metric("panstream_consumer_lag_records", 7, **place)
    obstacle.rmdir()
    daemon.wait_metric("panstream_consumer_lag_records", 0, **place)
    daemon.stop()


def test_losing_the_partitions_leaves_only_the_series_of_the_process(apache, tmp_path, start):
    topic = Topic(apache, partitions=1)
    topic.produce(events(range(10)) + events([1], MARCH + DAY))
    daemon = start(write_config(tmp_path, topic, [exact()]))
    daemon.wait_metric(USERS, 10, query="q")

    topic.delete()

    daemon.wait_metric("panstream_owner", 0)
    left = set(re.findall(r"(?m)^panstream_\w+", daemon.get("/metrics")[1]))
    process = (ROOT / "docs/running/metrics.md").read_text().partition("## The process")[2]
    assert left == set(re.findall(r"panstream_\w+", process.partition("\n## ")[0]))
    daemon.stop()


def test_no_metric_but_the_released_ones_depends_on_what_a_filter_matched(broker, tmp_path, start):
    topic = Topic(broker)
    topic.produce(events(range(50), kind="sale"), partition=0)
    for partition in range(4):
        topic.produce(events([1], MARCH + DAY, kind="sale"), partition=partition)
    scrapes = []
    for kind, users in [("sale", 50), ("none", 0)]:
        (tmp_path / kind).mkdir()
        kafka, queries = {"group_id": kind + topic.name}, [exact(where={"kind": kind})]
        daemon = start(write_config(tmp_path / kind, topic, queries, kafka=kafka))
        daemon.wait_records(54)
        daemon.wait_metric(USERS, users, query="q")
        daemon.wait_metric("panstream_releases_unsent", 0)
        scrapes.append(set(daemon.get("/metrics")[1].splitlines()))
        daemon.stop()

    differing = {re.match(r"\w+", line)[0] for line in scrapes[0] ^ scrapes[1]}
    released = {USERS, f"{USERS}_low", f"{USERS}_high", "panstream_release_flag"}
    assert differing - released == {
        "panstream_checkpoint_last_success_timestamp_seconds",
        "panstream_config_last_reload_success_timestamp_seconds",
        "panstream_release_overdue_seconds",
    }
