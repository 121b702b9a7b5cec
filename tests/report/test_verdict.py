"""How the verdict changes over more time than a test of the daemon can wait."""

import time

import pytest

from panstream.daemon.status import Refusal, Sending, Status
from panstream.daemon.web.verdict import verdict
from panstream.windows.batch import Reason
from tests.support.simulation import VirtualClock


@pytest.fixture
def status():
    return Status(problems={}, standing_by=True)


def test_it_follows_the_latest_records_and_not_the_whole_life():
    clock, titles = VirtualClock(), []
    status = Status(clock, problems={}, standing_by=True)

    for records, bad in [(10**9, 0), (100, 100), (0, 0), (100, 10), (100, 0)]:
        for _ in range(6):
            clock.elapsed += 16
            status.tally.records += records
            status.tally.rejected += {Reason.NO_USER: bad, Reason.TOMBSTONE: records - bad}
            status.mark_tally()
        titles.append(verdict(status).title)

    assert titles == ["Standing by", "Failing", "Failing", "Needs attention", "Standing by"]


def test_a_silent_sink_fails_and_a_refused_window_is_shown_for_a_day(status):
    status.sending["stdout"] = Sending(time.time() - 5)
    status.skipped_windows, status.last_skip = 2, Refusal(["no room"], time.time() - 90_000)
    assert verdict(status).level == "good"

    status.sending["stdout"].since -= 300
    status.last_skip.at += 10_000
    sink, skip = verdict(status).reasons

    assert sink == "The sink stdout has taken nothing for 5 minutes: no answer."
    assert skip.startswith("The budget has refused 2 windows, the last at ")
    assert skip.endswith(" UTC: no room.")
