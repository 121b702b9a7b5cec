"""Under a yearly budget, an event that comes within its grace is counted, whatever else comes."""

import numpy as np
import pytest

from panstream.windows.batch import Reason, Tally
from panstream.windows.partitions import Chunk
from tests.support.core import DAY, HOUR, MARCH, batch, offer
from tests.support.saved import PARTITION, Life
from tests.support.site import AMPLE, Log, Site, query

MINUTE, OTHERS = 60_000, 10**9


def delayed(log, most_ms):
    log.written[:] += np.random.default_rng(1).integers(most_ms, size=log.users.size)
    return log.with_others()


def with_old(live, start_ms, end_ms, count, behind_ms, *, stamps_its_own):
    """More records arrive in this time, and their own times are so far behind."""
    old = Log.even(start_ms, end_ms, count, seed=5, first_user=OTHERS)
    old.times[:] -= behind_ms
    log = live.with_others(old)
    if stamps_its_own:
        log.written[:] = log.times
    return log


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize(
    ("window", "length_ms", "grace", "delay_ms"),
    [("1h", HOUR, "1h", 50 * MINUTE), ("1d", DAY, "2d", 44 * HOUR), ("1d", DAY, "1d", 23 * HOUR)],
)
def test_a_grace_of_whole_windows_has_arcs_to_spare(
    tmp_path, window, length_ms, grace, delay_ms, partitions
):
    log = delayed(Log.even(MARCH, MARCH + 8 * length_ms, 80_000), delay_ms)
    site = Site(tmp_path, [query(window, 10_000, grace=grace)], partitions=partitions)

    site.read(log, finalize=True)

    assert not site.tally.rejected
    assert site.users() == pytest.approx([10_000] * 8, rel=0.04)
    assert site.flags() == [()] * 8


@pytest.mark.parametrize("stamps_its_own", [False, True])
def test_a_device_that_is_a_year_behind_outvotes_nobody(tmp_path, stamps_its_own):
    live = Log.even(MARCH, MARCH + 4 * DAY, 96_000)
    log = with_old(
        live, MARCH + HOUR, MARCH + 4 * DAY, 24_000, 365 * DAY, stamps_its_own=stamps_its_own
    )

    site = Site(tmp_path, [query("1d", 24_000)]).read(log, finalize=True)

    assert set(site.tally.rejected) == {Reason.LATE}
    assert site.users()[-4:] == pytest.approx([24_000] * 4, rel=0.03)


@pytest.mark.parametrize("stamps_its_own", [False, True])
def test_a_replay_of_yesterday_at_twice_the_rate_holds_up_no_window(tmp_path, stamps_its_own):
    live = Log.even(MARCH, MARCH + 8 * HOUR, 80_000)
    log = with_old(
        live, MARCH + 2 * HOUR, MARCH + 5 * HOUR, 60_000, DAY, stamps_its_own=stamps_its_own
    )

    site = Site(tmp_path, [query("1h", 10_000)], partitions=2).read(log, finalize=True)

    assert site.tally.rejected == {Reason.LATE: 60_000}
    assert site.users() == pytest.approx([10_000] * 8, rel=0.04)


def test_a_fresh_event_counts_though_every_record_also_wraps_an_old_one(tmp_path):
    life, tally = Life(tmp_path, [query("1d", 2000, grace="2d")], budget=AMPLE), Tally()
    stream = life.stream
    for hour in range(6 * 24):
        now_ms, first = MARCH + hour * HOUR, 40 * hour
        rows = np.arange(2 * first, 2 * first + 80)
        while life.offset < first + 40:
            events = batch(rows, now_ms - rows % 2 * 44 * HOUR)
            records = Chunk(events, rows // 2, np.full(80, now_ms), first + 40)
            offer(stream, PARTITION, records, now_ms, tally)
            stream.advance((), tally)
            stream.release()
            stream.drop_held()
            stream.engine.opener.unerased.clear()

    assert (tally.records, tally.rejected) == (6 * 24 * 80, {})
