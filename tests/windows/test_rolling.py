import numpy as np
import pytest
from pydantic import ValidationError

from panstream.config.budget import most_epsilons
from panstream.config.calendar import span_from
from panstream.windows.batch import Reason
from panstream.windows.engine import Engine
from tests.support.core import DAY, HOUR, MARCH, at, batch, exact, query, users_in
from tests.support.saved import Life

WEEK = exact(window="1w", slide="1d")


def by_days(measurements):
    return {
        ((m.plan.start_ms - MARCH) // DAY, (m.plan.end_ms - MARCH) // DAY): users_in(m)
        for m in measurements
    }


def test_each_window_counts_the_users_of_its_own_days(tmp_path):
    generator = np.random.default_rng(0)
    users, days = generator.integers(0, 300, 600), np.sort(generator.integers(0, 20, 600))
    life, released = Life(tmp_path, [WEEK]), []
    for rows in np.array_split(np.arange(600), 5):
        released += life.feed(users[rows], MARCH + days[rows] * DAY)
        life.commit()
        life = Life(tmp_path, [WEEK], life.kafka)

    assert len(released) == 19
    assert by_days(released + life.finalize()) == {
        (first, first + 7): len(set(users[(days >= first) & (days < first + 7)]))
        for first in range(-6, 20)
    }


def test_a_late_event_still_counts_in_the_windows_that_are_open():
    engine = Engine([query(**WEEK)])
    engine.add(batch([1], MARCH))
    engine.release_due(MARCH + 2 * DAY)
    late = batch([2], MARCH)

    engine.add(late, MARCH + 2 * DAY)

    assert list(late.reasons) == [Reason.LATE]
    assert by_days(engine.close_all()) == {(first, first + 7): 2 for first in range(-4, 1)}


def test_a_shortened_query_lets_its_rolling_windows_finish():
    before = Engine([query(**WEEK)])
    before.add(batch([1], MARCH))
    after = Engine([query(**exact())], before.ledger, windows=before.windows)

    after.add(batch([2], MARCH + DAY))
    early = by_days(after.release_due(MARCH + 2 * DAY))
    after.add(batch([3], MARCH + 6 * DAY))
    later = by_days(after.release_due(MARCH + 7 * DAY))

    assert early == {(-6, 1): 1, (-5, 2): 2}
    assert (later[0, 7], later[1, 2], later[6, 7]) == (3, 1, 1)


def test_a_window_that_opens_behind_older_ones_is_flagged():
    before = Engine([query(**exact())])
    before.add(batch([1], MARCH))
    after = Engine([query(**WEEK)], before.ledger, windows=before.windows)

    after.add(batch([2], MARCH + DAY))

    flags = {(m.plan.start_ms - MARCH) // DAY: m.flags for m in after.close_all()}
    assert flags == dict.fromkeys(range(-5, 0), ("partial",)) | {0: (), 1: ()}


def test_rolling_days_follow_the_local_calendar():
    config = query(window="28d", slide="1d", timezone="Europe/Paris")

    span = span_from(config, at("2026-04-05T12:00+02:00"))

    assert span == (at("2026-03-09T00:00+01:00"), at("2026-04-06T00:00+02:00"))
    assert span.longest_ms == 28 * DAY - HOUR


def test_the_overlap_and_the_groups_are_charged_for():
    groups = {"fields": {"a": ["x", "y"]}, "total": True}

    assert most_epsilons(query(window="28d", slide="1d"), 1) == 29
    assert most_epsilons(query(window="28d", slide="1d"), 30 * DAY) == 31 + 27
    assert most_epsilons(query(window="1d", group_by=groups), DAY) == 2
    assert most_epsilons(query(window="1d", group_by=groups | {"unit": "user_in_group"}), DAY) == 6


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"window": "10d", "slide": "3d"}, "whole slides"),
        ({"window": "1d", "slide": "2d"}, "whole slides"),
        ({"window": "1mo", "slide": "1d"}, "vary in length"),
        ({"window": "1d", "slide": "1h", "timezone": "Europe/Paris"}, "vary in length"),
        ({"window": "all", "slide": "1d"}, "both lengths"),
        ({"window": "7d", "slide": "1d", "publish_every": "1h"}, "no interim releases"),
    ],
)
def test_a_slide_that_does_not_fit_is_refused(settings, reason):
    with pytest.raises(ValidationError, match=reason):
        query(**settings)
