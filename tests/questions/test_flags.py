"""What becomes of a figure when a count that it rests on is flagged."""

import io
import math
from typing import NamedTuple

import pytest
from msgspec.structs import replace
from rich.console import Console

from panstream.config.model import Config
from panstream.core.names import Role
from panstream.daemon.publish.latest import Exposed, Latest
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.report import terminal
from panstream.windows.engine import Engine
from tests.support.core import DAY, HOUR, MARCH, batch, seeded

MONDAY = MARCH + DAY
# Hashed ids with next to no noise. A crowd fills every cell of such a table.
QUERY = {
    "name": "q",
    "window": "1d",
    "grace": "0s",
    "epsilon": 100,
    "expected_users": 1000,
    "statistics": ["distinct_users"],
    "sketches": {"guards": False, "cells_per_user": 10, "resize": False},
}
GROWTH = {"statistics": ["distinct_users", "growth"]}
CROWD = range(10**6, 10**6 + 300_000)
STEPS = [{"name": step, "where": {"event": step}} for step in ("saw", "began", "paid")]
SHORT = ["partial", "data_loss", "uncounted"]

every_short_count = pytest.mark.parametrize("flag", SHORT)


class Visits(NamedTuple):
    users: range
    day: int = 0
    event: str = "saw"
    variant: str = "a"


def configured(*queries, **sections):
    return Config.model_validate(
        {"events": {"user": "user"}, "queries": [QUERY | query for query in queries]} | sections
    )


def released(config, visits, flag=None, on=lambda plan: False):
    """The measurements whose plans pass `on` have the flag, and the others have none."""
    engine = Engine(config.queries, entropy=seeded(1), in_order=False)
    for users, day, event, variant in visits:
        rows = batch(
            users,
            MONDAY + day * DAY + HOUR,
            event=[event] * len(users),
            variant=[variant] * len(users),
        )
        rows.times.update(dict.fromkeys(engine.needs.times, rows.times_ms * 0 + MONDAY))
        engine.add(rows)
    measurements = [replace(item, flags=(flag,) * on(item.plan)) for item in engine.close_all()]
    return list(releases_of(measurements, config, Counts()))


def on_day(day):
    """The windows of the query `q` that hold it, which include two of its lost users."""
    instant_ms = MONDAY + day * DAY
    return lambda plan: plan.query[0] == "q" and plan.start_ms <= instant_ms < plan.end_ms


def in_group(**labels):
    return lambda plan: plan.groups[0].labels == labels


def by_group(releases):
    return {"/".join(item.group.values()): item for item in releases}


def near(estimate, truth, within=0.1):
    return abs(estimate.value - truth) <= within * abs(truth)


def days(first=range(1000)):
    """From the second day on, 600 users stay, 400 go and 800 come; then 1,200 stay."""
    users = [first, range(400, 1800), range(600, 2600), range(600, 2600)]
    return [Visits(group, day) for day, group in enumerate(users)]


def grouped(**settings):
    return configured({"group_by": {"unit": "user_in_group"} | settings})


def funnels(**sizes):
    """Each keyword, such as `a_saw`, gives that step other users."""
    usual = {"a": (1000, 500, 200), "b": (800, 400, 240)}
    return [
        Visits(sizes.get(f"{variant}_{step}", range(count)), 0, step, variant)
        for variant, counts in usual.items()
        for step, count in zip((step["name"] for step in STEPS), counts, strict=True)
    ]


ARMS = {"fields": {"variant": ["a", "b"]}, "baseline": {"variant": "a"}}
COHORTS = {"cohort": {"field": "signed_up", "ages": [0, 1]}}
RATIO = [{"name": "share", "of": "q", "to": "weekly"}]
WEEKLY = {"name": "weekly", "window": "1w", "expected_users": 10**6, "sketches": {"resize": False}}


@every_short_count
def test_growth_carries_a_flag_of_the_window_before_and_no_further(flag):
    releases = released(configured(GROWTH), days(), flag, on_day(0))

    assert [item.flags for item in releases] == [[flag], [flag], [], []]
    assert near(releases[1].growth.gained, 800)
    assert near(releases[2].growth.retained, 1200)


def first_table(plan):
    return plan.role is Role.GROWTH and plan.start_ms == MONDAY


def test_growth_is_absent_where_only_its_table_of_lost_users_is_partial():
    releases = released(configured(GROWTH), days(), "partial", first_table)

    assert [item.flags for item in releases] == [[]] * 4
    assert [bool(item.growth) for item in releases] == [False, False, True, True]


@pytest.mark.parametrize("flag", ["data_loss", "uncounted"])
def test_growth_carries_a_flag_of_its_table_of_lost_users(flag):
    releases = released(configured(GROWTH), days(), flag, first_table)

    assert [item.flags for item in releases] == [[], [flag], [], []]
    assert near(releases[1].growth.lost, 400)


@pytest.mark.parametrize("flag", ["partial", "data_loss"])
def test_there_is_no_change_to_or_from_a_short_window(flag):
    releases = released(configured({}), days(), flag, on_day(1))

    assert [item.flags for item in releases] == [[], [flag], [], []]
    assert [bool(item.change) for item in releases] == [False, False, False, True]


def test_an_uncounted_window_has_a_change_and_flags_no_other_window():
    releases = released(configured({}), days(), "uncounted", on_day(1))

    assert [item.flags for item in releases] == [[], ["uncounted"], [], []]
    assert [bool(item.change) for item in releases] == [False, True, False, True]
    assert near(releases[1].change.difference, 400)


def test_windows_that_are_all_uncounted_keep_their_changes():
    releases = released(configured({}), days(), "uncounted", lambda _: True)

    assert [item.flags for item in releases] == [["uncounted"]] * 4
    assert near(releases[2].change.difference, 600)


