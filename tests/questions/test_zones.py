"""A release names the zone that its window was cut in."""

import json

import pyarrow as pa
import pytest
import yaml
from typer.testing import CliRunner

import panstream
from panstream.cli.main import app
from panstream.report.rows.row import rows_of
from tests.support.core import exact

EVENTS = {"user": "user", "time": "time"}


def visits(*days):
    return [{"user": n, "time": f"2026-07-{day:02}T12:00:00Z"} for day in days for n in range(9)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("zone", [{}, {"timezone": "Europe/London"}])
def test_every_kind_of_release_names_its_zone(zone):
    hits = {"name": "hits", "window": "1d", "unit": "event", "epsilon": 1, "publish_every": "12h"}
    queries = [exact(statistics=["distinct_users", "cropped_mean"], crop=4), hits]
    config = {
        "events": EVENTS,
        "queries": [item | zone for item in (*queries, exact(name="ever", window="all"))],
        "ratios": [{"name": "ratio", "of": "q.cropped_mean", "to": "q"}],
    }

    releases = panstream.run_config(config, pa.Table.from_pylist(visits(1)))

    name = zone.get("timezone", "UTC")
    assert {(item.query, item.window.timezone) for item in releases} == {
        *((query, name) for query in ("q", "hits", "ratio")),
        ("ever", None),
    }
    assert {item.events.step.timezone for item in releases if item.events} == {name}
    assert [row.cap for row in rows_of(releases) if row.query == "ratio"] == [4]


@pytest.mark.parametrize(
    ("name", "zone", "kept"),
    [("q", "Asia/Tokyo", ["q"]), ("q", "Europe/Lisbon", ["q", "q ratio"]), ("new", "UTC", ["q"])],
)
def test_an_open_window_keeps_its_zone_through_an_edit(tmp_path, name, zone, kept):
    """Lisbon cuts the same days as London, so there the ratio goes on through the edit."""
    config, events, sink = (tmp_path / name for name in ("c.yaml", "e.jsonl", "r.jsonl"))

    def backfill(name, zone, *days):
        sections = {
            "events": EVENTS,
            "state": {"dir": "state"},
            "sinks": [{"type": "file", "path": str(sink)}],
            "queries": [exact(name=name, timezone=zone)],
            "ratios": [{"name": f"{name} ratio", "of": name, "to": name}],
        }
        config.write_text(yaml.safe_dump(sections))
        events.write_text("\n".join(map(json.dumps, visits(*days))))
        result = CliRunner().invoke(app, ["backfill", str(config), str(events), "--force"])
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in sink.read_text().splitlines()]

    before = backfill("q", "Europe/London", 1, 2, 3)
    later = backfill(name, zone, 4, 5, 6, 7)[len(before) :]

    was_open = [item for item in later if item["window"]["start"] == "2026-07-02T23:00:00Z"]
    assert [item["query"] for item in was_open] == kept
    assert {item["window"]["timezone"] for item in was_open} == {"Europe/London"}
    assert {item["window"]["timezone"] for item in later if item not in was_open} == {zone}
