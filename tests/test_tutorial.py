"""Runs the commands of docs/tutorial.md as they stand, from a wheel and outside the clone."""

import os
import re
import subprocess
import sys
from collections import defaultdict

import openpyxl
import pytest

from tests.report.browser import Visit
from tests.support.rows import from_database
from tests.support.system import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()


def follow(folder, wheel):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL))
    script = script.replace("path/to/panstream", str(wheel))
    script = script.replace("python3 -m venv", f"{sys.executable} -m venv")
    # pip keeps its settings, which say where packages come from.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL"))}
    environment |= {"PATH": "/usr/bin:/bin", "PIP_COMPILE": "false"}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    result = subprocess.run(["bash", "-euo", "pipefail", "-c", script], timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_tutorial_ends_with_a_filled_page_and_a_table(browser, tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT]
    subprocess.run(build, check=True)

    shown = follow(tmp_path, next(tmp_path.glob("panstream-*.whl")))

    months = defaultdict(set)
    for line in (tmp_path / "events.csv").read_text().splitlines()[1:]:
        user, time, _ = line.split(",")
        months[time[:7]].add(user)
    truths = [len(users) for users in months.values()]
    printed = re.findall(r"^2026-\d\d-01 ([\d.]+) ", shown, re.MULTILINE)
    # The error is about 2%, so this fails by chance less than once in a million runs.
    assert [*map(float, printed)] == pytest.approx(truths, rel=0.12)
    assert all(f"{truth:,}" in TUTORIAL for truth in truths)

    page = Visit(browser, (tmp_path / "report.html").as_uri())
    assert page.texts(".headlines .what") == [
        *("daily users", "weekly users", "monthly users", "stickiness ratio")
    ]
    assert page.texts(".trend .x-title") == ["1 Jan to 30 Apr 2026"]
    assert page.texts(".growth h2 > bdi") == ["Growth"]
    rows = from_database(f"sqlite:///{tmp_path}/numbers.db")
    assert openpyxl.load_workbook(tmp_path / "numbers.xlsx").active.max_row == 1 + len(rows) > 120
    statement = Visit(browser, (tmp_path / "statement.html").as_uri())
    assert re.search(r"has lost epsilon [\d.]+ of 4 in", statement.texts(".spent")[0])
