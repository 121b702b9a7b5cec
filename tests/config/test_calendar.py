import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.config.calendar import span_from
from panstream.config.values import Span
from panstream.sharding.windows.plans import calendar_of
from tests.support.core import at, query


@pytest.mark.parametrize(
    ("window", "zone", "instant", "start", "end"),
    [
        ("15m", "UTC", "2026-03-01T10:20Z", "2026-03-01T10:15Z", "2026-03-01T10:30Z"),
        ("1d", "UTC", "2026-03-01T00:00Z", "2026-03-01T00:00Z", "2026-03-02T00:00Z"),
        ("1w", "UTC", "2026-03-01T12:00Z", "2026-02-23T00:00Z", "2026-03-02T00:00Z"),
        ("3mo", "UTC", "2026-05-20T00:00Z", "2026-04-01T00:00Z", "2026-07-01T00:00Z"),
        ("12mo", "UTC", "2013-05-20T00:00Z", "2013-01-01T00:00Z", "2014-01-01T00:00Z"),
        ("1d", "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-28T23:00Z", "2026-03-29T22:00Z"),
        ("1d", "Europe/Berlin", "2026-10-25T12:00Z", "2026-10-24T22:00Z", "2026-10-25T23:00Z"),
    ],
)
def test_boundaries(window, zone, instant, start, end):
    assert span_from(query(window=window, timezone=zone), at(instant)) == Span(at(start), at(end))


@pytest.mark.parametrize(
    ("settings", "start", "end"),
    [
        ({"window": "1w", "week_starts": "sunday"}, "2026-03-01T00:00Z", "2026-03-08T00:00Z"),
        ({"window": "1w", "week_starts": "saturday"}, "2026-02-28T00:00Z", "2026-03-07T00:00Z"),
        (
            {"window": "2w", "slide": "1w", "week_starts": "sunday"},
            "2026-02-22T00:00Z",
            "2026-03-08T00:00Z",
        ),
        (
            {"window": "1w", "week_starts": "sunday", "timezone": "America/New_York"},
            "2026-03-01T05:00Z",
            "2026-03-08T05:00Z",
        ),
        ({"window": "1d", "week_starts": "sunday"}, "2026-03-04T00:00Z", "2026-03-05T00:00Z"),
    ],
)
def test_weeks_start_on_the_chosen_day(settings, start, end):
    assert span_from(query(**settings), at("2026-03-04T12:00Z")) == Span(at(start), at(end))


def test_seven_days_are_no_week():
    with pytest.raises(ValueError, match="write 1w for 7d"):
        query(window="7d", week_starts="sunday")


def test_shards_tell_the_weeks_of_two_configs_apart_and_know_those_of_earlier_releases():
    assert calendar_of(query(window="1w", week_starts="sunday")) != calendar_of(query(window="1w"))
    assert calendar_of(query(window="1w", week_starts="monday")) == "57ac5661b387bfc8"


@given(
    st.sampled_from(["7s", "1d", "3d", "2w", "1mo", "1000mo"]),
    st.sampled_from(["UTC", "America/Sao_Paulo", "Pacific/Apia", "America/St_Johns"]),
    st.integers(0, at("2200-01-01T00:00Z"))
    | st.integers(at("2011-12-29T00:00Z"), at("2011-12-31T12:00Z"))  # Samoa skipped a day
    | st.integers(at("2006-10-29T02:00Z"), at("2006-10-29T04:00Z")),  # 00:01 went back to 23:01
)
def test_windows_tile_time(window, zone, instant_ms):
    config = query(window=window, timezone=zone)

    span = span_from(config, instant_ms)

    assert span.start_ms <= instant_ms < span.end_ms
    assert span_from(config, span.start_ms) == span_from(config, span.end_ms - 1) == span
    assert span_from(config, span.end_ms).start_ms == span.end_ms
