"""Each question over events whose answers are known, with next to no noise."""

import functools
import json
from datetime import UTC, datetime

import jsonschema
import numpy as np
import pyarrow as pa
import pytest

import panstream
from panstream import api
from panstream.report.release_file import release_schema
from tests.support.core import DAY, HOUR, MARCH, exact, nearly_exact, seeded

VAST = {"epsilon": 1e6, "period": "1y"}
MONDAY = MARCH + DAY
SCHEMA = jsonschema.Draft202012Validator(release_schema())

pytestmark = pytest.mark.filterwarnings("ignore:.*protects very little")


@pytest.fixture(params=["budget", "own epsilon"])
def run(request):
    def answers(events, *queries, order=None, cover=True, **sections):
        """Each event is a dict. Blanks at both ends make the windows whole."""
        times = [event["time"] for event in events]
        ends = [min(times) // DAY * DAY, max(times) // DAY * DAY + DAY - 1] * cover
        events = [*events, *({"user": 10**9, "time": time} for time in ends)]
        names = {name for event in events for name in event}
        table = pa.table({name: [event.get(name) for event in events[::order]] for name in names})
        where = {"where": {"user": {"lt": 10**9}}}
        if request.param == "budget":
            config = {"budget": VAST, "queries": [nearly_exact(2000) | where | q for q in queries]}
        else:
            own = [exact(4000) | where | query for query in queries]
            for query in own:
                if "group_by" in query:
                    query["group_by"] = query["group_by"] | {"unit": "user_in_group"}
            config = {"queries": own}
        config |= {"events": {"user": "user", "time": "time"}} | sections
        releases = panstream.run_config(config, table)
        for release in releases:
            SCHEMA.validate(json.loads(release.to_json()))
            assert panstream.Release.from_json(release.to_json()) == release
        return releases

    return answers


def visits(users, day, **fields):
    return [{"user": user, "time": MONDAY + day * DAY + 12 * HOUR, **fields} for user in users]


def near(estimate, truth, within=0.04):
    return abs(estimate.value - truth) <= within * abs(truth)


@pytest.mark.parametrize(("order", "grace"), [(1, "0s"), (-1, "0s"), (-1, "12h")])
def test_growth_is_right_in_any_order_and_adds_up(run, order, grace):
    events = visits(range(1000), 0) + visits(range(400, 1800), 1)
    query = {"statistics": ["distinct_users", "growth"], "grace": grace}

    first, second = run(events, query, order=order)

    growth = second.growth
    assert (first.growth, first.change) == (None, None)
    assert all(map(near, (growth.gained, growth.retained, growth.lost), (800, 600, 400)))
    assert near(growth.retention, 0.6)
    assert growth.gained.value + growth.retained.value == second.distinct_users.value
    assert growth.lost.value + growth.retained.value == first.distinct_users.value
    assert near(second.change.difference, 400)
    assert near(second.change.relative, 0.4)
    assert second.privacy.epsilon in (100, 1e6)
    assert second.privacy.state + second.privacy.released <= second.privacy.epsilon + 1e-6


def test_a_figure_is_flagged_by_a_partial_window_and_counts_an_empty_one(run):
    events = visits(range(500), 0) + visits(range(300), 1) + visits(range(200), 3) + visits([1], 4)

    releases = run(events, {"statistics": ["distinct_users", "growth"]}, cover=False)

    assert [item.flags for item in releases[:2]] == [["partial"], ["partial"]]
    assert (bool(releases[1].growth), releases[1].change) == (True, None)
    assert near(releases[2].growth.lost, 300)
    assert near(releases[3].growth.gained, 200)
    assert near(releases[3].change.difference, 200)


def test_cohorts_follow_the_querys_calendar(run):
    """Tokyo's Monday begins at 15:00 on Sunday in UTC, and a bare date is Tokyo's."""
    joined = [{"signed_up": "2026-03-02"}, {"signed_up": "2026-03-01T15:30:00Z"}]
    events = visits(range(600), 0, **joined[0]) + visits(range(600, 1000), 0, **joined[1])
    events += visits(range(1000, 1500), 0, signed_up="2026-03-01T14:00:00Z")
    events += visits(range(250), 1, **joined[0]) + visits([7], 1, signed_up="soon")
    cohort = {"cohort": {"field": "signed_up", "ages": [0, 1]}}

    releases = run(events, {"timezone": "Asia/Tokyo", "group_by": cohort})

    size, older, none, kept = releases[:4]
    assert [item.group for item in (size, older)] == [{"age": "0"}, {"age": "1"}]
    assert near(size.distinct_users, 1000)
    assert near(older.distinct_users, 500)
    assert older.retention is None
    assert none.distinct_users.value == 0
    assert near(kept.retention, 0.25)


def test_a_funnel_for_each_arm_is_compared_with_the_baseline(run):
    events = []
    for variant, first, counts in (("a", 0, (1000, 500, 200)), ("b", 1000, (800, 400, 240))):
        for step, count in zip(("saw", "began", "paid"), counts, strict=True):
            events += visits(range(first, first + count), 0, variant=variant, event=step)
    steps = [{"name": step, "where": {"event": step}} for step in ("saw", "began", "paid")]
    groups = {"fields": {"variant": ["a", "b"]}, "steps": steps, "baseline": {"variant": "a"}}

    found = {"/".join(item.group.values()): item for item in run(events, {"group_by": groups})}

    assert found["a/saw"].conversion is found["a/paid"].versus_baseline is None
    assert near(found["a/paid"].conversion.from_first, 0.2)
    assert near(found["b/paid"].conversion.from_previous, 0.6)
    assert near(found["b/paid"].versus_baseline.difference, 0.1, 0.1)
    assert near(found["b/paid"].versus_baseline.relative, 0.5, 0.1)


def test_a_ratio_averages_the_shorter_windows_and_needs_them_all(run):
    events = [event for day in range(14) for event in visits(range(100 * (day % 7 + 1)), day)]
    events = [event for event in events if event["time"] // DAY != MONDAY // DAY + 13]
    ratios = [{"name": "sticky", "of": "q", "to": "weekly"}]

    releases = run(events, {}, {"name": "weekly", "window": "1w"}, ratios=ratios)

    (ratio,) = (item for item in releases if item.query == "sticky")
    assert (ratio.window.start, ratio.window.end) == (
        "2026-03-02T00:00:00Z",
        "2026-03-09T00:00:00Z",
    )
    assert near(ratio.ratio, 400 / 700)
    assert ratio.privacy.epsilon == 0


def test_a_range_of_dates_takes_in_both_of_its_days(run):
    days = {"2026-02-09T23:59:59Z": 1, "2026-02-10": 20, "2026-02-11T23:00:00Z": 300, "": 500}
    days[str(int(datetime(2026, 2, 12, tzinfo=UTC).timestamp()))] = 700
    events = [
        event
        for since, count in days.items()
        for event in visits(range(count, 2 * count), 0, since=since)
    ]

    (release,) = run(events, {"where": {"since": {"gte": "2026-02-10", "lte": "2026-02-11"}}})

    assert near(release.distinct_users, 320, 0.02)


def test_amounts_are_capped_for_each_user_and_odd_ones_count_as_nothing(monkeypatch):
    """Each value is within 3 standard errors, by the side of its interval that faces the truth."""
    monkeypatch.setattr(api, "Engine", functools.partial(api.Engine, entropy=seeded(0)))
    users = np.arange(60_000)
    query = panstream.Query(
        epsilon=10, expected_users=users.size, cap=100, statistics=["amount", "amount_quantiles"]
    )
    query.add(users[:40_000], np.full(40_000, 30.0))
    query.add(np.repeat(users[:10_000], 3), [50] * 30_000)
    query.add(users[40_000:], [-80, None, "ten", float("nan")] * 5000)

    amount = query.release().amount

    for estimate, truth, widest in [
        (amount.total, 1_900_000, 0.035),
        (amount.mean, 31.67, 0.05),
        (amount.at_cap, 10_000, 0.9),
        (amount.quantiles[1], 30, 0.33),
    ]:
        end = estimate.high if truth > estimate.value else estimate.low
        assert abs(truth - estimate.value) < 3 / 1.96 * abs(end - estimate.value)
        assert estimate.high - estimate.low < widest * truth


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"statistics": ["amount"]}, "amount: name the amounts"),
        ({"amount": {"field": "a", "cap": 1}}, "statistics: list amount"),
        ({"statistics": ["growth"], "window": "2d", "slide": "1d"}, "follow each other"),
        ({"group_by": {"cohort": {"field": "a", "ages": [1]}}}, "list 0 too"),
        ({"group_by": {"fields": {"v": ["a"]}, "baseline": {"v": "z"}}}, "no group under"),
        ({"provisional_after": "1h"}, "longer `grace`"),
        ({"where": {"a": {"gt": 1, "lt": "2026-03-01"}}}, "numbers or times, not both"),
        ({"where": {"a": {"gt": "2026-13-01"}}}, "not an ISO 8601 date"),
        ({"epsilon": 1, "weight": 2}, "no `epsilon` of its own"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(settings, message):
    config = {"events": {"user": "u"}, "budget": VAST, "queries": [nearly_exact(**settings)]}

    with pytest.raises(panstream.ConfigError, match=message):
        panstream.run_config(config, pa.table({"u": [1]}))
