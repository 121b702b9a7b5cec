"""The shapes of the charts, in Chromium."""

import re

import pytest

from panstream.config.values import Span
from panstream.report import words
from tests.report.plots import SIDE
from tests.report.samples import by_count, estimate, pbd, release, saturated, withheld
from tests.support.core import DAY, HOUR, at


@pytest.fixture
def over_time(drawn):
    return lambda releases: drawn(*releases).plot()


@pytest.fixture
def histogram(drawn):
    return lambda one: drawn(one).plot(".frequency")


def test_a_band_spans_its_window_and_its_interval_and_a_missing_window_is_a_gap(over_time):
    chart = over_time([release(3, 400), release(0, 100), release(1, 200)])

    assert chart.boxes("band") == [
        (0, 500, 90, 110),
        (500, 1000, 190, 210),
        (1500, 2000, 390, 410),
    ]
    assert chart.paths["final"] == "M0,1600H500V1200H1000M1500,400H2000"
    assert chart.x_ticks[:2] == [[0, "1 Mar"], [500, "2 Mar"]]


def test_interim_releases_are_points_at_their_own_time(over_time):
    chart = over_time([release(0, 500), release(1, 300, hour=12), release(1, 100, hour=6)])

    assert chart.points("interim") == [(1250, 100), (1500, 300)]
    assert chart.heights("interim-band") == [110, 310, 290, 90]
    assert chart.boxes("band") == [(0, 1000, 490, 510)]


def test_among_many_interim_releases_only_the_unfinished_window_keeps_them(over_time):
    interims = [release(day, 100 * hour, hour=hour) for day in range(20) for hour in range(1, 24)]
    chart = over_time([*interims, *(release(day, 2400) for day in range(19))])

    assert chart.heights("interim") == list(range(100, 2400, 100))
    assert min(x for x, _ in chart.points("interim")) > SIDE * 19 / 20


def test_rolling_windows_are_drawn_where_they_end(over_time):
    closed = [release(day, 100, length_ms=28 * DAY) for day in range(3)]
    still_open = [
        release(day, 30 * day, hour=24 * (30 - day) + 12, length_ms=28 * DAY) for day in (3, 4)
    ]
    chart = over_time(closed + still_open)

    assert [box[:2] for box in chart.boxes("band")] == [(0, 571), (571, 1143), (1143, 1714)]
    assert chart.x_ticks[0] == [0, "28 Mar"]
    assert chart.points("interim") == [(SIDE, 90)]


def test_a_long_chart_has_every_window_and_a_tooltip_for_each(over_time):
    chart = over_time([release(day, {777: 190, 3001: 60}.get(day, 100)) for day in range(4000)])
    drawn = chart.boxes("band")

    assert len(drawn) == 4000
    assert (drawn[777][2:], drawn[3001][2:]) == ((180, 200), (50, 70))
    assert chart.tooltip("Home", "ArrowRight") == ["2 Mar 2026", "Users: 100 (90 to 110)"]
    assert chart.tooltip(at=0.5)[0].endswith("Aug 2031")


def test_an_unbounded_interval_runs_off_the_top_and_a_withheld_window_has_no_value(over_time):
    chart = over_time([release(0), saturated(1), withheld(2), release(3)])

    assert chart.boxes("band")[1] == (500, 1000, 700, 1500)
    assert chart.paths["beyond"] == "M500,0H1000"
    assert chart.paths["flagged"] == f"M500,{SIDE}H1000"
    assert chart.boxes("withheld")[0][:2] == (1000, 1500)
    assert re.findall(r"M(\d+),\d+H(\d+)", chart.paths["final"]) == [("0", "500"), ("1500", "2000")]


def test_one_vast_interval_does_not_flatten_the_rest(over_time):
    chart = over_time([release(0), release(1), release(2, distinct_users=estimate(1000, 10**9))])

    assert chart.y_ticks[-1][1] == "2.5k"
    assert "range goes higher" in chart.legend


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"incidence": by_count(500, 300)}, [600, 300], id="of the users seen"),
        pytest.param({"heavy_hitters": by_count(1000, 450)}, [1000, 400], id="k or more"),
        pytest.param({"incidence": by_count(500, 400), "users": None}, [600, 300], id="no total"),
        pytest.param({}, [60, 30, 10, *[0] * 7], id="alone, in percent"),
        pytest.param(
            {
                "incidence": by_count(500, 300),
                "fractions": {"distinct_users": estimate(0.25, 0.01)},
                "pbd": pbd(0.8, 0.15, 0.05, first=0),
            },
            [600, 200],
            id="of a universe",
        ),
    ],
)
def test_the_pbd_is_drawn_in_the_units_of_the_bars(histogram, fields, expected):
    chart = histogram(release(**{"pbd": pbd(0.6, 0.3, 0.1)} | fields))

    assert chart.heights("fit") == expected


def test_a_saturated_value_gets_no_room(over_time):
    vast = release(2, hour=1, distinct_users=estimate(80_000, 9000), flags=["saturated"])

    assert over_time([release(0), release(1), vast]).y_ticks[-1][1] == "1.5k"


