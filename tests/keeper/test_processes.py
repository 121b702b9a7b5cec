"""The real commands together: a daemon or a backfill, a keeper, and a broker."""

import json

import pytest
import yaml

from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import json_lines, panstream, write_config
from tests.support.exactly import events, users
from tests.support.keeper import VAST, KeeperProcess, masked
from tests.support.servers.topics import Topic

pytestmark = pytest.mark.slow
NEARLY = {"abs": 3}


@pytest.fixture
def keeper(tmp_path):
    with KeeperProcess(tmp_path) as keeper:
        yield keeper


def test_a_daemon_waits_for_its_keeper_and_both_survive_a_restart(
    broker, keeper, tmp_path, start, finalize
):
    topic = Topic(broker)
    config = write_config(tmp_path, topic, [masked()], budget=VAST, keeper=keeper.section)
    checked = panstream("check", config, "--connect")
    assert f"the keeper answers at {keeper.url}" in checked.stdout, checked.stderr
    assert "the keeper is on this machine" in checked.stdout

    topic.produce(events(range(100), MARCH))
    daemon = start(config)
    daemon.wait_records(100)
    assert keeper.metric("panstream_keeper_keys") == 1
    keeper.stop()
    topic.produce(events(range(60), MARCH + DAY))
    daemon.wait(lambda: "cannot reach the keeper" in daemon.get("/-/ready")[1], "the wait")
    assert "pending" in panstream("intrusion", config).stdout
    daemon.stop()
    keeper.start()

    assert users(finalize(config)) == pytest.approx([100, 60], **NEARLY)
    assert keeper.metric("panstream_keeper_keys") == 0
    assert not list((keeper.folder / "keys").iterdir())


def backfill(folder, keeper, rows, *arguments):
    config = {
        "events": {"user": "user", "time": "time"},
        "budget": VAST,
        "keeper": keeper.section,
        "state": {"dir": "state"},
        "queries": [masked(statistics=["distinct_users", "growth"])],
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    path = folder / f"{len(rows)}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return panstream("backfill", folder / "config.yaml", path, "--force", "--json", *arguments)


def hours(first, end, users_at):
    times = range(MARCH + first * HOUR, MARCH + end * HOUR, HOUR // 4)
    return [event for at in times for event in events(range(users_at(at)), at)]


def by_day(at):
    return 30 + 10 * ((at - MARCH) // DAY)


def test_backfills_go_on_from_windows_that_only_the_keeper_can_read(keeper, tmp_path):
    first = backfill(tmp_path, keeper, hours(0, 36, by_day))
    assert users(json_lines(first.stdout)) == pytest.approx([30], **NEARLY), first.stderr
    requests = "panstream_keeper_requests_total"
    assert keeper.metric(requests, kind="reading", outcome="answered") == 0
    assert keeper.metric("panstream_keeper_keys") == 3

    keeper.stop()
    later = hours(36, 84, by_day)
    failed = backfill(tmp_path, keeper, later)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "The files were not counted" in failed.stderr
    keeper.start()

    releases = json_lines(backfill(tmp_path, keeper, later, "--finalize").stdout)
    assert users(releases) == pytest.approx([40, 50, 60], **NEARLY)
    gained = [item["growth"]["gained"]["value"] for item in releases]
    assert gained == pytest.approx([10, 10, 10], **NEARLY)
    assert keeper.metric("panstream_keeper_keys") == 0


def test_a_backfill_that_closes_all_its_windows_contacts_no_keeper(keeper, tmp_path):
    keeper.stop()
    done = backfill(tmp_path, keeper, hours(0, 48, by_day)[:30], "--finalize")
    assert done.returncode == 0, done.stderr
