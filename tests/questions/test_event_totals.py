"""Event totals: each user's events up to a cap, under every way of paying for them."""

from functools import partial

import numpy as np
import pytest

import panstream
from panstream import api
from panstream.config.model import Config
from panstream.errors import ConfigError
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.engine import Engine
from tests.questions.totals import config, events, every_pricing, fits, released
from tests.support.core import DAY, HOUR, MARCH, batch, seeded

VIEWS = {"statistics": ["distinct_users", "event_total"], "event_cap": 6}
ORDERS = VIEWS | {"statistics": ["event_total", "amount"], "amount": {"field": "paid", "cap": 90}}


@every_pricing
def test_one_query_has_both_its_events_and_its_amounts(pricing):
    counts = np.resize([1, 1, 2, 3, 9], 20_000)

    (release,) = released(config(pricing, ORDERS, users=20_000), events(counts, paid=10))

    assert release.event_total.cap == 6
    assert fits(release.event_total.total, 20_000 * 2.6, 0.08)
    assert fits(release.event_total.mean, 2.6, 0.08)
    assert fits(release.amount.total, 20_000 * 32, 0.08)


@pytest.mark.parametrize("many", [40_000, 65_536, 1_000_000])
def test_with_a_keeper_a_user_with_very_many_events_counts_as_the_cap(many):
    (release,) = released(config("keeper", VIEWS), events([many, 2]))

    assert (release.distinct_users.value, release.event_total.total.value) == (2, 8)


@pytest.mark.filterwarnings("ignore:.*protects very little")
@pytest.mark.parametrize("cap", [1, 7, 20, 999, 1000])
def test_without_one_such_users_count_as_the_cap_too(monkeypatch, cap):
    monkeypatch.setattr(api, "Engine", partial(Engine, entropy=seeded(0)))
    query = panstream.Query(
        epsilon=100, expected_users=50, universe_size=50, dense_ids=True, event_cap=cap
    )
    query.add(np.repeat(np.arange(50), 2 * cap).tolist() + [0] * (65_536 - 2 * cap))

    release = query.release()

    assert release.event_total.total.value == 50 * cap
    assert release.flags == ["capped"] * (cap > 1)


@every_pricing
@pytest.mark.parametrize(("counts", "flags"), [([1, 1, 2, 4], []), ([1, 12], ["capped"])])
def test_the_flag_is_raised_where_the_cap_cuts_off_much(pricing, counts, flags):
    (release,) = released(config(pricing, VIEWS, users=20_000), events(np.resize(counts, 20_000)))

    assert release.flags == flags


def test_a_keeper_tells_users_at_the_cap_from_those_beyond_it():
    (release,) = released(config("keeper", VIEWS), events([6] * 1000))

    assert release.flags == []


def test_noise_never_leaves_users_with_less_than_one_event():
    noisy = config("own", VIEWS | {"event_cap": 200, "epsilon": 1})

    releases = released(noisy, *(events([1] * 1000, day) for day in range(12)))

    assert min(item.event_total.mean.value for item in releases) == 1
    assert all(item.event_total.total.value >= item.distinct_users.value for item in releases)
    assert all(item.event_total.mean.high > 2 for item in releases)


@every_pricing
def test_interim_releases_of_groups_have_the_events_so_far(pricing):
    query = VIEWS | {"publish_every": "12h", "interim_statistics": ["event_total"]}
    query |= {"group_by": {"fields": {"kind": ["a", "b"]}}}
    parsed, ids = Config.model_validate(config(pricing, query, users=8000)), np.arange(16_000)
    engine = Engine(parsed.queries, budget=parsed.budget, entropy=seeded(0))
    engine.expect_files(MARCH, lambda *_: True)
    found = []
    for half, repeats in enumerate([1, 2]):
        users = np.tile(ids, repeats)
        kinds = np.where(users % 2, "a", "b").tolist()
        engine.add(batch(users, MARCH + 13 * HOUR * half, kind=kinds), MARCH + 12 * HOUR * half)
        found += engine.release_due(MARCH + DAY * (half + 1) // 2)

    releases = list(releases_of(found, parsed, Counts()))

    assert [item.final for item in releases] == [False, False, True, True]
    for release, truth in zip(releases, [8000, 8000, 24_000, 24_000], strict=True):
        assert fits(release.event_total.total, truth, 0.4)


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ({"statistics": ["event_total"]}, "event_cap: event_total needs it"),
        ({"event_cap": 20}, "statistics: list event_total, or drop `event_cap`"),
        (VIEWS | {"event_cap": 0}, "event_cap"),
        (VIEWS | {"event_cap": 2.5}, "event_cap"),
        (VIEWS | {"event_cap": 1001}, "event_cap"),
    ],
)
def test_a_missing_or_stray_cap_is_refused(query, problem):
    with pytest.raises(ConfigError, match=problem):
        panstream.run_config(config("own", query), events([1]))
