import csv
import io
import json
from datetime import UTC, date, datetime

import openpyxl
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import panstream
from panstream.cli.main import app
from panstream.report.rows import workbook
from tests.report.samples import HOSTILE, by_count, estimate, pbd, release, saturated, withheld
from tests.support.rows import COLUMNS, from_arrow, from_csv, plain

FALL = {"value": -5, "low": -9.5, "high": 2}
EVERYTHING = release(
    group={"plan": 'a,"b"\n', "country": "日本"},
    incidence=by_count(7, 3),
    cropped_mean=estimate(1.5, 0.25, crop=5),
    pbd=pbd(1),
    fractions={"distinct_users": estimate(0.5, 0.1)},
    growth={name: estimate(20) for name in ("gained", "retained", "lost", "retention")},
    amount={"cap": 100, "total": estimate(50), "quantiles": [estimate(12, q=0.5)]},
    change={"difference": FALL},
    flags=["partial", "data_loss"],
)
GROUPS = ["country", "plan"]
RELEASES = [EVERYTHING, saturated(1), withheld(2), release(3, hour=6), release(None)]


@pytest.fixture
def export(tmp_path):
    def export(name, releases=RELEASES):
        source = tmp_path / "releases.jsonl"
        source.write_text("".join(f"{item.to_json()}\n" for item in releases), "utf-8")
        result = CliRunner().invoke(app, ["export", str(source), "-o", str(tmp_path / name)])
        if result.exception:
            raise result.exception
        return tmp_path / name

    return export


def test_a_row_is_one_estimate_named_by_its_path(export):
    rows = from_csv(export("out.csv", [*RELEASES, EVERYTHING]).read_bytes().decode(), GROUPS)

    assert [(row["statistic"], row["k"], row["value"]) for row in rows] == [
        ("distinct_users", None, 1000),
        *(("incidence", 1, 7), ("incidence", 2, 3)),
        *(("cropped_mean", None, 1.5), ("fractions.distinct_users", None, 0.5)),
        *(("amount.total", None, 50), ("amount.quantiles", 0.5, 12)),
        *((f"growth.{name}", None, 20) for name in ("gained", "retained", "lost", "retention")),
        ("change.difference", None, -5),
        *(("distinct_users", None, 900), ("incidence", 1, 900)),
        *[("distinct_users", None, 1000)] * 2,
    ]
    assert json.loads(rows[0]["group"]) == EVERYTHING.group
    assert (rows[0]["low"], rows[0]["high"], rows[0]["flags"]) == (990, 1010, "partial,data_loss")
    assert (rows[12]["low"], rows[12]["high"], rows[12]["group"]) == (700, None, "{}")
    assert (rows[-2]["final"], rows[-2]["as_of"]) == (False, datetime(2026, 3, 4, 6, tzinfo=UTC))
    assert (rows[-1]["final"], rows[-1]["window_start"]) == (True, None)


def test_every_format_has_the_same_rows(export, tmp_path):
    expected = from_csv(export("out.csv").read_bytes().decode(), GROUPS)
    header, *cells = openpyxl.load_workbook(export("out.XLSX")).active.values

    assert (list(header), plain(cells, header)) == (COLUMNS + GROUPS, expected)
    assert from_arrow(pq.read_table(export("out.parquet")), GROUPS) == expected
    assert from_arrow(panstream.read_releases(tmp_path / "releases.jsonl")) == [
        {name: row[name] for name in COLUMNS} for row in expected
    ]


def test_a_capped_figure_says_its_cap(export):
    def ratio(name, top, bottom):
        of, to = ({"query": "q", "figure": "f", "cap": cap} for cap in (top, bottom))
        divides = {"of": of, "to": to, "share": False}
        return release(users=None, query=name, ratio=estimate(2), divides=divides)

    capped = release(
        cropped_mean=estimate(2, crop=5),
        fractions={"cropped_mean": estimate(1, crop=6)},
        event_total={"cap": 20, "total": estimate(9), "mean": estimate(3)},
        amount={"cap": 99.5, "quantiles": [estimate(1, q=0.5)]}
        | dict.fromkeys(("total", "mean", "at_cap"), estimate(4)),
        versus_baseline={"difference": FALL, "amount": {"difference": FALL, "relative": FALL}},
    )
    ratios = [ratio("r1", 500, 20), ratio("r2", None, 20), ratio("r3", None, None)]
    rows = from_csv(export("out.csv", [capped, *ratios]).read_text())

    assert {row["statistic"]: row["cap"] for row in rows[:-3]} == {
        **dict.fromkeys(("distinct_users", "versus_baseline.difference")),
        "cropped_mean": 5,
        "fractions.cropped_mean": 6,
        **{f"event_total.{name}": 20 for name in ("total", "mean")},
        **{f"amount.{name}": 99.5 for name in ("total", "mean", "quantiles", "at_cap")},
        **{f"versus_baseline.amount.{name}": 99.5 for name in ("difference", "relative")},
    }
    assert [row["cap"] for row in rows[-3:]] == [500, 20, None]


