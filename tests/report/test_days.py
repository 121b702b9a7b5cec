"""The dates of a window, in rows and in the terminal."""

import io
from datetime import date, timedelta

import pytest
from rich.console import Console

from panstream.clock import to_text
from panstream.config.calendar import span_from
from panstream.release import Window
from panstream.report.days import local_window
from panstream.report.rows.row import rows_of
from panstream.report.terminal import render
from tests.report.samples import estimate, release
from tests.support.core import at, query

JULY = {"start": "2026-06-30T23:00:00Z", "end": "2026-07-31T23:00:00Z"}
HOUR = {"start": "2026-06-30T23:00:00Z", "end": "2026-07-01T00:00:00Z"}
LONDON = {"timezone": "Europe/London"}


def printed(item):
    console = Console(file=io.StringIO(), width=200)
    console.print(render(item))
    return " ".join(console.file.getvalue().split())


# Three of these skip or repeat midnight, and the last two are a whole day apart from others.
@pytest.mark.parametrize(
    "zone",
    [
        *("Europe/London", "Africa/Cairo", "America/Santiago", "America/Havana"),
        *("Pacific/Kiritimati", "Pacific/Pago_Pago"),
    ],
)
def test_each_day_of_a_year_has_its_own_date(zone):
    daily, instant_ms = query(window="1d", timezone=zone), at("2026-01-01T12:00:00Z")
    found = []
    for _ in range(366):
        span = span_from(daily, instant_ms)
        local, instant_ms = local_window(Window.of(*span, zone), to_text(span.end_ms)), span.end_ms
        found.append((local.first_day, local.last_day, local.zone))

    first = date(2026, 1, 2 if zone == "Pacific/Kiritimati" else 1)
    assert found == [(first + timedelta(n), first + timedelta(n), zone) for n in range(366)]


@pytest.mark.parametrize(
    ("window", "row", "words"),
    [
        (
            JULY | LONDON,
            ("2026-07-01", "2026-07-31", "Europe/London"),
            "2026-07-01 to 2026-07-31 Europe/London",
        ),
        (JULY, ("2026-07-01", "2026-07-31", None), "2026-07-01 to 2026-07-31 UTC+01:00"),
        (HOUR | LONDON, ("2026-06-30", "2026-06-30", "UTC"), " to ".join(HOUR.values())),
        ({"start": None, "end": None}, (None, None, None), "all events"),
    ],
)
def test_rows_and_the_terminal_name_the_same_dates(window, row, words):
    item = release(window=window, as_of=window["end"])

    assert next(rows_of([item]))[13:16] == row
    assert printed(item).startswith(f"daily {words} (final)")
    assert printed(release(window=window, top=5)).startswith(f"daily {words} ")


def test_an_interim_release_is_as_of_a_time_on_the_same_clock():
    item = release(hour=2, window=JULY | LONDON, as_of="2026-07-01T23:30:00Z")

    assert "(interim 2, as of 2026-07-02T00:30:00)" in printed(item)


def test_the_terminal_gives_the_cap_of_a_comparison_of_amounts():
    change = {"difference": estimate(3)}
    item = release(amount={"cap": 500}, versus_baseline=change | {"amount": change})

    assert "versus baseline amount difference (up to 500 a user) 3" in printed(item)
