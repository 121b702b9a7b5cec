"""A window that lacks events says so, and one that is quiet by nature does not."""

import numpy as np
import pytest

from panstream.windows.batch import Reason
from tests.support.core import DAY, HOUR, MARCH
from tests.support.site import AMPLE, NOW, Log, Site, query

APRIL, MAY = MARCH + 31 * DAY, MARCH + 61 * DAY
MONDAY = MARCH + DAY


@pytest.fixture(params=["files", "topic"])
def count(request, tmp_path):
    def count(log, *queries, budget=AMPLE):
        site = Site(tmp_path, list(queries), budget)
        if request.param == "files":
            return site.backfill({"export": log}, finalize=True)
        return site.read(log, fetch=5000, finalize=True)

    return count


def flags_by_day(site, first_ms=MARCH):
    finals = site.finals().items()
    return {(start_ms - first_ms) // DAY: item.flags for start_ms, item in finals if item.flags}


def bursts(starts_ms, length_ms, records):
    logs = [Log.even(at, at + length_ms, records, n, n * records) for n, at in enumerate(starts_ms)]
    return logs[0].with_others(*logs[1:])


def test_two_strays_do_not_make_twelve_days_a_month(count):
    strays = Log.of([MARCH + HOUR, MAY - HOUR], [APRIL - 12 * DAY, APRIL], 10**9)
    log = Log.even(APRIL - 12 * DAY, APRIL + 20 * DAY, 104_000).with_others(strays)

    finals = count(log, query("1mo", 100_000)).finals()

    assert all("partial" in item.flags for item in finals.values())


@pytest.mark.parametrize("strays", [1, 4, 60])
def test_a_restart_does_not_make_the_first_strays_a_beginning(tmp_path, strays):
    site = Site(tmp_path, [query("1mo", 100_000)])
    site.read(Log.even(MARCH, MARCH + HOUR, strays, first_user=10**9)).read(Log.of([]))

    site.read(Log.even(APRIL - 12 * DAY, APRIL + DAY, 104_000), fetch=5000)

    assert site.flags() == [("partial",)]


def test_restarts_do_not_move_the_beginning_of_a_thin_topic(tmp_path):
    site, log = Site(tmp_path, [query("1mo", 100)]), Log.of(np.arange(MARCH, MAY + DAY, 8 * HOUR))

    for day in range(0, 63, 3):
        site.read(log.between(MARCH + day * DAY, MARCH + (day + 3) * DAY))

    assert site.flags() == [(), ()]


def test_records_that_are_late_for_the_days_show_where_the_month_begins(tmp_path):
    """A job produces each day's events at three in the morning of the next."""
    site = Site(tmp_path, [query("1mo", 12_000, grace="6h"), query("1d", 1000)])
    for day in range(19, 33):
        log = Log.even(MARCH + day * DAY, MARCH + (day + 1) * DAY, 1000, day, 1000 * day)
        log.written[:] = MARCH + (day + 1) * DAY + 3 * HOUR
        site.read(log, idle_at_ms=int(log.written[0]))

    assert site.tally.rejected == {Reason.LATE: 14_000}
    assert (site.users(), site.flags()) == ([pytest.approx(12_000, rel=0.03)], [("partial",)])


def test_records_that_are_late_for_the_hours_leave_no_hole_in_the_day(tmp_path):
    site = Site(tmp_path, [query("1d", 24_000), query("1h", 1000)])
    log, stall_ms = Log.even(MARCH, MARCH + 4 * DAY, 96_000), MARCH + 2 * DAY + 10 * HOUR
    log.written[:] = np.where(log.times < stall_ms, log.times, log.times.clip(stall_ms + 4 * HOUR))

    site.read(log.between(MARCH, stall_ms), fetch=5000)
    site.read(log.between(stall_ms, APRIL), fetch=5000, idle_at_ms=stall_ms + 4 * HOUR)

    assert site.flags("1d") == [()] * 3
    assert all(site.finals("1h")[stall_ms + hour * HOUR].flags for hour in range(3))


def test_a_thin_partition_that_leaps_ahead_leaves_no_hole(tmp_path):
    busy = Log.even(MARCH, MARCH + 2 * DAY, 48_000)
    thin = Log.of(np.arange(MARCH, MARCH + 2 * DAY, 5 * HOUR))
    busy.users[:], thin.users[:] = 2 * busy.users, 2 * thin.users + 1
    site = Site(tmp_path, [query("1h", 1000)], partitions=2)

    site.read(busy.with_others(thin), finalize=True)

    assert site.flags() == [()] * 48


def test_the_time_that_only_a_fast_clock_has_reached_is_no_hole(tmp_path):
    written = np.arange(MARCH, MARCH + 6 * HOUR, HOUR // 12)
    fast = Log.of(written + 2 * HOUR // 3, written, 10**9)
    site = Site(tmp_path, [query("5m", 1000, epsilon=2)], budget=None)

    site.read(Log.even(MARCH, MARCH + 6 * HOUR, 72_000).with_others(fast))

    assert site.flags() == [()] * 71


def test_replay_is_not_misled_by_strays_either(tmp_path):
    strays = Log.of([MARCH - 40 * DAY, MAY + 40 * DAY], first_user=10**9)
    log = Log.even(MARCH, APRIL + 12 * DAY, 104_000).with_others(strays)

    site = Site(tmp_path, [query("1mo", 100_000)]).backfill({"export": log}, finalize=True)

    assert site.finals()[MARCH].flags == ()
    assert site.finals()[APRIL].flags == ("partial",)


@pytest.mark.parametrize("days", [3, 10])
def test_a_day_that_lacks_nine_hours_is_partial(count, days):
    log = Log.even(MARCH, MARCH + days * DAY, days * 24_000)
    hole = (log.times >= MARCH + DAY + 8 * HOUR) & (log.times < MARCH + DAY + 17 * HOUR)

    assert flags_by_day(count(log.only(~hole), query("1d", 24_000))) == {1: ("partial",)}


def test_a_day_with_no_records_among_busy_ones_is_partial(count):
    log = Log.even(MARCH, MARCH + 10 * DAY, 50_000)
    log = log.only((log.times - MARCH) // DAY != 6)

    assert flags_by_day(count(log, query("1d", 5000))) == {6: ("partial",)}


@pytest.mark.parametrize(
    ("outages", "days"),
    [([(50, 59), (130, 135), (255, 260)], [2, 5, 10]), ([(72, 96), (240, 312)], [3, 10, 11, 12])],
)
def test_outages_do_not_hide_each_other(count, outages, days):
    log = Log.even(MARCH, MARCH + 14 * DAY, 14 * 4800)
    for first, end in outages:
        log = log.only((log.times < MARCH + first * HOUR) | (log.times >= MARCH + end * HOUR))

    assert flags_by_day(count(log, query("1d", 4800))) == dict.fromkeys(days, ("partial",))


def test_an_afternoon_off_each_week_is_no_hole(tmp_path):
    log = Log.even(MARCH, MARCH + 28 * DAY, 28 * 4800)
    log = log.only(~np.isin((log.times - MARCH) // HOUR % (7 * 24), range(84, 90)))

    site = Site(tmp_path, [query("1d", 4800)]).backfill({"export": log}, finalize=True)

    assert flags_by_day(site) == {}


def test_a_first_night_that_is_as_quiet_as_the_next_is_no_run_of_strays(tmp_path):
    log = Log.even(MARCH, MARCH + 3 * DAY, 43_200)
    log = log.only((log.times % DAY >= 6 * HOUR) | (log.users % 20 == 0))

    site = Site(tmp_path, [query("1d", 12_000)]).backfill({"export": log}, finalize=True)

    assert site.flags() == [()] * 3


def test_weekly_contests_are_silent_by_nature(count):
    log = bursts([MONDAY + (7 * week + 5) * DAY for week in range(10)], 90 * 60_000, 5000)

    finals = count(log, query("1w", 5000)).finals()

    assert [finals[MONDAY + 7 * week * DAY].flags for week in range(1, 9)] == [()] * 8


def test_nights_and_weekends_of_an_office_are_no_holes_but_a_lost_morning_is(count):
    workdays = [MONDAY + day * DAY + 9 * HOUR for day in range(40) if day % 7 < 5]
    log = bursts(workdays, 8 * HOUR, 4000)
    lost = (log.times >= MONDAY + 30 * DAY) & (log.times < MONDAY + 30 * DAY + 13 * HOUR)

    flags = flags_by_day(count(log.only(~lost), query("1d", 4000)), MONDAY)

    assert {day: own for day, own in flags.items() if 7 <= day < 39} == {30: ("partial",)}


@pytest.mark.parametrize(("epsilon", "flags"), [(1e6, ("partial",)), (0.2, ())])
def test_what_is_missing_is_set_beside_the_figures_own_error(count, epsilon, flags):
    """The first two days of a month are 6% of it."""
    log = Log.even(MARCH + 2 * DAY, APRIL + HOUR, 90_000)

    site = count(log, query("1mo", 90_000), budget=AMPLE | {"epsilon": epsilon})

    assert site.finals()[MARCH].flags == flags


def test_a_change_of_timezone_flags_the_hours_that_are_left_over(tmp_path):
    log = Log.even(MARCH, MAY + 2 * DAY, 63_000)
    site = Site(tmp_path, [query("1mo", 31_000)]).read(log.between(MARCH, APRIL - DAY))
    site.queries = [query("1mo", 31_000, timezone="America/New_York")]

    site.read(log.between(APRIL - DAY, MAY + 2 * DAY))

    flags = {start_ms: item.flags for start_ms, item in site.finals().items()}
    assert flags == {MARCH: (), APRIL: ("partial",), APRIL + 4 * HOUR: ()}


def test_a_change_of_the_weeks_first_day_counts_no_day_twice(tmp_path):
    log = Log.even(MONDAY, MONDAY + 22 * DAY, 44_000)
    site = Site(tmp_path, [query("1w", 14_000)]).read(log.between(MONDAY, MONDAY + 3 * DAY))
    site.queries = [query("1w", 14_000, week_starts="sunday")]

    site.read(log.between(MONDAY + 3 * DAY, MONDAY + 22 * DAY))

    days = [(start_ms - MONDAY) // DAY for start_ms in site.finals()]
    assert (days, flags_by_day(site, MONDAY)) == ([0, 7, 13], {7: ("partial",)})


def rejecting(log, reason, shares):
    """`shares` has, for each day, the share of its records that are rejected."""
    chances = np.array(shares)[(log.times - MARCH) // DAY]
    log.reasons[np.random.default_rng(3).random(log.users.size) < chances] = reason
    return log


@pytest.mark.parametrize("reason", [Reason.BAD_TIME, Reason.MALFORMED, Reason.ROUNDED_ID])
def test_a_window_with_many_rejected_records_is_uncounted(count, reason):
    log = rejecting(Log.even(MARCH, MARCH + 4 * DAY, 16_000), reason, [0.002, 0.4, 0, 0.03])

    flags = flags_by_day(count(log, query("1d", 4000)))

    assert flags == {1: ("uncounted",), 3: ("uncounted",)}


@pytest.mark.parametrize("lag_ms", [0, 100 * DAY])
def test_a_backlogs_broken_partition_flags_the_days_that_it_was_broken(tmp_path, lag_ms):
    log = Log.even(MARCH, MARCH + 5 * DAY, 50_000)
    log.reasons[(log.users % 2 == 1) & (log.times > MARCH + 2 * DAY + HOUR)] = Reason.BAD_TIME
    log.written[:] += lag_ms

    site = Site(tmp_path, [query("1d", 10_000)], partitions=2).read(log, finalize=True)

    assert flags_by_day(site) == dict.fromkeys([2, 3, 4], ("uncounted",))


def test_a_restart_in_a_load_of_history_charges_bad_records_to_their_own_day(tmp_path):
    log = Log.even(MARCH, MARCH + 4 * DAY, 40_000)
    log.written[:], log.reasons[10_500:11_900:2] = NOW - HOUR + log.users, Reason.BAD_TIME
    site = Site(tmp_path, [query("1d", 10_000)], partitions=2).read(log.only(slice(10_500)))

    site.read(log.only(slice(10_500, None)), finalize=True)

    assert flags_by_day(site) == {1: ("uncounted",)}


@pytest.mark.parametrize(("rejected", "flags"), [(99, ()), (101, ("uncounted",))])
def test_uncounted_begins_at_one_record_in_a_hundred(count, rejected, flags):
    log = Log.even(MARCH, MARCH + DAY, 10_000 + rejected)
    log.reasons[50::90][:rejected] = Reason.MALFORMED

    assert count(log, query("1d", 10_000)).flags() == [flags]


@pytest.mark.parametrize("users", [0, 1])
def test_the_flags_of_a_day_with_a_bad_record_do_not_show_whether_anybody_came(tmp_path, users):
    log = Log.of([MARCH, MONDAY + 9 * HOUR, *[MONDAY + 15 * HOUR] * users, MONDAY + 2 * DAY])
    log.reasons[1] = Reason.BAD_TIME

    site = Site(tmp_path, [query("1d", 1000)]).read(log, finalize=True)

    assert site.finals()[MONDAY].flags == ("uncounted",)


def test_records_with_no_user_flag_only_a_clear_rise(count):
    shares = [0.3, 0.32, 0.28, 0.3, 0.33, 0.7, 0.7, 0.3]
    log = rejecting(Log.even(MARCH, MARCH + 8 * DAY, 40_000), Reason.NO_USER, shares)

    flags = flags_by_day(count(log, query("1d", 4000)))

    assert flags == {5: ("uncounted",), 6: ("uncounted",)}


def test_late_records_flag_the_window_that_they_come_during(tmp_path):
    log = Log.even(MARCH, MARCH + 4 * DAY, 16_000)
    log.written[
        (log.users % 10 == 0) & (log.times >= MARCH + DAY) & (log.times < MARCH + 2 * DAY)
    ] += DAY

    site = Site(tmp_path, [query("1d", 4000)]).read(log.with_others(), finalize=True)

    assert flags_by_day(site) == {2: ("uncounted",)}


def test_the_default_grace_of_a_day_waits_for_uploads_that_are_half_an_hour_late(tmp_path):
    log = Log.even(MARCH, MARCH + 3 * DAY, 72_000)
    log.written[::3] += HOUR // 2

    site = Site(tmp_path, [query("1d", 24_000)]).read(log.with_others(), finalize=True)

    assert (site.tally.rejected, site.flags()) == ({}, [()] * 3)


def test_a_renamed_query_that_waits_for_its_arcs_is_not_called_skipped(tmp_path):
    log = Log.even(MARCH, MARCH + 4 * DAY, 16_000)
    site = Site(tmp_path, [query("1d", 4000)], AMPLE | {"epsilon": 4})
    site.read(log.between(MARCH, MARCH + DAY + HOUR // 2))
    site.queries = [query("1d", 4000, name="renamed")]

    site.read(log.between(MARCH + DAY + HOUR // 2, MARCH + 4 * DAY), finalize=True)

    assert sorted(site.finals()) == [MARCH + day * DAY for day in (1, 2, 3)]
    assert site.flags() == [("partial",), ("partial",), ()]
    assert site.notes
    assert not [note for note in site.notes if "skip" in note]


def test_the_quiet_night_of_a_lone_day_is_no_hole_but_nine_silent_hours_are(tmp_path):
    log = Log.even(MARCH, MARCH + DAY, 30_000)
    hours = (log.times - MARCH) // HOUR
    logs = (
        log.only((hours // 6 != 1) | (log.users % 25 == 0)),
        log.only((hours < 8) | (hours >= 17)),
    )

    sites = [Site(tmp_path / str(n), [query("1d", 24_000)]) for n in range(2)]
    for site, own in zip(sites, logs, strict=True):
        site.backfill({"a": own}, finalize=True)

    assert [site.flags() for site in sites] == [[()], [("partial",)]]