def test_a_saturated_window_leaves_the_next_with_its_count_alone():
    first, second, third, _ = released(configured(GROWTH), days(CROWD))

    assert first.flags == ["saturated"]
    assert (second.flags, second.growth, second.change) == ([], None, None)
    assert near(second.distinct_users, 1400)
    assert third.flags == []
    assert near(third.growth.retained, 1200)
    assert near(third.change.difference, 600)


def test_a_saturated_window_has_no_growth_or_change_of_its_own():
    _, second = released(configured(GROWTH), [Visits(range(1000)), Visits(CROWD, 1)])

    assert (second.flags, second.growth, second.change) == (["saturated"], None, None)


def test_a_full_table_of_lost_users_gives_no_growth():
    """Under a long grace the table holds the users of both windows, so it fills first."""
    visits = [Visits(range(60_000)), Visits(range(60_000, 120_000), 1)]
    config = configured(GROWTH | {"grace": "12h"})

    first, second = released(config, visits)

    assert first.flags == second.flags == []
    assert second.growth is None
    assert near(second.distinct_users, 60_000)
    assert second.change.difference.low < 0 < second.change.difference.high


def test_no_output_disowns_the_count_after_a_saturated_window(said):
    config = configured(GROWTH)
    releases = released(config, days(CROWD)[:2])
    count, latest, screen = releases[1].distinct_users.value, Latest(config), io.StringIO()
    for release in releases:
        latest.note(Exposed.of(release))
    Console(file=screen).print(terminal.render(releases[1]))

    page, metrics = said(*releases), latest.exposition().decode()

    assert f"q users {count:,} " in page
    assert "or of a ratio. q: 2 Mar 2026" in page
    assert f'panstream_distinct_users{{query="q"}} {count}' in metrics
    for text in (screen.getvalue(), *(x for x in metrics.splitlines() if x[0] != "#")):
        assert not any(word in text for word in ("saturated", "growth", "change"))


@every_short_count
def test_retention_carries_a_flag_of_the_cohorts_first_window(flag):
    visits = [Visits(range(1000)), Visits(range(250), 1)]

    kept = released(grouped(**COHORTS), visits, flag, on_day(0))[-1]

    assert (kept.group, kept.flags) == ({"age": "1"}, [flag])
    assert near(kept.retention, 0.25)


def test_a_saturated_cohort_has_no_retention():
    size, *_, kept = released(grouped(**COHORTS), [Visits(CROWD), Visits(CROWD[:250], 1)])

    assert size.flags == ["saturated"]
    assert (kept.flags, kept.retention) == ([], None)
    assert near(kept.distinct_users, 250)


@every_short_count
def test_a_conversion_and_its_comparison_carry_the_flags_of_their_steps(flag):
    config = grouped(steps=STEPS, split={"a": 1000, "b": 800}, **ARMS)

    found = by_group(released(config, funnels(), flag, in_group(variant="a", step="began")))

    flagged = {name for name, item in found.items() if item.flags == [flag]}
    assert flagged == {"a/began", "a/paid", "b/began"}
    assert near(found["a/paid"].conversion.from_previous, 0.4)
    assert near(found["b/paid"].versus_baseline.relative, 0.5, 0.2)


def test_a_saturated_step_gives_no_conversion_and_no_comparison():
    found = by_group(released(grouped(steps=STEPS, **ARMS), funnels(a_saw=CROWD)))

    assert {name: item.flags for name, item in found.items() if item.flags} == {
        "a/saw": ["saturated"]
    }
    assert {name for name, item in found.items() if item.conversion} == {"b/began", "b/paid"}
    assert not any(item.versus_baseline for item in found.values())
    assert near(found["a/paid"].distinct_users, 200)
    assert near(found["b/paid"].conversion.from_first, 0.3)


@every_short_count
def test_a_comparison_carries_a_flag_of_the_baseline(flag):
    groups = ARMS | {"unit": "user_in_group"}
    config = configured({"group_by": groups, "expected_users": {"a": 1000, "b": 800}})

    _, other = released(config, funnels(), flag, in_group(variant="a"))

    assert other.flags == [flag]
    assert near(other.versus_baseline.difference, -200, 0.2)


@pytest.mark.parametrize(
    ("crowded", "flags"), [("a_saw", [["saturated"], []]), ("b_saw", [[], ["saturated"]])]
)
def test_nothing_is_compared_with_a_saturated_group(crowded, flags):
    releases = released(grouped(**ARMS), funnels(**{crowded: CROWD}))

    assert [item.flags for item in releases] == flags
    assert [item.versus_baseline for item in releases] == [None, None]


@every_short_count
def test_a_ratio_carries_a_flag_of_any_of_its_windows(flag):
    week = [Visits(range(day * 1000, day * 1000 + 1000), day) for day in range(7)]
    config = configured({}, {"name": "weekly", "window": "1w"}, ratios=RATIO)

    ratio = released(config, week, flag, on_day(3))[-1]

    assert (ratio.query, ratio.flags) == ("share", [flag])
    assert near(ratio.ratio, 1 / 7)


def test_a_ratio_over_a_saturated_window_is_flagged_and_shown_as_unknown(said):
    week = [Visits(CROWD if day == 3 else range(1000), day) for day in range(7)]

    *_, weekly, ratio = released(configured({}, WEEKLY, ratios=RATIO), week)

    assert (weekly.flags, ratio.flags) == ([], ["saturated"])
    assert (ratio.ratio.low, ratio.ratio.high) == (0, math.inf)
    assert "share ratio unknown" in said(ratio)
