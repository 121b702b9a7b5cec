"""What a person sees who opens an export in LibreOffice Calc."""

import json
from datetime import date, timedelta

import pytest
import yaml

from panstream.report.rows.files import as_csv_file
from panstream.report.rows.row import rows_of
from panstream.report.rows.workbook import as_workbook
from tests.report.samples import HOSTILE, release
from tests.support.core import exact
from tests.support.daemon import panstream
from tests.support.spreadsheets import opened_in_libreoffice

pytestmark = pytest.mark.slow


def test_londons_weeks_start_on_mondays_and_july_in_july(tmp_path):
    queries = [exact(10, name=x, window=x, timezone="Europe/London") for x in ("1w", "1mo")]
    config = {"events": {"user": "user", "time": "time"}, "queries": queries}
    days = [date(2025, 1, 1) + timedelta(number) for number in range(365)]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "e").write_text(
        "\n".join(json.dumps({"user": 1, "time": f"{day}T12:00:00Z"}) for day in days)
    )
    (tmp_path / "r").write_text(panstream("replay", tmp_path / "c.yaml", tmp_path / "e").stdout)
    assert panstream("export", tmp_path / "r", "-o", tmp_path / "n.xlsx").returncode == 0

    rows = [
        x for x in opened_in_libreoffice(tmp_path / "n.xlsx") if x["statistic"] == "distinct_users"
    ]

    weeks, months = (
        sorted((row["first_day"], row["last_day"]) for row in rows if row["query"] == name)
        for name in ("1w", "1mo")
    )
    mondays = [date(2024, 12, 30) + timedelta(weeks=number) for number in range(53)]
    assert weeks == [(str(day), str(day + timedelta(6))) for day in mondays]
    assert months[6] == ("2025-07-01", "2025-07-31")
    assert {row["timezone"] for row in rows} == {"Europe/London"}
    assert "2025-06-30 23:00:00" in {row["window_start"] for row in rows}


def test_hostile_text_and_text_like_numbers_stay_as_they_are(tmp_path):
    # LibreOffice shows a carriage return as a line break.
    values = [text.replace("\r", "") for text in HOSTILE]
    values += ["007", "1.10", "1e5", "2026-03-01", "TRUE", "{=1+1}", "_x0041_", "<r>&</r>"]
    values.append("<r><t>a</t></r></is></c><c><f>1+1</f></c><c t='inlineStr'><is><r><t>b</t></r>")
    fields = ["<r>&</r>", "=1+1"]
    releases = [release(group=dict.fromkeys(fields, value)) for value in values]
    (tmp_path / "n.xlsx").write_bytes(as_workbook(rows_of(releases)))

    rows = opened_in_libreoffice(tmp_path / "n.xlsx")

    assert [[row[field] for row in rows] for field in fields] == [values] * 2


def test_a_csv_file_runs_no_formula(tmp_path):
    values = ["=6*7111", "a;=6*7111;b", "a\n=6*7111;b"]
    releases = [release(id="0", group={"=6*7111": value}) for value in values]
    (tmp_path / "n.csv").write_bytes(as_csv_file(list(rows_of(releases))))

    for separators in (",", ";"):
        shown = str(opened_in_libreoffice(tmp_path / "n.csv", separators))
        assert ("=6*7111" in shown, "42666" in shown) == (True, False)
