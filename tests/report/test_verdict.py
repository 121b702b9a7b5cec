"""How the verdict changes over more time than a test of the daemon can wait."""

import pytest

from panstream.daemon.status import Refusal, Sending
from panstream.windows.batch import Reason
from tests.support.core import exact
from tests.support.health import health_of


@pytest.fixture
def standby(simulation):
    simulation.configure([exact()])
    simulation.context.store.prepare()
    simulation.context.status.problems, simulation.context.status.standing_by = {}, True
    return simulation.context


def test_it_follows_the_latest_records_and_not_the_whole_life(standby):
    clock, status, titles = standby.clock, standby.status, []

    for records, bad in [(10**9, 0), (100, 100), (0, 0), (100, 10), (100, 0)]:
        for _ in range(6):
            clock.elapsed += 16
            status.tally.records += records
            status.tally.rejected += {Reason.NO_USER: bad, Reason.TOMBSTONE: records - bad}
            status.mark_tally()
        titles.append(health_of(standby).verdict.title)

    assert titles == ["Standing by", "Failing", "Failing", "Needs attention", "Standing by"]


def test_a_silent_sink_fails_and_a_refused_window_is_shown_for_a_day(standby):
    status, now = standby.status, standby.clock.now_seconds()
    status.sending["stdout"] = Sending(now - 5)
    status.skipped_windows, status.last_skip = 2, Refusal(["no room"], now - 90_000)
    assert health_of(standby).verdict.level == "good"

    status.sending["stdout"].since -= 300
    status.last_skip.at += 10_000
    sink, skip = health_of(standby).verdict.reasons

    assert sink == "The sink stdout has taken nothing for 5 minutes: no answer."
    assert skip.startswith("The budget has refused 2 windows, the last at ")
    assert skip.endswith(" UTC: no room.")
