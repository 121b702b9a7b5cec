"""`panstream backfill` with a real keeper: alone, interrupted, and in turn with a daemon."""

import json
import signal

import pytest
import yaml

from panstream.config.loading.loader import load_as_written, with_state
from tests.support.core import DAY, HOUR, MARCH, seed_count
from tests.support.daemon import json_lines, panstream, write_config
from tests.support.exactly import events, incidence, users
from tests.support.forking import Forked
from tests.support.keeper import VAST, KeeperProcess, charges, masked
from tests.support.servers.topics import Topic

pytestmark = pytest.mark.slow
NEARLY = {"abs": 3}
GROWING = masked(statistics=["distinct_users", "growth"])


@pytest.fixture
def keeper(tmp_path):
    with KeeperProcess(tmp_path) as keeper:
        yield keeper


def without_kafka(folder, keeper, *queries):
    config = {
        "events": {"user": "user", "time": "time"},
        "budget": VAST,
        "keeper": keeper.section,
        "state": {"dir": "state"},
        "queries": list(queries),
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def backfill(config, rows, *arguments, **options):
    path = config.with_name(f"{len(rows)}.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = panstream("backfill", config, path, "--force", "--json", *arguments, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def hours(first, end):
    """Every quarter of an hour, 30 users on the first day and 10 more on each later one."""
    times = range(MARCH + first * HOUR, MARCH + end * HOUR, HOUR // 4)
    return [e for at in times for e in events(range(30 + 10 * ((at - MARCH) // DAY)), at)]


def test_backfills_go_on_from_windows_that_only_the_keeper_can_read(keeper, tmp_path):
    config = without_kafka(tmp_path, keeper, GROWING)
    first = backfill(config, hours(0, 36))
    assert users(json_lines(first.stdout)) == pytest.approx([30], **NEARLY), first.stderr
    requests = "panstream_keeper_requests_total"
    assert keeper.metric(requests, kind="reading", outcome="answered") == 0
    assert keeper.metric("panstream_keeper_keys") == 3

    keeper.stop()
    failed = backfill(config, hours(36, 84))
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "The files were not counted" in failed.stderr
    keeper.start()

    releases = json_lines(backfill(config, hours(36, 84), "--finalize").stdout)
    assert users(releases) == pytest.approx([40, 50, 60], **NEARLY)
    gained = [item["growth"]["gained"]["value"] for item in releases]
    assert gained == pytest.approx([10, 10, 10], **NEARLY)
    assert keeper.metric("panstream_keeper_keys") == 0


def test_a_backfill_that_closes_all_its_windows_contacts_no_keeper(keeper, tmp_path):
    keeper.stop()
    done = backfill(without_kafka(tmp_path, keeper, GROWING), hours(0, 24), "--finalize")
    assert users(json_lines(done.stdout)) == pytest.approx([30], **NEARLY), done.stderr


def killed(when, commit):
    """The command, which dies "before" or "after" its checkpoint of this number."""
    return Forked(f"""
from panstream.state.store import Store
from tests.support.crashes.traps import around, die
commits = []
around(Store, "commit", {when}=lambda *_: commits.append(1) or len(commits) == {commit} and die())
""")


INTERRUPTIONS = [("before", 2), ("after", 2), ("before", 1), ("after", 1), ("after", 3)]


@pytest.mark.parametrize(("when", "commit"), INTERRUPTIONS[: seed_count(1, 5)])
def test_an_interrupted_backfill_is_finished_by_the_same_command(keeper, tmp_path, when, commit):
    """Its three commits have the open day's reading, the last day's, and the releases."""
    counting = masked(name="events", statistics=["distinct_users", "incidence"], max_count=200)
    config = without_kafka(tmp_path, keeper, GROWING, counting, masked(name="own", epsilon=50))
    assert backfill(config, hours(0, 12)).returncode == 0

    later = hours(12, 60)
    doomed = backfill(config, later, "--finalize", command=killed(when, commit))
    assert (doomed.returncode, doomed.stdout) == (-signal.SIGKILL, "")
    releases = json_lines(backfill(config, later, "--finalize").stdout)

    growing, counted, own = (
        [item for item in releases if item["query"] == name] for name in ("q", "events", "own")
    )
    assert users(growing + own) == pytest.approx([30, 40, 50] * 2, abs=5)
    assert [item["growth"]["gained"]["value"] for item in growing[1:]] == pytest.approx(
        [10, 10], **NEARLY
    )
    totals = [sum(k * count for k, count in incidence(item).items()) for item in counted]
    assert totals == [30 * 96, 40 * 96, 50 * 48]
    assert [item["flags"] for item in growing] == [[], [], ["partial"]]
    # Each query has three days, and growth has a table for each pair of days that includes one.
    assert charges(with_state(load_as_written(config), config)) == 3 * 3 + 4


def test_a_daemon_and_backfills_take_turns(broker, keeper, tmp_path, start, finalize):
    topic = Topic(broker, partitions=1)
    sections = {"budget": VAST, "keeper": keeper.section}
    config = write_config(tmp_path, topic, [GROWING], **sections)
    assert users(json_lines(backfill(config, hours(48, 60)).stdout)) == []

    topic.produce(hours(60, 72))
    daemon = start(config)
    daemon.wait_records(len(hours(60, 72)))
    keeper.stop()
    topic.produce(hours(72, 96))
    daemon.wait(lambda: "cannot reach the keeper" in daemon.get("/-/ready")[1], "the wait")
    daemon.stop()
    assert "run this again" in backfill(config, hours(0, 48)).stderr
    keeper.start()

    releases = json_lines(backfill(config, hours(0, 48)).stdout) + finalize(config)
    releases.sort(key=lambda item: item["window"]["start"])
    assert users(releases) == pytest.approx([30, 40, 50, 60], **NEARLY)
    assert not any(item["flags"] for item in releases)
    assert releases[3]["growth"]["gained"]["value"] == pytest.approx(10, **NEARLY)
    assert keeper.metric("panstream_keeper_keys") == 0
