"""The real daemon's health page in each role, in headless Chromium."""

import json
import re
import signal

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from panstream.clock import now_ms
from tests.report.browser import PHONE, Visit
from tests.support.core import DAY, MARCH, exact, nearly_exact
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.shards import counting, held, sharded_config

YEAR = {"period": "12mo"}


@pytest.fixture
def look(browser):
    def look(daemon, awaited, path="/health"):
        daemon.wait(lambda: awaited in daemon.get(path)[1], f"{awaited!r} at {path}")
        seen = Visit(browser, daemon.url + path, PHONE)
        assert (seen.requests, seen.messages, seen.overflowing()) == ([], [], [])
        return seen

    yield look
    for context in browser.contexts:
        context.close()


@pytest.mark.filterwarnings("ignore:alter_configs")
def test_failed_trimming_needs_attention_until_it_works(apache, look, start, tmp_path):
    topic = Topic(apache, 1, config={"cleanup.policy": "compact"})
    topic.produce(events(range(10), now_ms()), key=b"key")
    sections = {"kafka": {"trim_source": True}, "state": {"checkpoint_every": "1s"}}
    daemon = start(write_config(tmp_path, topic, [exact()], **sections))

    (reason,) = look(daemon, "Needs attention").texts(".verdict li")
    assert re.match(r"Raw events stay in Kafka, .*POLICY_VIOLATION", reason)

    admin = AdminClient(topic.settings)
    wanted = ConfigResource("topic", topic.name, {"cleanup.policy": "delete"})
    admin.alter_configs([wanted])[wanted].result(60)
    assert look(daemon, "verdict good").texts(".status") == ["Reading"]


def test_spending_beyond_the_budget_is_explained_in_each_role(apache, look, start, tmp_path):
    topic = Topic(apache, 1)
    topic.produce(events(range(10), now_ms()))
    first = start(write_config(tmp_path, topic, [nearly_exact()], budget=YEAR | {"epsilon": 40}))
    first.wait_records(10)
    first.stop()
    config = write_config(tmp_path, topic, [nearly_exact()], budget=YEAR | {"epsilon": 1})
    daemons = [start(config), start(config)]

    for daemon in daemons:
        assert look(daemon, "Needs attention", "/").texts(".status") == ["Needs attention"]
        (reason,) = look(daemon, "Needs attention").texts(".verdict li")
        assert "under a larger budget, of 40" in reason


def test_a_standby_shows_late_records_and_still_does_as_the_owner(apache, look, start, tmp_path):
    topic = Topic(apache, 1)
    topic.produce(events(range(440)) + events([1], MARCH + DAY))
    config = write_config(tmp_path, topic, [exact()])
    daemons = [start(config)]
    (release,) = daemons[0].wait_releases(1)
    daemons.append(start(config))
    (standby,) = daemons[1].wait(
        lambda: [item for item in daemons if "stands by" in item.get("/health")[1]], "a standby"
    )
    (owner,) = {*daemons} - {standby}

    topic.produce(events(range(583)))

    def shows_them():
        reasons = look(standby, "57% of the records came too late").texts(".verdict li")
        assert reasons[-1].startswith("Up to 57% of the records came too late for 1 window of q")
        assert look(standby, "late", "/").texts(".headlines .tag") == ["late data"]
        late = json.loads(standby.get("/api/v1/releases")[1])["late"]
        assert late == {release["id"]: pytest.approx(0.57, abs=0.005)}

    shows_them()
    assert look(standby, "stands by").texts(".status, .sinks td") == [
        "Needs attention",
        "not in use: this process stands by",
    ]
    owner.stop()
    standby.wait_metric("panstream_owner", 1)
    shows_them()


def test_in_an_outage_nothing_publishes_and_a_release_is_overdue(own_kafka, look, start, tmp_path):
    topic = Topic(own_kafka, 1)
    topic.produce(events([1]) + events([1], MARCH + DAY))
    config = write_config(tmp_path, topic, [exact()])
    daemon = start(config)
    daemon.wait_releases(1)
    daemon.wait(lambda: "3 Mar 2026" in daemon.get("/health")[1], "the next release")
    own_kafka.kill()

    def tells_the_truth(daemon):
        seen = look(daemon, topic.address)
        unready, overdue = seen.texts(".verdict li")
        assert unready.startswith("It is not reading: ")
        assert re.fullmatch(r"The next .* \d+ days overdue: this process is not reading.", overdue)
        assert seen.texts(".sinks td") == ["not in use: this process is not reading"]
        made, covered, due = seen.texts(".queries td")
        assert re.search(r"\(\d+ (second|minute)s? ago\)", made)
        assert covered == "1 Mar 2026"
        assert re.fullmatch(r"3 Mar 2026 00:00 \(\d+ days overdue\)", due)

    tells_the_truth(daemon)
    daemon.kill()
    tells_the_truth(start(config))


def test_beside_a_frozen_worker_the_other_says_what_it_reads(apache, look, start, tmp_path):
    config = sharded_config(tmp_path, Topic(apache), [counting()], kafka={"shard_timeout": "10s"})
    merger = start(config)
    merger.wait_log("merging")
    frozen = start(config)
    merger.wait(lambda: len(held(merger)) == len(held(frozen)) == 2, "an even split")
    seen = look(frozen, "is the merger")
    assert seen.texts(".sinks td") == ["not in use: another worker is the merger"]
    lost = ", ".join(sorted(held(frozen)))

    frozen.process.send_signal(signal.SIGSTOP)
    merger.wait(lambda: "another process holds" in merger.get("/-/ready")[1], "the rebalance")

    reading, silent = look(merger, f"Shards {lost} have not reported").texts(".verdict li")
    assert reading == (
        "It reads only some of the shards that it was given: "
        f"another process holds shards [{lost}]."
    )
    assert silent.endswith("Releases go on without those users, flagged partial.")
    frozen.kill()
    assert look(merger, "verdict good").texts(".status") == ["Reading"]
