"""The default `grace` fits the query's step."""

import pytest
from pydantic import ValidationError

from panstream.config.budget import arc_sets, windows_open
from panstream.config.loading.problems import problems
from panstream.config.query import QueryConfig
from panstream.config.values import Span, duration_ms
from panstream.planning.planner import make_plan
from panstream.questions.catalogue import tables_of
from tests.support.core import DAY, HOUR, MARCH, exact, nearly_exact, query, users_in
from tests.support.saved import Life


@pytest.mark.parametrize(
    ("settings", "grace"),
    [
        ({"window": "10s"}, "1m"),
        ({"window": "24m"}, "1m"),
        ({"window": "25m"}, "62s"),
        ({"window": "1h"}, "2m30s"),
        ({"window": "6h"}, "15m"),
        ({"window": "1d"}, "1h"),
        ({"window": "1d", "timezone": "Europe/Paris"}, "1h"),
        ({"window": "1mo"}, "1h"),
        ({"window": "28d", "slide": "1d"}, "1h"),
        ({"window": "24h", "slide": "1h"}, "2m30s"),
        ({"window": "1d", "publish_every": "1h"}, "1h"),
        ({"window": {"start": "2026-03-01T00:00", "end": "2026-03-01T12:00"}}, "30m"),
        ({"window": {"start": "2026-03-01", "end": "2026-04-01"}}, "1h"),
        ({"window": "all"}, "1m"),
    ],
)
def test_it_is_a_24th_of_the_step_from_a_minute_to_an_hour(settings, grace):
    assert query(**settings).grace_ms == duration_ms(grace)


@pytest.mark.parametrize(
    ("settings", "grace"),
    [({}, "1h"), ({"publish_every": "2h"}, "5m"), ({"publish_every": "1m"}, "1m")],
)
def test_a_count_of_events_steps_by_publish_every(settings, grace):
    counting = {"name": "q", "unit": "event", "window": "1d", "epsilon": 1} | settings

    assert QueryConfig.model_validate(counting).grace_ms == duration_ms(grace)


@pytest.mark.parametrize("grace", ["0s", "1m", "2d"])
def test_one_that_is_given_stays(grace):
    assert query(window="1d", grace=grace).grace_ms == duration_ms(grace)


@pytest.mark.parametrize("window", ["24m", "25m", "1h", "1d", "1w", "1mo"])
def test_the_table_of_lost_users_has_its_querys_and_can_clear(window):
    lost, own = tables_of([query(window=window, statistics=["distinct_users", "growth"])])

    plan = make_plan(lost, Span(0, lost.window.longest_ms), bytes)

    assert plan.grace_ms == own.grace_ms
    assert plan.questions.clears


@pytest.mark.parametrize("window", ["1h", "1d", "1w", "1mo"])
def test_it_takes_no_more_tables_or_arcs_than_a_minute(window):
    fitted, minute = (
        query(window=window, timezone="Europe/Paris", **given) for given in ({}, {"grace": "1m"})
    )

    assert (windows_open(fitted), arc_sets(fitted)) == (windows_open(minute), arc_sets(minute))


def test_a_provisional_release_must_come_within_it():
    assert query(window="1d", provisional_after="30m").provisional_after_ms == HOUR // 2
    with pytest.raises(ValidationError, match="longer `grace`"):
        query(window="1d", provisional_after="1h")


@pytest.mark.parametrize("settings", [{"window": "soon"}, {"window": "1d", "slide": "5h"}])
def test_a_bad_step_is_the_only_problem_reported(settings):
    with pytest.raises(ValidationError) as caught:
        query(**settings)

    assert [key for key, _ in problems(caught.value)] == [([*settings][-1],)]


@pytest.mark.parametrize("budget", [None, {"epsilon": 1e6, "period": "1y"}])
@pytest.mark.parametrize("stopped_ms", [12 * HOUR, DAY + 30_000, DAY + HOUR // 2])
def test_state_that_was_kept_under_a_minute_goes_on_under_the_default(tmp_path, budget, stopped_ms):
    settings = (nearly_exact if budget else exact)(grace="1m")
    times_ms = [MARCH + number * DAY // 96 + 30_000 for number in range(3 * 96)]
    earlier = [time_ms for time_ms in times_ms if time_ms <= MARCH + stopped_ms]
    before = Life(tmp_path, [settings], budget=budget)
    released = before.feed(range(len(earlier)), earlier)
    before.commit()
    del settings["grace"]

    after = Life(tmp_path, [settings], before.kafka, budget=budget)
    released += after.feed(range(len(earlier), len(times_ms)), times_ms[len(earlier) :])
    released += after.finalize()

    assert [item.flags for item in released] == [()] * 3
    assert [users_in(item) for item in released] == pytest.approx([96] * 3, abs=15)
    assert [released[at].plan.grace_ms for at in (0, -1)] == [60_000, HOUR]
