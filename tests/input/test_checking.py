"""What `check --sample` and `replay` tell the holder of a file about its fields."""

import json

import pytest
import yaml

from panstream.cli.replay import replay_files
from panstream.cli.sample import show_sample
from panstream.config.loading.loader import load_config
from panstream.errors import PanstreamError
from tests.support.core import exact, nearly_exact
from tests.support.keeper import UNUSED, VAST

STEPS = [{"name": "saw", "where": {"e": "saw"}}, {"name": "paid", "where": {"e": "paid"}}]
EXPOSED = [{"e": "saw", "f": "a"}, {"e": "paid"}]


def amount(field="f", **settings):
    return {"amount": {"field": field, "cap": 10} | settings, "statistics": ["amount"]}


def cohort(field="f"):
    return {"group_by": {"cohort": {"field": field, "ages": [0]}}}


def where(condition, field="f"):
    return {"where": {field: condition}}


@pytest.fixture(params=["check", "replay"])
def said(request, tmp_path, capsys):
    def said(query, records, *, keeper=False):
        """The lines about the query's fields. A record that is no dict is the value of `f`."""
        config = {"events": {"user": "user", "time": "time"}}
        config |= {"keeper": UNUSED, "budget": VAST} if keeper else {}
        config["queries"] = [(nearly_exact(100) if keeper else exact(100)) | query]
        (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        rows = (item if type(item) is dict else {"f": item} for item in records)
        lines = (json.dumps({"user": 1, "time": "2026-03-01T12:00Z"} | row) for row in rows)
        (file := tmp_path / "events").write_text("\n".join(lines))
        if request.param == "check":
            show_sample(load_config(path), str(file))
        else:
            replay_files(path, [str(file)], as_json=True)
        out, err = capsys.readouterr()
        assert "SECRET" not in (out + err)
        lines = (out + err).splitlines()
        return [line for line in lines if line.startswith("warning: query") or "not found" in line]

    return said


@pytest.mark.parametrize(
    "query",
    [
        amount("typo"),
        cohort("typo"),
        where({"gte": "2026-03-01"}, "typo"),
        where({"gt": 1}, "typo"),
    ],
)
def test_a_field_that_no_record_has_is_named(said, query):
    (line,) = said(query, ["2026-03-01"])

    assert "'typo'" in line


@pytest.mark.parametrize(
    ("query", "records", "text"),
    [
        (
            where("ios"),
            ["iOS", "SECRET"],
            "no record has 'ios' in the field 'f', but some have it in another letter case",
        ),
        (where({"not": "bot"}), ["Bot"], "no record has 'bot'"),
        (where({"has": "beta"}), [["Beta"]], "no record has 'beta' in the field 'f.*'"),
        ({"group_by": {"fields": {"f": ["de", "FR"]}}}, ["DE", "FR"], "no record has 'de' in"),
        (
            where("ios"),
            ["ios", "iOS"],
            "some records have 'ios' in the field 'f' in another letter",
        ),
        (where("/done"), ["/done", "/done/?id=SECRET"], "with a final slash or a query string"),
        (where({"not": "*bot*"}), ["SECRETbot"], "use `like` or `not_like`"),
        (where("beta"), [["beta"]], "Use `has`"),
        (where("beta"), ['["beta"]'], "Use `has`"),
        (where({"has": "beta"}), ["SECRET, beta"], "joined in one text"),
        (where({"like": "%bot%"}), ["SECRETbot"], "only `*` is special"),
        (where({"gte": 1.9}), ["1.9", "1.10"], "may hold versions"),
        (
            where({"gte": "1.9.0"}),
            ["1.9.1", "1.x"],
            "some versions in the field 'f' cannot be read",
        ),
        (amount("f.*"), [[1, "SECRET"]], "has some values that are not a number"),
        (amount(), ["free"], "Other text counts as 0"),
        (amount(scale=-1), [5, 0], "are all negative under `scale: -1`"),
        (amount() | where("sale", "e"), [{"e": "sale"}, {"e": "sale", "f": 1}], "have no amount"),
        (
            amount("f.double_value"),
            [{"f": {"double_value": 1}}, {"f": {"int_value": 1}}],
            "list both",
        ),
        (cohort(), [{"f": {"year": 2026, "month": 3, "day": 1, "seconds": 9}}], "a readable time"),
        (where({"gte": 1.9}), ["1.10", "1.9.1"], "Its values are versions"),
        (where({"gte": 1.9}, "app_version"), [{"app_version": "1.10"}], "may hold versions"),
        (where({"gte": "1.9.0"}), ["SECRET"], "never holds a version"),
        (amount("f.price"), [[{"price": 1}]], "put `.*` after the name of any list"),
        (amount(), [{"f": {"SECRET": 1}}], "as in f.NAME"),
        (amount(), [1, "SECRET!"], "has some values that are not a number. Other text counts as 0"),
        (amount(), [5, -5], "negative amounts, which count as 0 without a keeper"),
        (amount(), ["1.250", "12,50"], "set events.decimal_mark"),
        (amount(), ["1.250 €"], "set events.decimal_mark"),
        (
            amount() | where("sale", "e"),
            [{"e": "sale"}, {"e": "view", "f": 1}],
            "that passes `where`",
        ),
        (cohort(), ["03/04/2026"], "'f' is there, but never holds a readable time"),
        (
            cohort(),
            ["2026-03-01", {"f": {"SECRET": 1}}],
            "some values that are not a readable time",
        ),
        (
            cohort() | {"timezone": "America/Lima"},
            ["2026-03-01T00:00Z"],
            "the day before in America",
        ),
        (
            {"group_by": {"fields": {"f": ["a"]}, "steps": STEPS}},
            EXPOSED,
            "'paid' lack the field 'f'",
        ),
        (
            {"group_by": {"steps": STEPS}} | where("a"),
            EXPOSED,
            "move that condition into the steps",
        ),
    ],
)
def test_what_would_make_a_figure_wrong_is_said(said, query, records, text):
    (line,) = said(query, records)

    assert text in line


@pytest.mark.parametrize(
    ("query", "records"),
    [
        (where("ios"), ["android"]),
        (where(["ios", "iOS"]), ["iOS"]),
        (where({"like": "ios"}), ["iOS"]),
        (where("true"), [True, "Y", "no"]),
        (where("a*"), ["a*"]),
        (where({"gt": 1}, "conversion_value"), [{"conversion_value": 2}]),
        (where({"like": "*50%"}), ["save 50%"]),
        (where({"gte": "1.9.0"}), ["1.10", "unknown"]),
        (amount(), ["$1,250.00", "1,250", 1.125, None, "n/a"]),
        (amount(), ["19.990", 3]),
        (amount(scale=-1), [5, -5]),
        (amount(["f", "g"]), [1, {"g": 2}]),
        (amount() | where("sale", "e"), [{"e": "sale", "f": 1}, {"e": "view", "f": "text"}]),
        (cohort() | {"timezone": "America/Lima"}, ["2026-03-01", None]),
    ],
)
def test_nothing_is_said_of_a_sound_config(said, query, records):
    assert said(query, records) == []


def test_a_keeper_needs_neither_positive_amounts_nor_the_group_on_later_steps(said):
    assert said(amount(), [5, -5], keeper=True) == []
    assert said({"group_by": {"fields": {"f": ["a"]}, "funnel": STEPS}}, EXPOSED, keeper=True) == []


def test_every_column_that_a_table_lacks_is_named(tmp_path):
    queries = [exact() | amount("cost") | where("a", "plan"), exact(name="c") | cohort("joined")]
    config = {"events": {"user": "user", "time": "time"}, "queries": queries}
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    (file := tmp_path / "events").write_text("user,time\n1,2026-03-01\n")

    with pytest.raises(PanstreamError, match="no column 'cost' or 'joined' or 'plan'"):
        show_sample(load_config(path), str(file))


@pytest.mark.parametrize(("name", "text"), [("list", "lists or objects"), ("lits", "not found")])
def test_the_list_of_events_is_a_field_too(tmp_path, capsys, name, text):
    config = {"events": {"user": "user", "batch": name}, "queries": [exact(window="all")]}
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    (file := tmp_path / "events").write_text(json.dumps({"user": 1, "list": [{"user": 2}]}))

    show_sample(load_config(path), str(file))

    assert f"batch {name!r}: {text}" in capsys.readouterr().out
