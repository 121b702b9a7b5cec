import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.config.calendar import span_from
from panstream.config.values import Span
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
