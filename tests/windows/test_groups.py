import csv
import gzip

import numpy as np
import pytest
from pydantic import ValidationError

from panstream.core.table import Table
from panstream.questions.releasing.record import make_release
from panstream.windows.engine import Engine
from tests.support.core import batch, exact, query, seeded
from tests.support.saved import Life

COUNTRIES = {"fields": {"country": ["DE", "NO"]}}
EACH = {"unit": "user_in_group"}


def counted(group_by, users, settings=(), **fields):
    engine = Engine([query(**exact(group_by=group_by | EACH, **dict(settings)))])
    engine.add(batch(users, **fields))
    releases = list(map(make_release, engine.close_all()))
    assert len({release.id for release in releases}) == len(releases)
    return {
        tuple(item.group.values()): item.distinct_users and item.distinct_users.value
        for item in releases
    }


def test_every_declared_group_is_released_with_the_rest_and_the_total():
    groups = {"fields": {"country": ["DE", "NO", "FR"]}, "other": True, "total": True}

    found = counted(groups, [1, 2, 2, 3, 4], country=["DE", "DE", "NO", "US", None])

    assert found == {("DE",): 2, ("NO",): 1, ("FR",): 0, ("other",): 2, (): 4}


def test_several_fields_form_a_cross_product():
    groups = {"fields": {"country": ["DE", "NO"], "plan": ["1"]}, "other": True}

    found = counted(groups, [1, 2, 3], country=["DE", "NO", "US"], plan=["1", "2", "1"])

    assert len(found) == 6
    assert [key for key in found if found[key]] == [("DE", "1"), ("NO", "other"), ("other", "1")]


def test_named_groups_may_overlap():
    named = {"big": {"amount": {"gte": 100}}, "german": {"country": "DE"}}

    found = counted(
        {"named": named, "other": True},
        [1, 2, 3],
        amount=["500", "5", "5"],
        country=["DE", "DE", "US"],
    )

    assert found == {("big",): 1, ("german",): 2, ("other",): 1}


def test_a_group_below_min_users_is_withheld():
    found = counted(COUNTRIES, [1, 2, 3], {"min_users": 2}, country=["DE", "DE", "NO"])

    assert found == {("DE",): 2, ("NO",): None}


def test_withholding_goes_by_the_released_count_not_the_true_one():
    def withheld(seed):
        engine = Engine([query(min_users=1000)], entropy=seeded(seed))
        engine.add(batch(range(1000)))
        release = make_release(*engine.close_all())
        assert (release.flags == ["withheld"]) == (release.incidence is None)
        return release.distinct_users is None

    assert set(map(withheld, range(12))) == {True, False}


def most_cells_touched(monkeypatch, **settings):
    """By one user who has events in every group."""
    groups = COUNTRIES | {"total": True, "other": True} | settings.pop("unit", {})
    engine = Engine([query(group_by=groups, **settings)], entropy=seeded(0))
    engine.add(batch([0], country=["DE"]))
    touched = []
    for sketch in {type(item) for g in engine.windows[0].plan.groups for item in g.layout.sketches}:
        monkeypatch.setattr(
            sketch,
            "update",
            lambda _, cells, hits, *__: touched[-1].update((id(cells), h) for h in hits),
        )
    for user in range(400):
        touched.append(set())
        engine.add(batch([user] * 3, country=["DE", "NO", "US"]))
    return max(map(len, touched))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"expected_users": {"DE": 100_000, "default": 50}},
        {"max_count": 500},
        {"universe": {"size": 400, "dense_ids": True}},
    ],
    ids=str,
)
def test_a_user_has_one_cell_among_all_groups_levels_and_primes(monkeypatch, settings):
    assert most_cells_touched(monkeypatch, **settings) == 1


def test_that_check_catches_groups_with_salts_of_their_own(monkeypatch):
    real = Table.add
    monkeypatch.setattr(
        Table, "add", lambda self, users, *_, **__: real(self, users + np.uint64(id(self)))
    )

    assert most_cells_touched(monkeypatch) > 1


