import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import json_lines, panstream
from tests.support.exactly import events, incidence, users
from tests.support.inputs import movietweetings
from tests.support.terminal import on_a_terminal


@pytest.fixture
def config(tmp_path):
    def config(*queries, **events):
        path = tmp_path / "config.yaml"
        events = {"user": "user", "time": "time"} | events
        path.write_text(yaml.safe_dump({"events": events, "queries": list(queries)}))
        return path

    return config


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.slow
def test_movietweetings(config, real_log):
    path = config(movietweetings.QUERY, **movietweetings.EVENTS)

    runs = [panstream("replay", path, real_log(movietweetings.FILE)) for _ in range(2)]

    first, second = (json.loads(run.stdout) for run in runs)
    movietweetings.check(first)
    movietweetings.check(second)
    assert first["incidence"] != second["incidence"]
    assert f"read {movietweetings.ROWS:,} records, rejected 0" in runs[0].stderr


def test_online_retail(config, real_log):
    query = exact(20_000, window="all", where={"kind": "sale", "country": "Germany"})
    path = config(query, user="user_id", time="timestamp")

    run = panstream("replay", path, real_log("onlineretail.csv.gz"))

    assert users(json_lines(run.stdout)) == [94]
    assert "rejected 135,080 (no_user 135,080)" in run.stderr


def test_files_of_every_kind_and_standard_input_in_any_time_order(config, tmp_path):
    (tmp_path / "a").write_text(f"user,time\n1,{MARCH + DAY}\n2,{MARCH}\n")
    (tmp_path / "b").write_bytes(gzip.compress(lines(events([2, 3])).encode()))
    path = config(exact(statistics=["incidence"], publish_every="1h"))

    run = panstream("replay", path, tmp_path / "a", "-", tmp_path / "b", input=lines(events([2])))

    assert run.returncode == 0
    assert list(map(incidence, json_lines(run.stdout))) == [{1: 1, 3: 1}, {1: 1}]
    assert "each run over these users spends the budget anew" in run.stderr
    assert "publish_every is ignored" in run.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "config.yaml"]


def test_parquet_tsv_and_a_spreadsheets_numbers_under_one_range(config, tmp_path):
    table = pa.table({"user": [1, 2], "time": [MARCH] * 2, "spent": [1250.5, 12.0]})
    pq.write_table(table, tmp_path / "a")
    (tmp_path / "b").write_text(f"user\ttime\tspent\n3\t{MARCH}\t1250\n4\t{MARCH}\t1.250\n")
    (tmp_path / "c").write_text(f"user;time;spent\n5;{MARCH};1.250\n6;{MARCH};12,5\n")
    path = config(exact(where={"spent": {"gt": 1000}}))

    run = panstream("replay", path, *(tmp_path / name for name in "abc"))

    assert users(json_lines(run.stdout)) == [3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(events([None] * 3)), "3 of 3 records were rejected as no_user: check events.user"),
        ("user,time\nSECRET,03/04/2026\n", "give events.time_format"),
        ("user,time\n1.23457E+16,2026-03-01\n", "a spreadsheet or a float has rounded it"),
        ('user,time,x\nSECRET,2026-03-01,"\\"a\\""\n', "Set events.dialect to backslash"),
        ("", "there are no records in the input"),
    ],
)
def test_nothing_usable_is_a_failure(config, content, message):
    run = panstream("replay", config(exact()), "-", input=content)

    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr
    assert "SECRET" not in run.stderr


def test_a_folder_whose_ids_and_times_are_doubtful_is_read_with_warnings(config, tmp_path):
    (tmp_path / "export/time=5").mkdir(parents=True)
    (tmp_path / "export/time=5/part-0.csv").write_text("user\n1\n2.0\n")

    run = panstream("replay", config(exact(), time_format="s"), tmp_path / "export")

    assert users(json_lines(run.stdout)) == [1]
    assert "set events.id_spelling: loose" in run.stderr
    assert "some times fall in 1970" in run.stderr


def test_one_unreadable_file_gives_no_release(config, tmp_path):
    run = panstream("replay", config(exact()), "-", tmp_path / "gone", input=lines(events([1])))

    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.endswith(f"error: {tmp_path / 'gone'}: No such file or directory\n")


@pytest.mark.slow
def test_windows_need_a_time_field_but_all_does_not(config):
    refused = panstream("replay", config(exact(), time=None), "-", input="user\n1\n")
    accepted = panstream("replay", config(exact(window="all"), time=None), "-", input="user\n1\n")

    assert refused.returncode == 2
    assert "events.time" in refused.stderr
    assert json.loads(accepted.stdout)["window"] == {"start": None, "end": None}


@pytest.mark.slow
def test_a_terminal_gets_a_table_and_a_progress_bar(config, tmp_path):
    (tmp_path / "events").write_text(lines(events([*range(900), *range(300)])))
    name = "[bold red]<b>"
    path = config(exact(name=name, statistics=["incidence"], max_count=2))

    screen = on_a_terminal("replay", path, tmp_path / "events")

    assert "reading" in screen
    assert f"{name}  2026-03-01  (final)" in screen
    rows = [line.split() for line in screen.splitlines() if "█" in line]
    assert [(row[0], row[1], len(row[-1])) for row in rows] == [("1", "600", 20), ("2", "300", 10)]
    assert '{"schema":1' in on_a_terminal("replay", path, tmp_path / "events", "--json")
