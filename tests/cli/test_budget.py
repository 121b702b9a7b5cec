"""`plan`, `check` and `replay` under a budget."""

import json
from datetime import datetime

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from panstream.cli import plan
from panstream.cli.main import app
from panstream.clock import now_ms
from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import json_lines
from tests.support.system import ROOT


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def written(tmp_path, queries, **sections):
    config = {"events": {"user": "user", "time": "time"}, "queries": queries} | sections
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    return tmp_path / "c.yaml"


def test_the_plan_of_a_whole_report_fits_one_screen(monkeypatch):
    monkeypatch.setattr(plan, "wants_table", lambda **_: True)

    text = invoke("plan", ROOT / "configs/app.yaml").stdout

    assert len(text.splitlines()) <= 29
    assert all(words in text for words in ("onboarding", "epsilon 8", "three years", "grace: 0s"))
    assert "share of users" in invoke("plan", ROOT / "configs/app.yaml", "--detail").stdout


def test_plan_gives_the_smallest_lift_and_ends_with_the_budget():
    query, last = json_lines(invoke("plan", ROOT / "configs/ab-test.yaml").stdout)

    lifts = {
        "/".join(item["group"].values()): item.get("smallest_lift") for item in query["groups"]
    }
    assert [name for name, lift in lifts.items() if lift] == ["b/paid"]
    assert 0.03 < lifts["b/paid"] < 0.15
    assert last["budget"].keys() >= {"epsilon", "delta", "breaches", "state", "rho"}


def test_the_tables_of_a_plan_keep_both_rules_at_every_point(tmp_path):
    users = {"expected_users": 50_000, "statistics": ["distinct_users"], "grace": "1h"}
    queries = [
        users | {"name": "a", "window": "1d", "timezone": "Europe/Paris", "publish_every": "8h"},
        users | {"name": "b", "window": "1w", "statistics": ["distinct_users", "growth"]},
        users | {"name": "c", "window": "4d", "slide": "1d", "group_by": {"fields": {"f": [1, 2]}}},
    ]
    config = written(tmp_path, queries, budget={"epsilon": 12, "period": "30d"})
    budget = json_lines(invoke("plan", config).stdout)[-1]["budget"]

    tables = json_lines(invoke("plan", config, "--tables").stdout)

    def days(table, key):
        return [datetime.fromisoformat(time).timestamp() / 86_400 for time in table[key].values()]

    points = sorted({arc[0] for table in tables for arc in table["arcs"]})
    held = np.array([[sum(a <= x < b for a, b in t["arcs"]) for x in points] for t in tables])
    since, until = np.array([days(table, "exists") for table in tables]).T
    starts, ends = np.array([days(table, "window") for table in tables]).T
    states = np.array([table["state"] for table in tables])
    rhos = np.array(
        [sum(r["sensitivity_squared"] / 2 / r["variance"] for r in t["readings"]) for t in tables]
    )
    state = max(((states * (since <= at) * (at < until)) @ held).max() for at in since)
    rho = max(((rhos * (starts <= at) * (ends > at - 30)) @ held).max() for at in starts)
    assert ends.max() - now_ms() / DAY >= 60
    assert state == pytest.approx(budget["state"])
    assert 0.9 * budget["rho"] < rho <= budget["rho"] + 1e-12


def test_plan_advises_nothing_that_the_budget_refuses(tmp_path):
    query = {"name": "q", "window": "1mo", "epsilon": 0.05, "expected_users": 2000}

    free = invoke("plan", written(tmp_path, [query])).stdout
    capped = invoke(
        "plan", written(tmp_path, [query], budget={"epsilon": 1, "period": "1y"})
    ).stdout

    assert "raise epsilon" in free
    assert "will drown" in capped
    assert "raise epsilon" not in capped


def test_check_gives_the_yearly_total_of_own_epsilons(tmp_path):
    query = {"name": "q", "window": "1d", "epsilon": 0.5, "expected_users": 2000}

    assert "epsilon 183.5 in a year" in invoke("check", written(tmp_path, [query])).stdout


def test_replay_flags_windows_that_the_data_or_the_clock_leaves_unfinished(tmp_path):
    query = {"name": "q", "window": "1d", "expected_users": 100, "statistics": ["distinct_users"]}
    config = written(tmp_path, [query], budget={"epsilon": 4, "period": "1y"})

    def replay(*times):
        path = tmp_path / "events.jsonl"
        path.write_text("\n".join(json.dumps({"user": 1, "time": time}) for time in times))
        return json_lines(invoke("replay", config, path).stdout)

    def partial(*hours):
        return ["partial" in item["flags"] for item in replay(*(MARCH + h * HOUR for h in hours))]

    assert partial(2, 36, 70) == [False, False, False]
    assert partial(3, 36, 69) == [True, False, True]
    today = replay(now_ms() - DAY, now_ms(), now_ms() + DAY)[1]
    assert "partial" in today["flags"]
    assert datetime.fromisoformat(today["as_of"]).timestamp() * 1000 <= now_ms()
