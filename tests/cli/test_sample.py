import json
import subprocess
import sys

import pytest
import yaml

from panstream.cli.sample import show_sample
from panstream.config.model import Config
from tests.support.core import MARCH, exact
from tests.support.daemon import panstream
from tests.support.inputs.serializers import avro_record
from tests.support.keeper import UNUSED, VAST

QUERY = exact(where={"plan": "MARKED-pro", "contry": "NO"})


@pytest.fixture
def config(tmp_path):
    def config(**events):
        path = tmp_path / "config.yaml"
        events = {"user": ["user", "device"], "time": "time"} | events
        path.write_text(yaml.safe_dump({"events": events, "queries": [QUERY]}))
        return path

    return config


def sample(plans):
    records = [{"user": f"MARKED-{plan}", "time": MARCH, "plan": plan} for plan in plans]
    records += [{"user": 77777, "time": "2099-01-01"}, {"time": MARCH}, {"user": "a", "time": "x"}]
    return "".join(json.dumps(record) + "\n" for record in records) + "MARKED junk\n"


@pytest.mark.slow
def test_it_shows_the_shape_and_nothing_of_what_a_filter_matches(config):
    run, other = (
        panstream("check", config(), "--sample", "-", input=sample(plans))
        for plans in (["MARKED-pro"] * 5, ["MARKED-free"] * 5)
    )

    assert (run.returncode, run.stderr, run.stdout) == (0, other.stderr, other.stdout)
    assert "MARKED" not in run.stdout + run.stderr
    assert "77777" not in run.stdout
    for line in [
        "standard input is JSON Lines (UTF-8)",
        "read 9 records, rejected 3",
        "no_user, first at record 7: check events.user",
        "bad_time, first at record 8: check events.time",
        "malformed, first at record 9",
        "user 'user': numbers, text",
        "fall-back 'device': not found",
        "read as 2026-03-01T00:00:00Z to 2099-01-01T00:00:00Z",
        "run would reject the latest as future",
        "field 'contry': not found",
        "field 'plan': text",
    ]:
        assert line in run.stdout


def test_a_sample_of_which_nothing_counts_is_a_failure(config, tmp_path):
    text = "Export\nUser;Time;Plan;Contry\nMARKED;03/04/2026;a;b\n"
    (tmp_path / "a.csv").write_text(text, encoding="utf-16")

    run = panstream("check", config(), "--sample", tmp_path / "a.csv")

    assert run.returncode == 1
    assert "is CSV with semicolons, its header on line 2 (UTF-16)" in run.stdout
    assert "give events.time_format" in run.stdout
    assert run.stderr.endswith("a.csv: no record would be counted\n")


@pytest.mark.parametrize(
    ("settings", "value", "message"),
    [
        ({"where": {"f": {"gte": 10}}}, "B9A=", "decimal.handling.mode"),
        ({"where": {"f": {"gte": 10}}}, {"scale": 2}, "an object or a list can never match"),
        ({"group_by": {"fields": {"f": ["NO"]}}}, {"code": "NO"}, "as in f.NAME"),
        ({"where": {"f": "pro"}}, 7, "numbers can never match the values that the config lists"),
        ({"where": {"f": {"gte": 10}}}, "12.5", None),
        ({"where": {"f": {"exists": True}}}, {"code": "NO"}, None),
        ({"where": {"f": "true"}}, 0, None),
    ],
)
def test_it_says_when_a_type_can_never_match(tmp_path, capsys, settings, value, message):
    (tmp_path / "events").write_text(json.dumps({"user": "a", "f": value}))
    config = Config.model_validate({"events": {"user": "user"}, "queries": [exact(**settings)]})

    show_sample(config, str(tmp_path / "events"))

    shown = capsys.readouterr().out
    assert message in shown if message else "never" not in shown


def test_one_avro_record_is_a_sample(config, tmp_path):
    (tmp_path / "e.avsc").write_text(json.dumps(avro_record(user="string", time="string")))
    (tmp_path / "value").write_bytes(b"\x0cMARKED\x142026-03-01")

    run = panstream(
        "check", config(format="avro", schema_file="e.avsc"), "--sample", tmp_path / "value"
    )

    assert "is one Kafka record\nread 1 records, rejected 0\nuser 'user': text" in run.stdout


@pytest.mark.parametrize(("library", "extra"), [("fastavro", "avro"), ("grpc_tools", "protobuf")])
def test_a_missing_extra_is_named(config, tmp_path, library, extra):
    (tmp_path / "events").write_bytes(b"PAR1")
    path = config(format=extra, schema_file="schema")
    code = f"import sys; sys.modules['{library}'] = None; import panstream.__main__"
    command = [sys.executable, "-c", code, "check", path, "--sample", tmp_path / "events"]

    run = subprocess.run(command, capture_output=True, text=True)

    assert run.returncode == 1
    assert run.stderr.endswith(f"needs the `{extra}` extra: in a clone, pip install '.[{extra}]'\n")


def test_the_fields_of_a_funnel_are_listed_and_no_keeper_is_needed(tmp_path, capsys):
    steps = [{"name": "saw", "where": {"plan": "a"}}, {"name": "paid", "where": {"evnt": "b"}}]
    query = {"name": "q", "window": "1d", "group_by": {"funnel": steps}}
    sections = {"events": {"user": "user", "time": "time"}, "budget": VAST, "keeper": UNUSED}
    (tmp_path / "sample").write_text(sample(["pro"]))

    show_sample(Config.model_validate(sections | {"queries": [query]}), str(tmp_path / "sample"))

    assert "field 'evnt': not found" in (text := capsys.readouterr().out)
    assert "field 'plan': text" in text
