"""What each question answers with a keeper, with a known truth and hardly any noise."""

import pyarrow as pa
import pytest
from pydantic import ValidationError

import panstream
from panstream.config.model import Config
from tests.support.core import DAY, MARCH
from tests.support.keeper import UNUSED, VAST, masked

# A few of some hundred users may share a cell, which is undone only on average.
NEARLY = {"abs": 3}
FUNNEL = [{"name": name, "where": {"event": name}} for name in ("view", "cart", "pay")]


def config(*queries, **sections):
    events = {"user": "user", "time": "time"}
    return {"events": events, "budget": VAST, "keeper": UNUSED, "queries": list(queries)} | sections


def rows(users, day=0, **fields):
    return [{"user": user, "time": MARCH + day * DAY} | fields for user in users]


def run(query, *parts):
    """The keeper's address has nothing behind it, so this also shows that none is contacted."""
    events = [row for part in parts for row in part]
    names = {name for row in events for name in row}
    table = pa.table({name: [row.get(name) for row in events] for name in names})
    return panstream.run_config(config(query), table)


def values(estimates):
    return [item.value for item in estimates]


def test_users_by_their_number_of_events():
    statistics = ["distinct_users", "incidence", "heavy_hitters", "cropped_mean", "pbd"]
    query = masked(5000, statistics=statistics, max_count=4, crop=3)
    (release,) = run(query, rows(range(300)), rows(range(100)), rows(range(40)) * 500)

    assert release.distinct_users.value == pytest.approx(300, **NEARLY)
    assert values(release.incidence) == pytest.approx([200, 60, 0, 0], **NEARLY)
    assert values(release.heavy_hitters) == pytest.approx([300, 100, 40, 40], **NEARLY)
    assert release.cropped_mean.value == pytest.approx((200 + 120 + 120) / 300, abs=0.02)
    assert not release.pbd.fits
    assert (release.privacy.keeper, release.privacy.state, release.sample) == (True, 0, 1)


def test_a_refund_subtracts_before_the_cap_and_no_total_is_negative():
    query = masked(
        5000, statistics=["amount", "amount_quantiles"], amount={"field": "x", "cap": 100}
    )
    (release,) = run(
        query,
        rows(range(100), x=500),
        rows(range(50), x=-470),
        rows(range(100, 200), x=20),
        rows(range(200, 300), x=-60),
    )
    assert release.amount.total.value == pytest.approx(50 * 30 + 50 * 100 + 100 * 20, abs=130)
    assert release.amount.at_cap.value == pytest.approx(50, **NEARLY)
    assert values(release.amount.quantiles) == pytest.approx([0, 20, 30, 100], abs=4)


def test_a_step_counts_only_those_who_did_the_earlier_ones_in_any_order():
    query = masked(5000, group_by={"funnel": FUNNEL, "total": True})
    parts = rows(range(50, 130), event="pay"), rows(range(100), event="cart")
    *steps, total = run(query, *parts, rows(range(20, 400), event="view"))

    assert [item.group for item in steps] == [{"step": step["name"]} for step in FUNNEL]
    assert values(item.distinct_users for item in steps) == pytest.approx([380, 80, 50], **NEARLY)
    assert steps[2].conversion.from_previous.value == pytest.approx(50 / 80, abs=0.04)
    assert total.distinct_users.value == pytest.approx(400, **NEARLY)


def test_a_users_group_is_that_of_their_first_step():
    groups = {"fields": {"arm": ["a", "b"]}, "funnel": FUNNEL[:2], "baseline": {"arm": "a"}}
    views = rows(range(200), event="view", arm="a"), rows(range(200, 400), event="view", arm="b")
    releases = run(masked(5000, group_by=groups), *views, rows(range(160, 280), event="cart"))

    counts = values(item.distinct_users for item in releases)
    assert counts == pytest.approx([200, 40, 200, 80], **NEARLY)
    assert releases[3].versus_baseline.difference.value == pytest.approx(0.2, abs=0.02)


