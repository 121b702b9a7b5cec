"""Files that come one at a time, counted by the real command with no Kafka."""

import json

import numpy as np
import pytest
import yaml

from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import json_lines, panstream

pytestmark = pytest.mark.slow

DAILY = {"name": "daily", "window": "1d", "expected_users": 3000, "sketches": {"resize": False}}
DAILY |= {"statistics": ["distinct_users", "growth"]}


class Folder:
    def __init__(self, path, **query):
        path.mkdir(exist_ok=True)
        self.path, self.config = path, path / "config.yaml"
        config = {"events": {"user": "user", "time": "time"}, "queries": [DAILY | query]}
        config |= {"budget": {"epsilon": 1e6, "period": "1y"}, "state": {"dir": "state"}}
        self.config.write_text(
            yaml.safe_dump(config | {"sinks": [{"type": "file", "path": "out"}]})
        )

    def backfill(self, name, events, *options):
        """The file is deleted afterwards."""
        (file := self.path / name).write_text("".join(json.dumps(e) + "\n" for e in events))
        result = panstream("backfill", self.config, file, *options)
        file.unlink()
        return result

    @property
    def releases(self):
        return json_lines((self.path / "out").read_text()) if (self.path / "out").exists() else []


def visits(days=3):
    """Each day has 3,000 users, of whom 1,000 are new. A tenth arrive 50 minutes late."""
    rolls = np.random.default_rng(0)
    events = [
        {"user": user, "time": MARCH + day * DAY + int(rolls.integers(DAY))}
        for day in range(days)
        for user in range(1000 * day, 1000 * day + 3000)
    ]
    return [item | {"came": item["time"] + (item["user"] % 10 == 0) * 3_000_000} for item in events]


def figures(release):
    growth = release.get("growth", {})
    parts = [release["distinct_users"], *(growth[k] for k in ("gained", "lost") if growth)]
    return [item["value"] for item in parts]


def test_files_run_one_by_one_give_the_figures_of_one_run(tmp_path):
    events, whole, cron = visits(), Folder(tmp_path / "whole"), Folder(tmp_path / "cron")
    assert whole.backfill("all.jsonl", events, "--finalize").returncode == 0

    for start_ms in range(MARCH, MARCH + 3 * DAY + HOUR, 8 * HOUR):
        own = [item for item in events if start_ms <= item["came"] < start_ms + 8 * HOUR]
        result = cron.backfill(f"{start_ms}.jsonl", own)
        assert result.returncode == 0, result.stderr
    assert len(cron.releases) == 2
    assert panstream("backfill", cron.config, "--finalize").returncode == 0

    for folder in (whole, cron):
        assert [item["flags"] for item in folder.releases] == [[]] * 3
        found = [value for item in folder.releases for value in figures(item)]
        assert found == pytest.approx([3000, *[3000, 1000, 1000] * 2], abs=200)
    assert panstream("report", cron.path / "out", "-o", tmp_path / "page.html").returncode == 0
    assert "daily" in (tmp_path / "page.html").read_text()


def test_it_says_what_it_leaves_open_and_what_it_skips(tmp_path):
    folder = Folder(tmp_path)

    first, again = (folder.backfill("a.jsonl", visits()).stderr for _ in range(2))

    assert "left open for the next files or the daemon: query 'daily' from 2026-03-03" in first
    assert "a.jsonl has been counted before" in again
    assert "released before: query 'daily' from 2026-03-01T00:00:00Z to 2026-03-03" in again
    assert ("made 2 releases" in first, "made 0 releases" in again) == (True, True)


def test_a_pipe_and_an_empty_file_go_on_with_the_open_window(tmp_path):
    folder, events = Folder(tmp_path), visits(1)
    morning = [item for item in events if item["time"] < MARCH + 12 * HOUR]
    evening = "".join(json.dumps(item) + "\n" for item in events if item not in morning)

    assert folder.backfill("a.jsonl", morning).returncode == 0
    assert folder.backfill("empty.jsonl", []).returncode == 0
    assert panstream("backfill", folder.config, "-", "--finalize", input=evening).returncode == 0

    (release,) = folder.releases
    assert (figures(release), release["flags"]) == (pytest.approx([3000], abs=200), [])


def test_a_misspelt_field_stops_only_a_first_run_that_is_not_forced(tmp_path):
    folder, events = Folder(tmp_path, where={"knid": "sale"}), visits()

    stopped = folder.backfill("a.jsonl", events[:6000])

    assert (stopped.returncode, folder.releases) == (1, [])
    assert "no record has a value in the field 'knid'" in stopped.stderr
    assert folder.backfill("a.jsonl", events[:6000], "--force").returncode == 0
    assert folder.backfill("b.jsonl", events[6000:]).returncode == 0
    assert len(folder.releases) == 2


def test_an_intrusion_can_be_announced_for_the_open_windows(tmp_path):
    folder = Folder(tmp_path)
    folder.backfill("a.jsonl", visits(1))

    assert panstream("intrusion", folder.config).returncode == 0

    panstream("backfill", folder.config, "--finalize")
    assert [item["flags"] for item in folder.releases] == [["rerandomised"]]
