"""Files and the topic fill the same windows, and no event counts twice."""

import numpy as np
import pytest

from panstream.errors import PanstreamError
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.batch import Quantities, Reason, Texts
from panstream.windows.files.overlaps import Likeness, TimeSample
from tests.support.core import DAY, HOUR, MARCH
from tests.support.site import AMPLE, Log, Site, query, watch_windows

APRIL, END = MARCH + 31 * DAY, MARCH + 3 * DAY
DAILY = query("1d", 4000)


@pytest.fixture
def times_counted(monkeypatch):
    """How often each event of a log has reached a window of the query."""
    reached = watch_windows(monkeypatch)

    def times_counted(log, name="1d"):
        return np.bincount(np.concatenate(reached[name]), minlength=log.users.size)[log.users]

    return times_counted


@pytest.fixture
def log():
    return Log.even(MARCH, END, 12_000)


def hourly(site, log, hours=1):
    for start_ms in range(MARCH, int(log.written.max()) + 1, hours * HOUR):
        end_ms = start_ms + hours * HOUR
        site.backfill({str(start_ms): log.arriving(start_ms, end_ms)}, now_ms=end_ms)
    return site


def test_the_window_that_the_files_end_in_stays_open_until_it_is_finalized(tmp_path, log):
    site = Site(tmp_path, [DAILY]).backfill({"a": log.between(MARCH, END - DAY // 2)})

    assert site.flags() == [(), ()]
    assert (
        "left open for the next files or the daemon: query '1d' from 2026-03-03" in site.notes[-1]
    )
    assert site.backfill({}, finalize=True).flags() == [(), (), ("partial",)]
    assert site.users()[2] == pytest.approx(2000, rel=0.06)


def test_hourly_files_count_every_straggler_within_the_grace(tmp_path, log, times_counted):
    log.written[::4] += 55 * 60_000

    site = hourly(Site(tmp_path, [DAILY]), log.with_others()).backfill({}, finalize=True)

    assert (times_counted(log) == 1).all()
    assert site.flags() == [()] * 3


def test_the_same_file_again_counts_nothing(tmp_path, log, times_counted):
    site = Site(tmp_path, [DAILY])
    last = log.between(END - HOUR // 2, END)
    for files in ({"a": log.between(MARCH, END - HOUR // 2)}, {"b": last}, {"b": last}):
        site.backfill(files)

    assert (times_counted(log) == 1).all()
    assert "b has been counted before" in site.notes
    assert site.backfill({}, finalize=True).flags() == [()] * 3


def test_a_name_that_is_used_again_for_other_times_is_a_new_file(tmp_path, times_counted):
    log = Log.of(np.linspace(MARCH, MARCH + DAY - 1, 4000))
    site = Site(tmp_path, [DAILY])

    for half in (slice(2000), slice(2000, None)):
        site.backfill({"latest": log.only(half)})

    assert (times_counted(log) == 1).all()


@pytest.mark.parametrize("second", ["a", "b"], ids=["grown", "exported again"])
def test_of_a_file_that_overlaps_only_the_later_events_count(tmp_path, log, times_counted, second):
    site = Site(tmp_path, [DAILY]).backfill({"a": log.between(MARCH, MARCH + 36 * HOUR)})

    site.backfill({second: log}, finalize=True)

    assert (times_counted(log) == 1).all()
    assert site.flags() == [()] * 3
    assert any("do not count again" in note for note in site.notes)
    assert any("skipped, since they were released before: query '1d'" in n for n in site.notes)


def test_a_few_strays_do_not_make_an_overlap(tmp_path, log, times_counted):
    is_held = (log.times < MARCH + 12 * HOUR) & (
        (log.users % 500 == 0) | (log.times > MARCH + 11.5 * HOUR) & (log.users % 2 == 0)
    )
    is_first = (log.times < MARCH + 12 * HOUR) & ~is_held

    Site(tmp_path, [DAILY]).backfill({"a": log.only(is_first)}).backfill({"b": log.only(~is_first)})

    assert (times_counted(log) == 1).all()


def test_the_parts_of_one_export_all_count_and_a_copy_does_not(tmp_path, log, times_counted):
    parts = {f"part-{n}": log.only(log.users % 3 == n) for n in range(3)}

    site = Site(tmp_path, [DAILY]).backfill(parts | {"copy": parts["part-1"]}, finalize=True)

    assert (times_counted(log) == 1).all()
    assert "copy repeats events of another file, which count once" in site.notes


@pytest.mark.parametrize("lacking", [0.003, 0.05])
def test_exports_of_one_run_that_share_a_day_count_it_once(tmp_path, times_counted, lacking):
    """The first was taken before the day's stragglers came."""
    log = Log.even(MARCH, END, 150_000)
    is_missed = (log.times >= MARCH + DAY) & (np.random.default_rng(1).random(150_000) < lacking)
    files = {"a": log.only(~is_missed).between(0, END - DAY), "b": log.between(MARCH + DAY, END)}

    Site(tmp_path, [query("1d", 50_000)]).backfill(files)

    assert set(times_counted(log)) == {1}


def test_a_file_that_holds_anothers_records_among_more_stops_the_run(tmp_path, log):
    site = Site(tmp_path, [DAILY])

    with pytest.raises(PanstreamError, match="part and all seem to share records"):
        site.backfill({"part": log.only(slice(None, None, 2)), "all": log})


@pytest.mark.parametrize("differs", ["text", "amount"])
def test_another_kind_of_event_at_the_same_times_is_no_copy(log, differs):
    def sample(own, kind):
        rows, times = own.batch(), TimeSample()
        if differs == "text":
            rows.fields["kind"] = Texts.of([kind] * len(rows))
        else:
            rows.quantities["price"] = Quantities.of([float(len(kind))] * len(rows))
        times.note_rows(rows, np.arange(len(rows)))
        return times

    views, some = sample(log, "view"), log.only(slice(None, None, 10))

    assert views.likeness(sample(some, "sign-up")) is Likeness.PARTS
    assert views.likeness(sample(log, "sign-up")) is Likeness.SAME_TIMES
    assert views.likeness(sample(log, "view")) is Likeness.COPIES


def test_one_person_in_both_of_two_regular_logs_does_not_make_them_copies(tmp_path):
    one, other = (Log.of(np.arange(MARCH, END, 60_000), first_user=n * 10**6) for n in range(2))
    other.users[0] = one.users[0]

    with pytest.raises(PanstreamError, match="very same times, but with other ids"):
        Site(tmp_path, [DAILY]).backfill({"one": one, "other": other})


def test_a_file_of_five_minutes_under_two_names_counts_once(tmp_path, times_counted):
    log = Log.even(MARCH, MARCH + HOUR // 12, 5000)

    Site(tmp_path, [DAILY]).backfill({"a": log, "b": log})

    assert set(times_counted(log)) == {1}


@pytest.mark.parametrize("seed", range(5))
def test_thin_parts_with_whole_hours_are_no_copies(tmp_path, times_counted, seed):
    log = Log.even(MARCH, MARCH + 90 * DAY, 1200, seed)
    log.times[:] -= log.times % HOUR
    parts = np.random.default_rng(seed).integers(2, size=1200)

    Site(tmp_path, [query("1mo", 400)]).backfill({str(n): log.only(parts == n) for n in range(2)})

    assert set(times_counted(log, "1mo")) == {1}


def test_exports_of_dates_that_share_one_count_it_once(tmp_path, log, times_counted):
    log.times[:] -= log.times % DAY
    files = {"a": log.between(MARCH, END - DAY), "b": log.between(MARCH + DAY, END)}

    Site(tmp_path, [DAILY]).backfill(files)

    assert set(times_counted(log)) == {1}


def test_a_stray_after_a_day_off_does_not_move_the_files_end(tmp_path, times_counted):
    log = Log.even(MARCH, MARCH + 6 * DAY, 72_000)
    hours, days = log.times % DAY // HOUR, (log.times - MARCH) // DAY
    log, cut_ms = log.only((hours >= 8) & (hours < 18) & (days != 2)), END + 13 * HOUR
    export = log.between(MARCH, cut_ms).with_others(Log.of([cut_ms + 10 * HOUR], first_user=10**6))

    Site(tmp_path, [DAILY]).backfill({"a": export}).read(log.between(cut_ms, APRIL), finalize=True)

    assert set(times_counted(log.between(END, APRIL))) == {1}


@pytest.mark.parametrize("unit_ms", [1000, 60_000, DAY])
@pytest.mark.parametrize("cut", ["at random", "in order"])
def test_parts_with_coarse_times_are_no_copies(tmp_path, times_counted, unit_ms, cut):
    log = Log.even(MARCH, END, 200_000)
    log.times[:] -= log.times % unit_ms
    parts = np.random.default_rng(1).integers(7, size=200_000)
    parts = np.sort(parts) if cut == "in order" else parts

    Site(tmp_path, [query("1d", 70_000)]).backfill({str(n): log.only(parts == n) for n in range(7)})

    assert set(times_counted(log)) == {1}


def test_an_open_window_is_flagged_for_its_own_stragglers_that_are_passed_over(tmp_path, log):
    log.written[::5] += np.random.default_rng(1).integers(DAY, size=log.users.size // 5)

    site = hourly(Site(tmp_path, [DAILY]), log.with_others(), hours=24)

    assert site.users()[0] < 3800
    assert site.flags()[0] == ("uncounted",)


@pytest.mark.parametrize("runs", [[(2, 3), (0, 2), (3, 6)], [(0, 2), (3, 4), (2, 3), (4, 6)]])
def test_history_that_comes_later_gives_no_false_growth(tmp_path, runs):
    log, pool = Log.even(MARCH, MARCH + 6 * DAY, 24_000), 10_000
    log.users[:] = np.random.default_rng(1).integers(pool, size=24_000)
    site = Site(tmp_path, [DAILY | {"statistics": ["distinct_users", "growth"]}])
    for first, end in runs:
        site.backfill({str(first): log.between(MARCH + first * DAY, MARCH + end * DAY)})

    releases = list(releases_of(site.measurements, site.config, Counts()))

    assert [item.flags for item in releases] == [[]] * 5
    retentions = [item.growth.retention.value for item in releases if item.growth]
    assert retentions[1:]
    assert retentions == pytest.approx([1 - np.exp(-4000 / pool)] * len(retentions), abs=0.05)


def test_old_records_in_a_later_file_bring_no_month_of_zeros(tmp_path, log, times_counted):
    replay = Log.even(MARCH + DAY, MARCH + 2 * DAY, 16_000, seed=1, first_user=10**6)
    replay.times[:] -= 30 * DAY

    site = hourly(Site(tmp_path, [DAILY]), log.with_others(replay), 6).backfill({}, finalize=True)

    assert (times_counted(log) == 1).all()
    assert site.flags() == [(), ("uncounted",), ()]


@pytest.mark.parametrize(("overlap_hours", "trimmed"), [(0, False), (5, True), (36, False)])
def test_the_topic_takes_over_where_the_files_ended(
    tmp_path, log, times_counted, overlap_hours, trimmed
):
    handover_ms = MARCH + 36 * HOUR
    site = Site(tmp_path, [DAILY], partitions=2).backfill({"a": log.between(MARCH, handover_ms)})

    site.read(log.between(handover_ms - overlap_hours * HOUR, END), finalize=True, trimmed=trimmed)

    assert (times_counted(log) == 1).all()
    assert (site.flags(), site.tally.rejected) == ([()] * 3, {})


def test_a_fast_clock_in_the_overlap_closes_no_window(tmp_path, log, times_counted):
    site = Site(tmp_path, [DAILY]).backfill({"a": log.between(MARCH, MARCH + 36 * HOUR)})
    overlap = log.between(MARCH, MARCH + 30 * HOUR)
    overlap.times[100] = overlap.written[100] = END - HOUR

    site.read(overlap).read(log.between(MARCH + 30 * HOUR, END), finalize=True)

    assert Reason.LATE not in site.tally.rejected
    assert times_counted(log).all()


def test_time_between_the_files_and_the_topic_is_flagged(tmp_path, log):
    site = Site(tmp_path, [DAILY]).backfill({"a": log.between(MARCH, MARCH + 30 * HOUR)})

    site.read(log.between(MARCH + 32 * HOUR, END), finalize=True)

    assert site.flags() == [(), ("partial",), ()]


def test_files_fill_the_start_of_a_window_that_the_daemon_began_late(tmp_path, log, times_counted):
    site = Site(tmp_path, [DAILY]).read(log.between(MARCH + 36 * HOUR, MARCH + 40 * HOUR))

    site.backfill({"a": log.between(MARCH, MARCH + 39 * HOUR)})
    site.read(log.between(MARCH + 40 * HOUR, END), finalize=True)

    assert (times_counted(log) == 1).all()
    assert site.flags() == [()] * 3


def test_a_new_query_gets_its_history_from_a_file_that_the_others_have_had(
    tmp_path, log, times_counted
):
    site = Site(tmp_path, [DAILY]).backfill({"a": log})
    site.queries = [DAILY, query("12h", 2000, epsilon=100)]
    site.budget = AMPLE | {"epsilon": 2e6}

    site.backfill({"a": log}, finalize=True)

    assert (times_counted(log) == 1).all()
    assert (times_counted(log, "12h") == 1).all()
    assert site.flags("12h") == [()] * 6


def test_many_fast_clocks_do_not_make_the_next_files_an_overlap(tmp_path, times_counted):
    """A fifth of the devices are three hours ahead, and the nights are quiet."""
    log = Log.even(MARCH, END, 90_000)
    log = log.only((log.times % DAY >= 6 * HOUR) | (log.users % 7 == 0))
    log.times[log.users % 5 == 0] += 3 * HOUR
    site = Site(tmp_path, [DAILY]).backfill({"first": log.arriving(MARCH, MARCH + 42 * HOUR)})

    for start_ms in range(MARCH + 42 * HOUR, END, HOUR):
        site.backfill({str(start_ms): log.arriving(start_ms, start_ms + HOUR)})

    assert (times_counted(log) == 1).all()
    assert site.flags()[1] == ()


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_later_part_before_an_earlier_one_is_no_fast_clock(tmp_path, log, order):
    early, late = log.between(END - 14 * HOUR, END - 10 * HOUR), log.between(END - 4 * HOUR, END)
    early.times[::50] += 10 * HOUR
    both = Log(*map(np.concatenate, zip(*[early, late][order], strict=True)))

    site = Site(tmp_path, [DAILY]).backfill({"a": both})

    assert site.stream.engine.coverage.files.span.end_ms > END - HOUR


def thinned(log, share):
    """It lacks this share of the users for nine hours of the second day."""
    is_hit = (log.times >= MARCH + 33 * HOUR) & (log.times < MARCH + 42 * HOUR)
    return log.only(~(is_hit & (log.users % 10 < 10 * share)))


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_a_corrected_export_in_the_same_run_fills_in(tmp_path, log, times_counted, share, order):
    files = dict([("faulty", thinned(log, share)), ("corrected", log)][::order])

    site = Site(tmp_path, [DAILY]).backfill(files, finalize=True)

    assert (times_counted(log) == 1).all()
    assert site.flags() == [()] * 3


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_corrected_export_in_a_later_run_counts_nothing_twice(
    tmp_path, log, times_counted, share
):
    site = Site(tmp_path, [DAILY]).backfill({"a": thinned(log, share).between(MARCH, END - DAY)})

    site.backfill({"b": log.between(MARCH + DAY, END)}, finalize=True)

    assert times_counted(log).max() == 1
    assert site.flags()[1]


def test_a_new_query_that_gets_only_some_of_the_earlier_files_is_partial(tmp_path, log):
    days = {str(day): log.between(MARCH + day * DAY, MARCH + (day + 1) * DAY) for day in range(3)}
    site = Site(tmp_path, [DAILY]).backfill(days)
    site.queries = [DAILY, query("1mo", 12_000, epsilon=100)]

    site.backfill({"0": days["0"], "2": days["2"]})
    site.backfill({"rest": Log.even(END, APRIL, 112_000, first_user=10**6)}, finalize=True)

    assert site.flags("1mo") == [("partial",)]
