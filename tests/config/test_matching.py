import fnmatch
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.config.matching import pattern_test, version_of
from panstream.config.model import Config
from panstream.config.paths import field_path, path_of, steps_of
from panstream.planning.planner import sizing_key
from tests.support.core import exact, query


@given(st.text("aB*", max_size=7), st.text("abAB*", max_size=9))
def test_a_pattern_matches_what_a_shell_would(pattern, text):
    assert pattern_test([pattern])(text) == fnmatch.fnmatchcase(text.lower(), pattern.lower())


def test_only_the_star_is_special():
    assert pattern_test(["/a?b=[1]*"])("/A?b=[1].")
    assert not pattern_test(["/a?b", "a.c", "a%"])("/axb")
    assert list(map(pattern_test(["*0"]), ["200", "404"])) == [True, False]
    assert pattern_test(["STRASSE*"])("Straße 1")


def test_a_pattern_that_makes_backtracking_endless_is_answered():
    matches = pattern_test(["*a" * 500 + "*b*c"])

    assert not matches("a" * 1_000_000 + "c")
    assert matches("a" * 1_000_000 + "bc")


def test_versions_are_ordered_by_their_parts():
    ranks = [
        ["0", "0.0.0"],
        ["1.8.12"],
        ["1.9.0-alpha", "1.9-ALPHA"],
        ["1.9.0-beta.2", "1.9.0beta2"],
        ["1.9.0-beta.11"],
        ["1.9.0-rc.1", "1.9.0rc1"],
        ["1.9", "1.9.0", "v1.9", "V1.9.0.0", "1.9.0+17", "1.9.0 (17)", "1.09"],
        ["1.9.0.1"],
        ["1.10", "1.10.0.RELEASE"],
        ["2", "2.0.0"],
        ["10.0.0"],
    ]

    keys = [{version_of(text) for text in rank} for rank in ranks]

    assert [len(rank) for rank in keys] == [1] * len(ranks)
    assert all(min(low) < min(high) for low, high in itertools.pairwise(keys))
    assert [version_of(text) for text in ("", "latest", "1..2", "1." * 200 + "1")] == [None] * 4


@pytest.mark.parametrize(
    ("path", "steps"),
    [
        ("items.*.price", ["items", "*", "price"]),
        (
            "c[schema=iglu:com.a/b/1-0-0].data.id",
            ["c", "[schema=iglu:com.a/b/1-0-0]", "data", "id"],
        ),
        ("a[k=1][m=2]", ["a", "[k=1]", "[m=2]"]),
        ("user[id]", ["user[id]"]),
        ("Price [EUR]", ["Price [EUR]"]),
    ],
)
def test_the_steps_of_a_path(path, steps):
    assert (steps_of(field_path(path)), path_of(steps)) == (steps, path)


@pytest.mark.parametrize("path", ["", "a..b", ".a", "a.", "a.[k=1]", "a[k=1]b", 'a[k="1"]'])
def test_what_is_no_path(path):
    with pytest.raises(ValueError, match="is not a field name"):
        field_path(path)


EVENTS = {"name": "e", "unit": "event", "window": "1d", "epsilon": 1}
WEEKLY = [exact(name="a", window="1w"), exact(name="b", window="1w", week_starts="sunday")]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"queries": [exact(where={"d": {"gte": "01.03.2026"}})]}, "a date or a version"),
        ({"queries": [exact(where={"a.*.*.*.*.*": "x"})]}, "more than 4 lists"),
        ({"events": {"user": "ids.*"}}, "one value is needed"),
        ({"queries": [exact(group_by={"cohort": {"field": "a.*", "ages": [0]}})]}, "one value"),
        ({"queries": [exact(where={"days.*": {"gte": "2026-03-01"}})]}, "one value is needed"),
        ({"queries": [exact(where={"v": {"gte": 1.9, "lt": "2.0.0"}})]}, "with two points"),
        ({"queries": [exact(where={"v": {"gte": "1.10.0", "lt": "1.9.0"}})]}, "no version meets"),
        ({"queries": [exact(where={"v": {"gte": "new"}})]}, "or a version such as"),
        (
            {"queries": [EVENTS | {"group_by": {"fields": {"tags.*": ["a", "b"]}}}]},
            "several values",
        ),
        ({"queries": [EVENTS | {"group_by": {"fields": {"c[k=1].v": ["a"]}}}]}, "several values"),
        ({"queries": WEEKLY, "ratios": [{"name": "r", "of": "a", "to": "b"}]}, "different days"),
    ],
)
def test_what_cannot_be_answered_is_refused(config, reason):
    with pytest.raises(ValueError, match=reason):
        Config.model_validate({"events": {"user": "user"}, "queries": [exact()]} | config)


def test_sizes_that_an_earlier_release_learnt_keep_their_key_and_a_new_filter_has_its_own():
    wheres = [{"f": {"gte": 1}}, {"f": {"gte": 1, "like": "a"}}, {"f": {"gte": 1, "has": "a"}}]

    keys = [sizing_key(query(where=where)) for where in wheres]

    assert (keys[0], len(set(keys))) == ("f48a8498877ad5a9", 3)
