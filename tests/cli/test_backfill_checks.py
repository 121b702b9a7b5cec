"""What stops a query's first backfill."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from panstream.cli import backfill_checks
from panstream.cli.backfill_checks import require_sound
from panstream.cli.main import app
from panstream.config.model import Config
from panstream.errors import PanstreamError
from panstream.input.checking.builder import CheckingBuilder
from panstream.input.files.reading import read_batches
from panstream.planning.forecast import DROWNED
from panstream.windows.batch import Needs
from panstream.windows.engine import Engine
from tests.support.keeper import UNUSED

EVENTS = {"user": "user", "time": "time"}
QUERY = {"name": "q", "window": "1d", "expected_users": 100_000, "statistics": ["distinct_users"]}
BUDGET = {"epsilon": 4, "period": "12mo"}
RECORD = {"user": "u1", "time": "2026-03-01T12:00:00Z"}
AMOUNT = {"amount": {"field": "f", "cap": 10}, "statistics": ["amount"]}
COHORT = {"group_by": {"cohort": {"field": "f", "ages": [0, 1]}}}
# Each way to read the field `f`, and a value that suits it.
READINGS = [
    ({"where": {"f": "sale"}}, "other"),
    ({"where": {"f": {"not": ["bot"]}}}, "person"),
    ({"where": {"f": {"exists": False}}}, {"nested": 1}),
    ({"where": {"f": {"gt": 5}}}, 0),
    ({"where": {"f": {"gte": "2026-01-01"}}}, "2020-01-01"),
    ({"where": {"f": "NA"}}, "NA"),
    ({"group_by": {"fields": {"f": ["DE", "FR"]}}}, "DE"),
    ({"group_by": {"steps": {"saw": {"f": "saw"}, "paid": {"f": "paid"}}}}, "saw"),
    (COHORT, "2026-03-01"),
    (AMOUNT, "12,5"),
]
ENDING = "Nothing was spent. `--force` goes on all the same."


def written(*queries, budget=None):
    price = {} if budget else {"epsilon": 1}
    config = {"events": EVENTS, "queries": [QUERY | price | query for query in queries]}
    return config | ({"budget": budget} if budget else {})


@pytest.fixture
def problems(tmp_path):
    def problems(config, *files, names=None):
        """Each file is a list of records. Gives the lines of the error, without its ending."""
        config = Config.model_validate(config)
        needs = Engine(config.queries, budget=config.budget).needs
        builder = CheckingBuilder(config.events, needs, config.queries)
        path = tmp_path / "events.jsonl"
        for records in files:
            path.write_text("".join(json.dumps(RECORD | item) + "\n" for item in records))
            for batch in read_batches(path, path.name, builder, lambda _: None):
                batch.wipe()
        try:
            require_sound(config, names or [query.name for query in config.queries], builder)
        except PanstreamError as error:
            *lines, ending = str(error).splitlines()
        else:
            return []
        assert ending == ENDING
        return lines

    return problems


@pytest.mark.parametrize(("query", "value"), READINGS)
def test_one_value_in_any_file_is_enough(problems, query, value):
    assert problems(written(query), [{}], [{}, {"f": value}], [{}]) == []


def test_a_misspelt_id_does_not_hide_behind_its_fall_back(problems):
    def with_ids(*paths):
        return written({}) | {"events": EVENTS | {"user": paths}}

    (line,) = problems(with_ids("userid", EVENTS["user"]), [{"userId": "a"}])

    assert line.startswith("events.user: no record has an id in the field 'userid'")
    assert problems(with_ids("userId", EVENTS["user"]), [{}], [{"userId": "a"}], [{}]) == []
    assert problems(with_ids(EVENTS["user"], "never_needed"), [{}]) == []


@pytest.mark.parametrize(("query", "value"), READINGS)
def test_a_misspelt_field_is_named(problems, query, value):
    (line,) = problems(written(query), [{"F": value}])

    assert line.startswith("query 'q': no record has a ")
    assert "the field 'f'" in line


@pytest.mark.parametrize(("query", "value"), READINGS)
def test_a_rejected_record_shows_nothing(problems, query, value):
    records = [{}, {"f": value, "user": None}, {"f": value, "time": "soon"}]

    assert len(problems(written(query), records)) == 1


def test_a_null_marker_is_no_value(problems):
    records = [{"f": value} for value in (None, "", "NULL", "n/a")]

    assert problems(written({"where": {"f": "sale"}}), records) == [
        "query 'q': no record has a value in the field 'f'. Correct its name."
    ]


@pytest.mark.parametrize(
    ("queries", "text"),
    [
        ([AMOUNT], "is there, but never holds a number"),
        ([{"where": {"f": {"gt": 5}}}], "is there, but never holds a number"),
        ([COHORT], "is there, but never holds a readable time"),
        ([COHORT, {"name": "b", "where": {"f": "x"}}], "is there, but never holds a readable time"),
    ],
)
def test_a_field_that_cannot_be_read_is_named_and_not_quoted(problems, queries, text):
    (line,) = problems(written(*queries), [{"f": "SECRET"}])

    assert text in line
    assert "SECRET" not in line


def test_every_problem_of_the_named_queries_is_listed(problems):
    config = written(
        {"name": "a", "where": {"x": "1", "y.z": "2"}},
        {"name": "old", "where": {"x": "1"}, "expected_users": 5},
        {"name": "b", "where": {"x": "1"}, "expected_users": 5},
    )

    lines = problems(config, [{}], names={"a", "b"})

    starts = ["'a': no record", "'a': no record", "'b': no record", "'b': `panstream plan`"]
    assert len(lines) == len(starts)
    assert all(line.startswith(f"query {x}") for line, x in zip(lines, starts, strict=True))
    assert "'y.z'" in lines[1]


@pytest.mark.parametrize("budget", [None, BUDGET])
@pytest.mark.parametrize(
    ("users", "stops"), [({"DE": 5, "FR": 5}, True), ({"DE": 100, "FR": 10**6}, False)]
)
def test_it_stops_for_noise_where_plan_says_so(problems, tmp_path, budget, users, stops):
    groups = {"group_by": {"fields": {"f": [*users]}}, "expected_users": users}
    config, path = written(groups, budget=budget), tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    planned = CliRunner().invoke(app, ["plan", str(path), "--json"]).stdout.splitlines()[0]
    warnings = [text for text in json.loads(planned)["warnings"] if "only noise" in text]

    lines = problems(config, [{"f": "DE"}])

    assert json.loads(planned)["groups"][0]["final_error"]["distinct_users"] > DROWNED
    assert len(warnings) == stops
    assert lines == [f"query 'q': `panstream plan` says to {text}." for text in warnings]


def test_one_usable_statistic_is_enough(problems):
    query = {"statistics": ["distinct_users", "incidence"], "expected_users": 1000}

    assert problems(written(query), [{}]) == []


def test_a_fixed_window_that_is_over_is_judged_too(problems):
    past = {"window": {"start": "2020-01-01", "end": "2020-02-01"}}
    config = written(past, past | {"name": "few", "expected_users": 5}, budget=BUDGET)

    (line,) = problems(config, [{}])

    assert line.startswith("query 'few': `panstream plan` says to expect only noise")


def test_a_count_of_events_is_checked_for_its_fields_alone(problems):
    query = {"name": "q", "unit": "event", "window": "1d", "epsilon": 0.001, "where": {"f": "1"}}
    config = {"events": EVENTS, "queries": [query]}

    assert problems(config, [{"f": 1}]) == []
    assert len(problems(config, [{}])) == 1


def test_nothing_is_planned_for_no_names(monkeypatch):
    config = Config.model_validate(
        written({"where": {"f": "1"}, "expected_users": 5}, budget=BUDGET)
    )
    planned = []
    for name in ("Outlook", "forecast"):
        monkeypatch.setattr(backfill_checks, name, lambda *given, **_: planned.append(given))

    require_sound(config, (), CheckingBuilder(config.events, Needs(), config.queries))

    assert planned == []


def test_with_a_keeper_only_a_guessed_size_can_be_too_small(problems):
    config = written({}, budget={"epsilon": 0.02, "period": "12mo"}) | {"keeper": UNUSED}
    (query,) = config["queries"]
    query["expected_users"] = 10_000
    assert "expect only noise" in problems(config, [{}])[0]

    del query["expected_users"]

    assert not problems(config, [{}])


def test_each_step_of_a_funnel_needs_its_field(problems):
    steps = [{"name": "saw", "where": {"f": "saw"}}, {"name": "paid", "where": {"g": "paid"}}]
    query = {"group_by": {"funnel": steps, "fields": {"h": ["DE"]}}}
    config = written(query, budget=BUDGET) | {"keeper": UNUSED}

    assert not problems(config, [{"f": "saw", "h": "DE"}, {"g": "paid"}])
    (problem,) = problems(config, [{"f": "saw", "h": "DE"}])
    assert "no record has a value in the field 'g'" in problem


def test_a_list_is_stopped_by_its_head_and_not_by_its_tail(problems):
    def found(first):
        users = {"default": 5, "v0": first}
        listed = {"group_by": {"fields": {"f": [f"v{n}" for n in range(30)]}}}
        config = written(listed | {"expected_users": users}, budget=BUDGET) | {"keeper": UNUSED}
        return problems(config, [{"f": "v0"}])

    assert not found(50_000)
    assert "expect only noise" in found(50)[0]


def test_a_list_whose_survey_could_find_nothing_is_stopped(problems):
    def found(users):
        listed = {"group_by": {"top": {"field": "f", "count": 1}}, "expected_users": users}
        return problems(written(listed, budget=BUDGET) | {"keeper": UNUSED}, [{"f": "v0"}])

    assert not found(2000)
    assert "expect an empty list" in found(400)[0]