def test_users_who_share_a_cell_do_not_pass_for_one_who_did_both_steps():
    query = masked(20_000, group_by={"funnel": FUNNEL[:2]}, sketches={"cells_per_user": 4})
    parts = rows(range(20_000), event="view"), rows(range(19_000, 40_000), event="cart")
    cart = run(query, *parts)[1].distinct_users

    # Left as they are, collisions would make about 4,700 of the 1,000.
    assert cart.value == pytest.approx(1000, abs=500)
    assert cart.high - cart.low < 500


def test_growth_and_cohorts_in_files_of_any_order():
    query = masked(5000, statistics=["distinct_users", "growth"])
    growth = run(query, rows(range(100, 400), day=1), rows(range(220)))[1].growth
    parts = growth.gained, growth.retained, growth.lost
    assert values(parts) == pytest.approx([180, 120, 100], **NEARLY)

    query = masked(5000, group_by={"cohort": {"field": "joined", "ages": [0, 1]}})
    releases = run(query, rows(range(50), day=1, joined=MARCH), rows(range(200), joined=MARCH))
    assert releases[-1].retention.value == pytest.approx(0.25, abs=0.02)


def test_the_size_need_not_be_guessed():
    query = {"name": "q", "window": "1d", "statistics": ["distinct_users"]}
    (release,) = run(query, rows(range(500)))
    assert release.distinct_users.value == pytest.approx(500, abs=5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (config(masked(), budget=None), "add one"),
        (config(masked(), keeper={"url": "http://keeper:9465", "token": "t"}), "needs https"),
        (config(masked(), keeper={"url": "keeper:9465", "token": "t"}), "expected an address"),
        (config(masked(), keeper={"url": "https://a:b@keeper", "token": "t"}), "no user or"),
        (config(masked(), keeper={"url": "https://keeper"}), "one of token and token_file"),
        (config(masked(), keeper=UNUSED | {"tls": True}), "starts with https"),
        (config(masked(), keeper=UNUSED | {"pad_every": "10ms"}), "the shortest is 1s"),
        (config({"name": "q", "window": "1d"}, keeper=None), "this key is required"),
        (config({"name": "q", "window": "1d", "epsilon": 1}), "this key is required"),
        (config(masked(group_by={"funnel": FUNNEL}), keeper=None), "it needs a `keeper`"),
        (config(masked(group_by={"funnel": FUNNEL}, epsilon=1)), "it needs a `keeper`"),
        (config(masked(group_by={"funnel": FUNNEL}, statistics=["pbd"])), "distinct_users alone"),
        (config(masked(group_by={"funnel": FUNNEL[:1] * 2})), "two groups called 'view'"),
        (config(masked(group_by={"funnel": FUNNEL, "steps": FUNNEL})), "not both"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_its_cause(keys, message):
    with pytest.raises(ValidationError, match=message):
        Config.model_validate(keys)


def test_a_window_that_would_outlast_its_timed_pads_is_warned_of():
    keys = config(masked(window="1mo"), keeper=UNUSED | {"pad_every": "1s"})
    (warning,) = Config.model_validate(keys).warnings()
    assert "set it to 27s or more" in warning


def test_every_kind_of_window_shares_one_budget():
    windows = {
        "all": {"window": "all"},
        "fixed": {"window": {"start": "2026-03-02", "end": "2026-03-04"}},
        "local": {"window": "1mo", "timezone": "Asia/Tokyo"},
        "rolling": {"window": "3mo", "slide": "1mo"},
        "hours": {"window": "12h"},
        "own": {"window": "1mo", "epsilon": 10, "sketches": {}},
    }
    events = [row for day in range(4) for row in rows(range(100 * day, 100 * day + 100), day)]
    table = pa.Table.from_pylist(events)
    for order in (1, -1):
        queries = [masked(name=name, **keys) for name, keys in windows.items()][::order]
        releases = panstream.run_config(config(*queries), table)
        most = {n: max(r.distinct_users.value for r in releases if r.query == n) for n in windows}
        assert most.pop("own") == pytest.approx(400, abs=80)
        assert [*most.values()] == pytest.approx([400, 200, 400, 400, 100], abs=5)
