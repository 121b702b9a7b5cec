"""No figure compares counts from before and after an edit of a filter, and a restart is no edit."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from panstream.cli.main import app

QUERY = {"name": "q", "window": "1d", "epsilon": 8, "expected_users": 500}
GROWTH = QUERY | {"statistics": ["distinct_users", "growth"]}


@pytest.fixture
def days_with(tmp_path):
    def days_with(figure, *configs):
        """Each config counts four days of March, and opens the last. Everybody comes each day."""
        config, events, sink = (tmp_path / name for name in ("c.yaml", "e.jsonl", "r.jsonl"))
        common = {"events": {"user": "user", "time": "time"}, "state": {"dir": "state"}}
        for run, sections in enumerate(configs):
            config.write_text(
                yaml.safe_dump(common | {"sinks": [{"type": "file", "path": str(sink)}]} | sections)
            )
            records = (
                {"user": n, "time": f"2026-03-{day:02}T{n // 20:02}:{n % 20 * 3:02}:00Z"}
                | {"joined": "2026-03-02", "kind": "xyz"[n % 3]}
                for day in range(2 + 4 * run, 6 + 4 * run)
                for n in range(480)
            )
            events.write_text("\n".join(map(json.dumps, records)))
            result = CliRunner().invoke(app, ["backfill", str(config), str(events), "--force"])
            assert result.exit_code == 0, result.output
        releases = map(json.loads, sink.read_text().splitlines())
        found = (item for item in releases if figure in item and item["group"].get("age") != "0")
        return [int(item["window"]["start"][8:10]) for item in found]

    return days_with


@pytest.mark.parametrize("figure", ["change", "growth"])
@pytest.mark.parametrize(
    ("before", "after", "days"),
    [
        ({}, {"kind": "x"}, [3, 4, 5, 7, 8]),
        ({"kind": ["x", "y"]}, {"kind": ["y", "x"]}, [3, 4, 5, 6, 7, 8]),
        ({"joined": {"gte": "2026-01-01"}}, {"joined": {"gte": "2026-01-01"}}, [3, 4, 5, 6, 7, 8]),
    ],
)
def test_only_the_first_window_after_an_edit_has_no_comparison(
    days_with, figure, before, after, days
):
    configs = ({"queries": [GROWTH | {"where": where}]} for where in (before, after))

    assert days_with(figure, *configs) == days


@pytest.mark.parametrize(("after", "days"), [(["x", "y"], [4, 7]), ("x", [4])])
def test_a_cohort_has_no_retention_after_an_edit_of_its_group(days_with, after, days):
    def config(kinds):
        cohort = {"field": "joined", "ages": [0, 2, 5]}
        group_by = {"named": {"some": {"kind": kinds}}, "cohort": cohort}
        query = QUERY | {"statistics": ["distinct_users"], "group_by": group_by}
        return {"queries": [query]}

    assert {4, 7} & {*days_with("retention", config(["x", "y"]), config(after))} == {*days}


@pytest.mark.parametrize(("after", "days"), [(["x", "y"], [2]), ("x", [])])
def test_a_ratio_averages_no_windows_of_two_filters(days_with, after, days):
    def config(kinds):
        daily = QUERY | {"statistics": ["distinct_users"], "where": {"kind": kinds}}
        queries = [daily, daily | {"name": "weekly", "window": "1w"}]
        return {"queries": queries, "ratios": [{"name": "r", "of": "q", "to": "weekly"}]}

    assert days_with("ratio", config(["x", "y"]), config(after)) == days
