"""Runs the commands of docs/tutorial.md as they stand, from a wheel and outside the clone."""

import os
import re
import subprocess
import sys
from collections import defaultdict

import openpyxl
import pytest

from tests.report.browser import Visit
from tests.support.daemon import json_lines
from tests.support.rows import from_database
from tests.support.system import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()


def follow(folder, wheel, broker):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL))
    script = script.replace("path/to/panstream", str(wheel))
    script = script.replace("localhost:9092", broker)
    script = script.replace("' >> config.yaml", '\nhttp: {listen: "127.0.0.1:0"}\' >> config.yaml')
    # The last step adds rows, so the spreadsheet is compared with the database as it was.
    script = script.replace("panstream export", "cp numbers.db exported.db; panstream export")
    script = script.replace("python3 -m venv", f"{sys.executable} -m venv")
    # pip keeps its settings, which say where packages come from.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL"))}
    environment |= {"PATH": "/usr/bin:/bin", "PIP_COMPILE": "false"}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    result = subprocess.run(["bash", "-euo", "pipefail", "-c", script], timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_tutorial_ends_with_a_filled_page_a_table_and_a_whole_month(
    browser, own_kafka, tmp_path
):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT]
    subprocess.run(build, check=True)

    shown = follow(tmp_path, next(tmp_path.glob("panstream-*.whl")), own_kafka.address)

    months = defaultdict(set)
    for line in (tmp_path / "events.csv").read_text().splitlines()[1:]:
        user, time, _ = line.split(",")
        months[time[:7]].add(user)
    exported = len(months["2026-04"])
    for event in json_lines((tmp_path / "live.jsonl").read_text()):
        months[event["timestamp"][:7]].add(event["user_id"])
    truths = [len(users) for users in months.values()]
    printed = re.findall(r"^2026-\d\d-01 ([\d.]+) \S+ \S+ ?(.*)", shown, re.MULTILINE)
    # The error is about 2%, so this fails by chance less than once in a million runs.
    assert [float(value) for value, _ in printed] == pytest.approx(truths[:3] + truths, rel=0.12)
    assert {flags for _, flags in printed} == {""}
    assert exported < 0.85 * truths[3]
    releases = json_lines((tmp_path / "releases.jsonl").read_text())
    april = [item for item in releases if "2026-04-01" <= item["window"]["start"] < "2026-04-27"]
    assert len([item for item in april if item["query"] == "daily"]) == 26
    assert not {"partial", "uncounted"} & {flag for item in april for flag in item["flags"]}
    assert all(f"{truth:,}" in TUTORIAL for truth in truths)

    page = Visit(browser, (tmp_path / "report.html").as_uri())
    assert page.texts(".headlines .what") == [
        *("daily users", "weekly users", "monthly users", "stickiness ratio")
    ]
    assert page.texts(".trend .x-title") == ["1 Jan 2026 to 14 Apr 2026"]
    assert page.texts(".growth h2 > bdi") == ["Growth"]
    rows = from_database(f"sqlite:///{tmp_path}/exported.db")
    assert openpyxl.load_workbook(tmp_path / "numbers.xlsx").active.max_row == 1 + len(rows) > 120
    statement = Visit(browser, (tmp_path / "statement.html").as_uri())
    assert re.search(r"has been charged epsilon [\d.]+ of 4 in", statement.texts(".spent")[0])