def test_days_are_dates_in_a_workbook_and_in_parquet(export):
    cell = openpyxl.load_workbook(export("out.xlsx")).active["N2"]

    assert (cell.is_date, cell.value.day, cell.number_format) == (True, 1, "yyyy-mm-dd")
    assert pq.read_table(export("out.parquet"))["last_day"][0].as_py() == date(2026, 3, 1)


def test_a_field_never_takes_the_name_of_another_column(export):
    fields = ["", "Cap", "Plan", "group.value", "plan", "value", "window_start"]
    names = ["group.", "group.Cap", "Plan", "group.value", "group.plan", "group.value_2"]
    names.append("group.window_start")
    releases = [release(group={field: f"of {field}" for field in fields})]

    (row,) = from_csv(export("out.csv", releases).read_text(), names)
    header, cells = openpyxl.load_workbook(export("out.xlsx", releases)).active.values

    assert [row[name] for name in names] == [f"of {field}" for field in fields]
    assert row["value"] == 1000
    assert plain([cells], header) == [row]
    assert from_arrow(pq.read_table(export("out.parquet", releases)), names) == [row]


def test_fields_beyond_the_limit_are_only_in_the_group(tmp_path):
    group = {f"f{number:03}": "x" for number in range(103)}
    (tmp_path / "in").write_text(release(group=group).to_json())

    result = CliRunner().invoke(app, ["export", str(tmp_path / "in"), "-o", "-"])

    (row,) = from_csv(result.stdout, [*group][:100])
    assert json.loads(row["group"]) == group
    assert "only the first 100 fields of the groups have a column" in result.stderr


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_field_or_value_starts_a_formula_in_a_csv_file(export, separator):
    values = [*HOSTILE, "a\n=1", 'a;"=1', "a\t@b"]
    releases = [release(id=str(n), group={"=1;@x": x, "z": x}) for n, x in enumerate(values)]
    text = export("out.csv", releases).read_bytes().decode()
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)

    assert [x for row in rows for x in row if x.lstrip(" ").startswith(tuple("=+-@"))] == []
    assert len(from_csv(text, ["'=1;'@x", "z"])) == len(values)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(1)", " =1"])
def test_a_name_is_never_a_formula(export, name):
    releases = [release(query=name)]
    cell = openpyxl.load_workbook(export("out.xlsx", releases)).active["B2"]

    assert (cell.value, cell.data_type) == (name, "s")
    assert from_csv(export("out.csv", releases).read_text())[0]["query"] == f"'{name}"


def test_a_failure_keeps_the_file_that_was_there(export, monkeypatch):
    before = export("out.xlsx").read_bytes()
    monkeypatch.setattr(workbook, "_MOST_SHEET_ROWS", 15)

    with pytest.raises(panstream.PanstreamError, match="16 rows are more than the 15"):
        export("out.xlsx")
    with pytest.raises(panstream.PanstreamError, match="there are no releases"):
        export("out.xlsx", [])
    with pytest.raises(panstream.ConfigError, match=r"one of \.csv, \.xlsx, \.parquet"):
        export("out.xls")
    assert export("out.csv").with_name("out.xlsx").read_bytes() == before


def test_an_empty_file_is_an_empty_table_and_a_cut_line_warns(tmp_path):
    (tmp_path / "in").write_text('{"schema": 1, "id')

    with pytest.warns(UserWarning, match="line 1 is cut short"):
        assert from_arrow(panstream.read_releases(tmp_path / "in")) == []
