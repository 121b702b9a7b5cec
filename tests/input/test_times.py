from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.clock import to_ms
from panstream.config.events import EventsConfig
from panstream.input.times import BAD_TIME, TimeReader, moment_of
from tests.support.core import HOUR, MARCH


def time_of(value, **settings):
    return TimeReader(EventsConfig(user="user", **settings)).read([value])[0]


@pytest.mark.parametrize(
    "text",
    [
        "20260301T130500Z",
        "2026-03-01t13:05:00z",
        " 2026-03-01 13:05:00.000000 UTC ",
        "2026-03-01 15:05:00+02",
        "2026-03-01 08:05:00 -0500",
        "2026-03-01 14:05:00.000000001 +0100 CET",
        "2026-03-01T14:05:00+01:00[Europe/Paris]",
        "2026-03-01T13:05Z[UTC]",
        "2026-03-01 14:05:00 Europe/Paris",
        "2026.3.1 1:05 pm GMT",
        "Sun, 01 Mar 2026 13:05:00 GMT",
        "Sun Mar 01 2026 14:05:00 GMT+0100 (Central European Standard Time)",
        "Sun Mar  1 13:05:00 UTC 2026",
        "01/Mar/2026:13:05:00 +0000",
        "March 1st, 2026 at 1:05\u202fPM UTC",
        "1,772,370,300",
        "1772370300,0",
        "1.7723703e9",
    ],
)
def test_spellings_of_one_instant(text):
    assert time_of(text, timezone="Asia/Tokyo") == MARCH + 13 * HOUR + 300_000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-02-28T23:59:60Z", MARCH - 1000),
        ("2026-02-28T24:00:00Z", MARCH),
        ("1-MAR-2026", MARCH - 9 * HOUR),
        ("Mar 1, 2026 12:00 AM", MARCH - 9 * HOUR),
    ],
)
def test_the_ends_of_a_day(text, expected):
    assert time_of(text, timezone="Asia/Tokyo") == expected


@pytest.mark.parametrize(
    "value",
    [
        *("03/04/2026", "13/04/2026", "03.04.2026", "1 Mar 26", "2026-03-01 09:00 IST", "09:30"),
        *("2026-02-30", "2026-03-01 25:00", "2026-03-01 09:00 Mars/Olympus", "1 Marx 2026", "inf"),
        *(202603010930, 20260301093000, "20260301093000", 10**400),
    ],
)
def test_what_is_ambiguous_or_impossible_is_not_guessed(value):
    assert time_of(value) == BAD_TIME


def test_a_zone_that_a_pattern_reads_outranks_the_setting():
    settings = {"time_format": "%d/%m/%Y %H %Z", "timezone": "Asia/Tokyo"}

    assert time_of("01/03/2026 00 UTC", **settings) == MARCH


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([2026, 3, 1], MARCH - HOUR),
        ([2026, 3, 1, 1, 2], MARCH + 120_000),
        ([2026, 3, 1, 1, 0, 4, 500_000_000], MARCH + 4500),
        ("[2026,3,1,1,0]", MARCH),
        *((bad, BAD_TIME) for bad in ([2026, 3], [2026, 13, 1], [2026, 3, "1"], [10**30, 1, 1])),
    ],
)
def test_a_time_as_a_list_is_local(value, expected):
    assert time_of(value, timezone="Europe/Paris") == expected


@pytest.mark.parametrize(("unit", "number"), [("ms", MARCH // 1000), ("us", MARCH), ("ns", MARCH)])
def test_a_unit_that_takes_this_century_for_1970_is_a_mistake(unit, number):
    assert time_of(number, time_format=unit) == time_of(str(number), time_format=unit) == BAD_TIME


def test_a_records_zone_is_not_left_in_the_cache_of_those_in_use():
    zone = moment_of("2026-03-01 09:00 Pacific/Chatham").tzinfo

    assert zone.key == "Pacific/Chatham"
    assert zone is not ZoneInfo("Pacific/Chatham")


@given(st.integers(250_000_000, 7_000_000_000), st.integers(-12 * 60, 14 * 60))
def test_any_instant_comes_back_from_any_spelling(seconds, offset_minutes):
    zone = timezone(timedelta(minutes=offset_minutes))
    moment = datetime.fromtimestamp(seconds, UTC).astimezone(zone)
    patterns = ["%d/%b/%Y:%H:%M:%S %z", "%B %d, %Y %I:%M:%S %p %z", "%Y/%m/%d %H:%M:%S GMT%z"]
    spellings = [moment.isoformat(), format_datetime(moment), *map(moment.strftime, patterns)]
    spellings += [seconds, str(seconds * 10**3), seconds * 10**6, seconds * 10**9 + 2000]

    assert set(map(time_of, spellings)) == {to_ms(moment)}
