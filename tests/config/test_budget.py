import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from panstream.config.budget import most_windows
from panstream.config.calendar import span_from
from panstream.config.model import Config
from panstream.config.values import period_ms
from tests.support.core import DAY, MARCH, query


def count(window, period, timezone="UTC"):
    return most_windows(query(window=window).window, timezone, period_ms(period))


@pytest.mark.parametrize(
    ("window", "period", "windows"),
    [
        ("1d", "30d", 31),
        ("1h", "1d", 25),
        ("1w", "1d", 2),
        ("1mo", "28d", 2),
        ("1mo", "30d", 3),
        ("1mo", "365d", 13),
        ({"start": "2026-01-01", "end": "2026-02-01"}, "12mo", 1),
    ],
)
def test_the_windows_that_a_period_can_touch(window, period, windows):
    assert count(window, period) == windows


@given(
    st.sampled_from(["5h", "1d", "1w", "1mo", "3mo"]),
    st.sampled_from(["UTC", "Europe/Berlin"]),
    st.integers(1, 400),
    st.integers(0, 1500),
)
def test_no_stretch_of_the_calendar_touches_more(window, timezone, days, offset_days):
    config = query(window=window, timezone=timezone)
    instant = span_from(config, MARCH + offset_days * DAY).end_ms - 1
    end, touched = instant + days * DAY, 0
    while instant < end:
        instant, touched = span_from(config, instant).end_ms, touched + 1

    assert touched <= count(window, f"{days}d", timezone) <= touched + 1


def test_a_config_over_its_cap_is_refused_with_the_sum():
    def config(cap):
        common = {"expected_users": 10}
        queries = [
            common | {"name": "daily", "window": "1d", "epsilon": 0.1},
            common | {"name": "monthly", "window": "1mo", "epsilon": 1},
        ]
        budget = {"epsilon": cap, "period": "30d"}
        return Config.model_validate(
            {"events": {"user": "u"}, "queries": queries, "budget": budget}
        )

    assert config(6.1).budget.epsilon == 6.1
    with pytest.raises(ValidationError) as error:
        config(6)
    assert "lose 6.1 in the period, which is above 6: 31 x 0.1 for 'daily' + 3 x 1" in str(
        error.value
    )
