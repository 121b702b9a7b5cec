"""Which records vote, and which entries a window gets from the votes and the last release."""

import pytest
from msgspec.structs import replace

from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.core.survey import Survey
from panstream.windows.batch import Texts, Tidied
from panstream.windows.lists import ballots
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.lists.choosing import Attempt, Released, Surveyed, chosen, list_key
from tests.core.test_survey import survey_of
from tests.support.core import DAY, MARCH, batch, seeded
from tests.support.lists import VAST, top

QUERY = QueryConfig.model_validate(top())


def choice(released, *surveys, query=QUERY):
    """The last survey is the window's own, and the release is from before them all."""
    key, last = list_key(query), len(surveys)
    users = {value: (0.99 * count, 1.01 * count) for value, count in released.items()}
    attempts = {at: Attempt(votes, 5) for at, votes in enumerate(surveys, 1)}
    return "".join(chosen(query, last, Released(key, 0, users), Surveyed(key, attempts)))


KNOWN = {"a": 9000, "b": 6000, "c": 3000}


@pytest.mark.parametrize(
    ("released", "surveys", "entries"),
    [
        (KNOWN, [{}], "abc"),
        # Votes are a tenth of the users here.
        (KNOWN, [{"a": 900, "b": 600, "c": 300, "n": 250}], "abc"),
        (KNOWN, [{"a": 900, "b": 600, "c": 300, "n": 400}], "abn"),
        # A few minutes of records show only a new leader, or make a known value look small.
        (KNOWN, [{"n": 40}], "nab"),
        (KNOWN, [{"a": 900, "b": 100, "c": 300, "n": 200}], "abc"),
        # The last window's survey counts until its release comes.
        (KNOWN, [{"a": 900, "n": 2000}, {}], "nab"),
        # Where surveys have long missed them, the values of an old release only fill free places.
        (KNOWN, [{"x": 900}, {"y": 900, "x": 500}, {"z": 900, "y": 500, "x": 300}], "zyx"),
        (KNOWN, [{"x": 900}, {"x": 900}, {"x": 900}], "xab"),
        (KNOWN, [{}, {}, {}, {"a": 900, "b": 100, "c": 300, "n": 200}], "abc"),
        ({"a": 9000}, [{"n": 900}], "na"),
        ({}, [{"a": 900, "b": 600, "c": 300}, {"a": 90, "n": 50}], "anb"),
        ({}, [{"a": 900, "b": 600, "c": 300}, {"x": 90, "y": 80, "z": 70}], "xyz"),
    ],
)
def test_the_entries_are_the_largest_of_the_release_and_the_surveys(released, surveys, entries):
    assert choice(released, *surveys) == entries


def test_a_value_called_other_is_counted_in_the_group_of_that_name():
    with_other = QueryConfig.model_validate(top(group_by={"other": True}))

    assert choice({}, {"other": 90, "a": 50}) == "othera"
    assert choice({}, {"other": 90, "a": 50}, query=with_other) == "a"


def voters(monkeypatch, pages, *, span=(MARCH, MARCH + DAY), times=MARCH):
    """The users and the values that reach the core, of one record for each user in turn."""
    box, seen = BallotBox([QUERY]), []

    def run(_, users, codes, values, __):
        seen.extend(zip(users.tolist(), (values[code] for code in codes), strict=True))
        return {}

    rows = batch(range(len(pages)), times)
    rows.fields[Tidied("url", "path").column] = Texts.of(pages)
    for first in range(0, len(pages), 700):
        box.add(rows[first : first + 700])
    monkeypatch.setattr(Survey, "run", run)
    box.count(replace(survey_of(), start_ms=span[0], end_ms=span[1]), seeded(0))
    return seen


def test_a_sample_is_bounded_and_even_and_blanks_take_their_place_in_it(monkeypatch):
    monkeypatch.setattr(ballots, "MOST_SURVEYED", 1000)
    everyone = [user for user, _ in voters(monkeypatch, ["/a"] * 20_000)]
    with_blanks = [user for user, _ in voters(monkeypatch, ["/a", None] * 10_000)]

    assert len(everyone) == pytest.approx(1000, abs=100)
    assert sum(user < 10_000 for user in everyone) == pytest.approx(500, abs=70)
    assert with_blanks == [user for user in everyone if user % 2 == 0]


def test_only_the_spans_events_and_the_first_items_of_a_list_reach_the_count(monkeypatch):
    pages = ["/early", ("/a", None, "/b"), None, tuple(f"/{n}" for n in range(50)), "/late"]
    times = [MARCH + ms for ms in (4, 5, 6, 8, 9)]

    seen = voters(monkeypatch, pages, span=(MARCH + 5, MARCH + 9), times=times)

    assert seen == [(1, "/a"), (1, "/b"), *((3, f"/{n}") for n in range(10))]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (top(epsilon=1), "leave out the query's `epsilon`"),
        (top(statistics=["growth"]), "the entries of `top` change"),
        (top(group_by={"fields": {"plan": ["a"]}}), "cannot be combined with `top`"),
        (top(expected_users={"default": 5}), "one number, for the whole query"),
        (
            top(statistics=["amount"], amount={"field": "items.*.price", "cap": 9})
            | {"group_by": {"top": {"field": "items.*.sku"}}},
            "the amounts of all the items beside it",
        ),
        (top(101), "less than or equal to 100"),
    ],
)
def test_a_list_that_cannot_be_answered_is_refused_with_its_cause(query, cause):
    with pytest.raises(ValueError, match=cause):
        Config.model_validate({"events": {"user": "user"}, "budget": VAST, "queries": [query]})