def test_user_in_group_gives_a_cell_per_group_and_says_so(monkeypatch):
    engine = Engine([query(group_by=COUNTRIES | EACH)])
    engine.add(batch([1], country=["DE"]))

    assert {make_release(item).privacy.unit for item in engine.close_all()} == {"user_in_group"}
    assert most_cells_touched(monkeypatch, unit=EACH) == 4


@pytest.mark.slow
@pytest.mark.parametrize("universe", [None, {"size": 6000, "dense_ids": True}])
def test_sampled_groups_are_scaled_up_with_honest_intervals(universe):
    truth, covered = {"DE": 5000, "NO": 600, "total": 5000}, []
    config = query(
        epsilon=4,
        statistics=["distinct_users"],
        group_by=COUNTRIES | {"total": True},
        expected_users=truth,
        universe=universe,
    )
    for seed in range(100):
        engine = Engine([config], entropy=seeded(seed))
        engine.add(batch([*range(5000), *range(600)], country=["DE"] * 5000 + ["NO"] * 600))
        for measurement, users in zip(engine.close_all(), truth.values(), strict=True):
            estimate = make_release(measurement).distinct_users
            covered.append(estimate.low <= users <= estimate.high)

    assert 0.91 <= np.mean(covered) <= 0.985


def test_groups_survive_a_checkpoint(tmp_path):
    queries = [exact(group_by=COUNTRIES | EACH)]
    life = Life(tmp_path, queries)
    life.stream.engine.add(batch([1, 2, 3], country=["DE", "DE", "NO"]))
    life.commit()

    later = Life(tmp_path, queries, life.kafka)
    later.stream.engine.add(batch([3, 4, 5], country=["NO"] * 3))

    assert [make_release(item).distinct_users.value for item in later.finalize()] == [2, 3]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"group_by": {"total": True}}, "declare the groups"),
        ({"group_by": {"fields": {"plan": ["1", "1.0"]}}}, "two groups called '1'"),
        ({"group_by": {"fields": {"a": ["other"]}, "other": True}}, "two groups called 'other'"),
        ({"group_by": {"fields": dict.fromkeys("abcdefghij", tuple("abcdefghij"))}}, "the limit"),
        ({"group_by": COUNTRIES, "expected_users": {"DE": 5}}, "give a number for 'NO'"),
        ({"group_by": COUNTRIES, "expected_users": {"FR": 5, "default": 1}}, "no such group"),
        ({"expected_users": {"default": 5}}, "a map needs `group_by`"),
    ],
)
def test_bad_groups_are_refused(settings, reason):
    with pytest.raises(ValidationError, match=reason):
        query(**settings)


@pytest.mark.parametrize(
    ("unit", "widest"), [("user", [1280, 85, 55]), ("user_in_group", [175, 35, 30])]
)
def test_online_retail_by_country(real_log, unit, widest):
    """It is seeded. Each limit is four to six standard deviations above the mean width.

    Under `user` the countries share one cell for each user, and 7% of the British have theirs in
    Britain's table. That count has a standard error of 287, so a 95% interval is 1,120 wide.
    """
    with gzip.open(real_log("onlineretail.csv.gz"), "rt") as file:
        rows = {tuple(row[:1] + row[2:]) for row in csv.reader(file) if row[0].isdigit()}
    users, countries, kinds = zip(*sorted(rows), strict=True)
    truth = {"United Kingdom": 3921, "Germany": 94, "Atlantis": 0}
    config = query(
        epsilon=4,
        statistics=["distinct_users"],
        where={"kind": "sale"},
        group_by={"fields": {"country": list(truth)}, "unit": unit},
        expected_users={"United Kingdom": 4000, "default": 100},
    )
    entropy, found = seeded(0), {country: [] for country in truth}

    for _ in range(40):
        engine = Engine([config], entropy=entropy)
        engine.add(batch(list(map(int, users)), country=countries, kind=kinds))
        for release in map(make_release, engine.close_all()):
            found[release.group["country"]].append(release.distinct_users)

    for (country, users), most in zip(truth.items(), widest, strict=True):
        assert sum(item.low <= users <= item.high for item in found[country]) >= 34
        assert max(item.high - item.low for item in found[country]) < most