def test_growth_is_stacked_above_the_line_and_loss_below_it_and_each_has_its_range(drawn):
    counts = {"gained": 100, "retained": 200, "lost": 80, "retention": 0.5}
    growth = {name: estimate(value, value / 10) for name, value in counts.items()}
    chart = drawn(release(growth=growth)).plot(".growth")

    assert chart.y_ticks == [
        [2000, "100"],
        [1600, "0"],
        [1200, "100"],
        [800, "200"],
        [400, "300"],
        [0, "400"],
    ]
    assert [chart.paths[kind] for kind in ("gained", "retained", "lost")] == [
        *("M250,400H1750V800H250Z", "M250,800H1750V1600H250Z", "M250,1920H1750V1600H250Z")
    ]
    assert re.findall(r",(\d+)V(\d+)", chart.paths["whiskers"]) == [
        *(("440", "360"), ("880", "720"), ("1888", "1952"))
    ]
    assert chart.tooltip("End")[:2] == ["1 Mar 2026", "Gained: 100 (90 to 110)"]


def test_bars_whiskers_and_the_mixture(histogram):
    mixture = {"components": [], "pmf": pbd(0.5, 0.3)["pmf"], "distance": 0.01}
    fit = pbd(0.9, 0.1, fits=False, mixture=mixture)
    chart = histogram(release(incidence=by_count(500, 300), pbd=fit))
    whiskers = re.findall(r"M\d+,(\d+)V(\d+)", chart.paths["whiskers"])

    assert [box[2:] for box in chart.boxes("bars")] == [(0, 500), (0, 300)]
    assert [(chart.read(a), chart.read(b)) for a, b in whiskers] == [(490, 510), (290, 310)]
    assert chart.points("mixture") == [(500, 500), (1500, 300)]
    assert chart.heights("fit") == [900, 100]


def test_a_long_histogram_has_a_logarithmic_axis(histogram):
    chart = histogram(release(incidence=by_count(*(1000 // k for k in range(1, 1001)))))
    places = {label: place for place, label in chart.x_ticks}

    assert places["10"] - places["1"] == pytest.approx(places["1,000"] - places["100"], abs=2)
    assert len(chart.boxes("band")) == 1000


def test_values_that_a_flag_disowns_are_not_drawn(histogram):
    quiet = release(users=15, incidence=by_count(50, 0), pbd=pbd(1), flags=["below_noise"])

    assert histogram(quiet) is None
    assert histogram(saturated()) is None


def test_noise_is_not_drawn_as_a_shape(histogram):
    noise = [estimate(value, 100, k=k) for k, value in enumerate([0, 130, 20, 60], 1)]
    any_shape = pbd(0.5, 0.5, inconclusive=True)

    assert histogram(release(incidence=noise, pbd=pbd(0.5, 0.5))) is None
    assert histogram(release(pbd=any_shape)) is None
    assert {*histogram(release(incidence=by_count(500, 300), pbd=any_shape)).paths} == {
        "bars",
        "whiskers",
    }


@pytest.mark.parametrize(
    ("length_ms", "labels"),
    [
        (20_000, "1 Mar|00:00:05|00:00:10|00:00:15|00:00:20"),
        (12 * HOUR, "1 Mar|02:00|04:00|06:00|08:00|10:00|12:00"),
        (30 * DAY, "2 Mar|9 Mar|16 Mar|23 Mar|30 Mar"),
        (400 * DAY, "Mar|May|Jul|Sep|Nov|2027|Mar"),
        (4000 * DAY, "2028|2030|2032|2034|2036"),
    ],
)
def test_ticks_fall_on_round_dates(over_time, length_ms, labels):
    half = {"length_ms": length_ms // 2, "step_ms": length_ms // 2}
    early = release(0, hour=0, **half)
    chart = over_time([release(0, **half), release(1, **half), early])

    assert [label for _, label in chart.x_ticks] == labels.split("|")


@pytest.mark.parametrize(
    ("start", "end", "name"),
    [
        ("2026-03-01T00:00", "2026-03-02T00:00", "1 Mar 2026"),
        ("2026-03-02T00:00", "2026-03-09T00:00", "2 to 8 Mar 2026"),
        ("2026-12-01T00:00", "2027-01-01T00:00", "December 2026"),
        ("2026-03-30T00:00", "2026-04-06T00:00", "30 Mar to 5 Apr 2026"),
        ("2025-12-29T00:00", "2026-01-05T00:00", "29 Dec 2025 to 4 Jan 2026"),
        ("2026-03-01T09:00", "2026-03-01T09:00:30", "1 Mar 2026 09:00 to 09:00:30"),
        ("2026-03-01T23:00", "2026-03-02T23:00", "1 Mar 2026 23:00 to 2 Mar 2026 23:00"),
    ],
)
def test_the_names_of_windows(start, end, name):
    assert words.window(Span(at(f"{start}Z"), at(f"{end}Z"))) == name
