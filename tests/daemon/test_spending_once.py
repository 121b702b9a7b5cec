"""No folder, group or mode that has forgotten the ledger can release a window a second time."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.core import DAY, HOUR, MARCH, nearly_exact
from tests.support.daemon import json_lines, panstream, write_config
from tests.support.exactly import events, users
from tests.support.forking import Forked
from tests.support.servers.topics import Topic
from tests.support.shards import produce_by_user

VAST = {"epsilon": 1e6, "period": "1y"}
FORGOTTEN = "already has releases of query 'q'"
FRESH = {"on_missing": "start_fresh"}


def traffic(days):
    return [
        e for day in days for h in (0, 23) for e in events(range(20), MARCH + day * DAY + h * HOUR)
    ]


class Site:
    """One topic and one file sink, for which each config can have a folder and group of its own."""

    def __init__(self, tmp_path, topic):
        self.folder, self.topic, self.sink = tmp_path, topic, tmp_path / "releases.jsonl"
        self.sinks = [{"type": "file", "path": str(self.sink)}]

    def config(self, name, group="group", scale="single", query="q", **state):
        (self.folder / name).mkdir(exist_ok=True)
        kafka = {"group_id": f"{group}-{self.topic.name}", "scale": scale}
        sections = {"budget": VAST, "sinks": self.sinks, "kafka": kafka, "state": state}
        queries = [nearly_exact(100, name=query)]
        return write_config(self.folder / name, self.topic, queries, **sections)

    def export(self, days):
        path = self.folder / "events.jsonl"
        path.write_text("\n".join(map(json.dumps, traffic(days))))
        return path

    def backfill(self, config, days):
        return panstream("backfill", config, self.export(days), "--finalize")

    @property
    def days(self):
        lines = json_lines(self.sink.read_text()) if self.sink.exists() else []
        return [int(item["window"]["start"][8:10]) - 1 for item in lines]


@pytest.fixture
def site(apache, tmp_path):
    return Site(tmp_path, Topic(apache, 2))


def refused(result, words):
    return result.returncode == 1 and words in result.stderr and "Traceback" not in result.stderr


def test_a_backfill_is_refused_by_kafkas_copy_from_an_empty_or_a_stale_folder(site):
    site.sinks = [{"type": "stdout"}]  # so that no sink can tell
    first = site.config("first")
    assert len(json_lines(site.backfill(first, [5]).stdout)) == 1
    shutil.copytree(first.parent, site.folder / "copy")
    assert len(json_lines(site.backfill(first, [0, 1]).stdout)) == 2

    empty = site.backfill(site.config("empty", **FRESH), [0, 1])
    stale = site.backfill(site.config("copy"), [0, 1])

    assert refused(empty, "holds no checkpoint, but checkpoint")
    assert refused(stale, "holds older state")
    assert empty.stdout == stale.stdout == ""


def test_a_daemon_that_lost_its_folder_knows_what_a_backfill_spent(site, start, finalize):
    assert site.backfill(site.config("first"), [0, 1]).returncode == 0
    site.sink.unlink()
    site.topic.produce(traffic([1, 5]), partition=0)
    assert start(site.config("second")).exit_status() == 1

    finalize(site.config("second", **FRESH))

    assert site.days == [2, 3, 4, 5]
    assert (
        json.loads(panstream("budget", site.config("second")).stdout)["queries"][0]["windows"] == 6
    )


def test_a_backfill_sends_nothing_until_kafka_has_its_receipt(site):
    config = site.config("first")
    failing = (
        "from panstream.daemon.kafka import connection, source\n"
        "async def commit(*_): raise connection.KafkaUnavailableError('cannot commit offsets')\n"
        "source.KafkaCommits.commit = commit"
    )
    arguments = ["backfill", config, site.export([0, 1]), "--finalize"]

    assert refused(panstream(*arguments, command=Forked(failing)), "No release was sent")
    assert site.days == []
    assert not (config.parent / "state/history.sqlite").exists()
    assert site.backfill(config, [0, 1]).returncode == 0
    assert site.days == [0, 1]


def test_of_two_backfills_at_once_only_one_sends(site):
    """The slow one has seen an unused group, and waits for its file."""
    command = [sys.executable, "-m", "panstream", "backfill", site.config("slow"), "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as slow:
        # More than a pipe holds, so this returns once the command is reading.
        slow.stdin.write((site.export([0, 1]).read_text() + "\n") * 200)
        slow.stdin.flush()
        assert site.backfill(site.config("quick"), [0, 1]).returncode == 0

        _, errors = slow.communicate(timeout=120)

    assert (slow.returncode, "another process used the group" in errors) == (1, True), errors
    assert site.days == [0, 1]


def test_a_backfill_stops_for_a_daemon_elsewhere_and_for_an_absent_broker(site, start, nowhere):
    daemon = start(site.config("daemon"))
    daemon.wait_ready()
    assert refused(site.backfill(site.config("other"), [0]), "a daemon is reading in the group")
    daemon.stop()

    site.topic = nowhere

    assert refused(site.backfill(site.config("daemon"), [0]), "Nothing was spent")
    assert site.days == []


@pytest.mark.slow
def test_without_kafka_a_backfill_goes_by_its_sinks(tmp_path, nowhere):
    site = Site(tmp_path, nowhere)

    def backfill(name, days=(0, 1), **settings):
        config = site.config(name, **settings)
        sections = yaml.safe_load(config.read_text())
        del sections["kafka"]
        config.write_text(yaml.safe_dump(sections))
        return site.backfill(config, days)

    assert backfill("first", [5]).returncode == 0
    shutil.copytree(tmp_path / "first", tmp_path / "backup")
    assert backfill("first").returncode == 0
    assert refused(backfill("backup"), FORGOTTEN)
    assert refused(backfill("empty"), FORGOTTEN)
    assert backfill("empty", **FRESH).returncode == 0
    assert site.days == [5, 0, 1]
    assert backfill("third", query="another").returncode == 0
    assert site.days == [5, 0, 1, 0, 1]


def test_a_stray_time_in_an_export_uses_up_no_days(site, finalize):
    path = site.export([0, 1])
    path.write_text(path.read_text() + "\n" + json.dumps({"user": 1, "time": MARCH + 5 * DAY}))
    result = panstream("backfill", site.config("state"), path)
    assert "did not count 1 records, since they are dated too far after" in result.stderr
    site.topic.produce(traffic([2, 3]), partition=0)

    finalize(site.config("state"))

    assert site.days == [0, 1, 2, 3]
    assert min(users(json_lines(site.sink.read_text()))) >= 17


@pytest.mark.parametrize("kind", ["file", "sqlite", "postgres", "kafka", "history"])
def test_with_the_folder_and_the_group_gone_a_sink_shows_it(
    request, apache, site, start, finalize, kind
):
    if kind == "postgres":
        site.sinks = [{"type": "sql", "url": request.getfixturevalue("postgres").new_database()}]
    elif kind == "sqlite":
        site.sinks = [{"type": "sql", "url": f"sqlite:///{site.folder}/numbers.db"}]
    elif kind == "kafka":
        site.sinks = [{"type": "kafka", "topic": Topic(apache, 3).name}]
    elif kind == "history":
        site.sinks = []
    site.sinks.append({"type": "stdout"})
    site.topic.produce(traffic([0, 1]), partition=0)
    assert len(finalize(site.config("state"))) == 2
    for path in (site.folder / "state/state").glob("*.*"):
        if path.is_file() and (kind, path.name) != ("history", "history.sqlite"):
            path.unlink()

    daemon = start(site.config("state", "expired"), "--finalize")

    assert (daemon.exit_status(), daemon.releases) == (1, [])
    assert FORGOTTEN in daemon.log
    assert "2026-03-02T00:00:00Z" in daemon.log


@pytest.mark.parametrize("scale", ["single", "sharded"])
def test_a_restored_backup_is_noticed_after_the_group_has_expired(site, start, finalize, scale):
    produce_by_user(site.topic, traffic([0]))
    daemon = start(site.config("first", scale=scale))
    daemon.wait_records(40)
    daemon.stop()
    shutil.copytree(site.folder / "first", site.folder / "backup")
    produce_by_user(site.topic, traffic([1]))
    finalize(site.config("first", scale=scale))
    finalize(site.config("first", "expired", scale))  # the current folder needs no group

    stale = start(site.config("backup", "gone", scale), "--finalize")
    assert (stale.exit_status(), FORGOTTEN in stale.log) == (1, True)
    if scale == "sharded":
        stale = start(site.config("backup", "gone", scale, **FRESH), "--finalize")
        assert (stale.exit_status(), "delete this folder" in stale.log) == (1, True)
        shutil.rmtree(site.folder / "backup/state")
    finalize(site.config("backup", "gone", scale, **FRESH))

    assert site.days == [0, 1]


@pytest.mark.parametrize("scales", [("single", "sharded"), ("sharded", "single")], ids="-to-".join)
def test_a_change_of_scale_spends_nothing_twice(site, start, finalize, scales):
    old, new = scales
    produce_by_user(site.topic, traffic([0, 1]))
    finalize(site.config("old", scale=old))

    def refusal(config):
        daemon = start(config, "--finalize")
        assert daemon.exit_status() == 1
        return daemon.log

    assert "the same kafka.group_id" in refusal(site.config("old", scale=new))
    assert FORGOTTEN in refusal(site.config("anew", "another", new))
    assert (
        "warning: this would be no first start"
        in panstream("check", "--connect", site.config("unused", "another", new)).stdout
    )
    finalize(site.config("new", scale=new, **FRESH))

    assert site.days == [0, 1]
    spent = [
        json.loads(panstream("budget", site.config(*item)).stdout)
        for item in (("old", "group", old), ("new", "group", new))
    ]
    assert spent[0]["queries"] == spent[1]["queries"] != []
