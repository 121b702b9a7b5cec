"""Wherever an amount is shown, its cap is too. Its flags stay off the count of users."""

import io
import re

from msgspec.structs import replace
from rich.console import Console

from panstream.daemon.publish.latest import Exposed
from panstream.release import Amount, Estimate
from panstream.report import terminal
from tests.report.samples import release

SOME = Estimate(value=40, low=30, high=50)


def spent(day=0, cap=1250, **fields):
    amount = Amount(cap=cap, total=SOME, mean=SOME, at_cap=Estimate(value=7, low=5, high=9))
    return replace(release(day=day, **fields), amount=amount)


def test_the_terminal_gives_the_cap_with_each_amount():
    console = Console(file=io.StringIO(), width=80)
    console.print(terminal.render(spent()))

    lines = [line for line in console.file.getvalue().splitlines() if "1,250" in line]
    assert [line.split()[1] for line in lines] == ["total", "mean", "at"]


def test_the_page_gives_the_cap_of_each_window(said):
    text = said(spent(0, cap=80), spent(1), spent(2), address="?figure=daily/amount.total")

    assert "Total (up to 1,250 a user) over time" in text
    assert "For each user (up to 1,250)" in text
    assert "Some windows show the total (up to 80 a user) instead." in text


def test_a_table_of_groups_gives_the_cap_and_the_users_at_it(said):
    text = said(*(spent(group={"plan": name}) for name in ("free", "team")))

    assert "Total (up to 1,250 a user) by plan" in text
    assert "Users at the cap of 1,250" in text
    assert text.count("7 ±2") == 2


def test_tooltips_and_metrics_give_the_cap(drawn):
    seen = drawn(spent(0, cap=80), spent(1, flags=["capped"]))

    assert seen.plot().tooltip("End") == ["2 Mar 2026", "Users: 1,000 (990 to 1,010)"]
    seen.page.locator(".tile").last.click()
    assert seen.plot().tooltip("Home")[1:] == ["Total (up to 80 a user): 40 (30 to 50)"]
    assert seen.plot().tooltip("End")[1:] == [
        "Total (up to 1,250 a user): 40 (30 to 50)",
        "Cap reached",
    ]
    assert "Total of" not in seen.text
    samples = Exposed.of(spent()).samples
    assert samples["panstream_amount_cap"] == 'panstream_amount_cap{query="daily"} 1250.0\n'


def test_only_the_amounts_tile_has_the_amounts_flags(drawn):
    assert drawn(spent(flags=["partial", "capped"])).texts(".tile") == [
        "daily users 1,000 ±10 1 Mar 2026 partial window",
        "daily total (up to 1,250 a user) 40 ±10 1 Mar 2026 partial window cap reached",
    ]


def test_amounts_add_up_over_a_period_and_users_do_not(said):
    releases = [spent(day) for day in range(3)]

    assert "Average of 3 days 1,000 990 to 1,010" in said(*releases)
    assert "Total of 3 days 120 90 to 150" in said(*releases, address="?figure=daily/amount.total")


def test_an_earlier_period_has_its_own_cap_and_no_line_joins_two_caps(drawn):
    groups = [{}, {"plan": "free"}]
    releases = [spent(day, 20 if day < 2 else 100, group=x) for day in range(4) for x in groups]

    earlier = drawn(*releases, address="?figure=daily/amount.total&until=2026-03-02").unfold()
    whole = drawn(*releases, address="?figure=daily/amount.total")

    assert {*re.findall(r"(?:up to|cap of) (\d+)", earlier.text)} == {"20"}
    assert "Total of 2 days 80" in earlier.text
    assert [whole.plot().paths[kind][:5] for kind in ("edited", "final")] == ["M0,40", "M1000"]
