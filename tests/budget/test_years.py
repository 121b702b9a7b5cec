"""Months and years of changing traffic: the ledger stays short, and no window is skipped."""

import copy
import functools
import shutil
from collections import Counter, defaultdict

import pytest

from benchmarks.ledger import traffic
from benchmarks.ledger.traffic import START_MS, YEARLY, Years, dip, filtered
from panstream.clock import to_text
from panstream.core import ledger
from panstream.core.budget import compaction
from panstream.core.budget.circle import length, without
from panstream.state.receipt import from_metadata
from tests.support import saved
from tests.support.core import DAY, seeded

SHORT = {"epsilon": 4, "period": "28d"}


@pytest.fixture(autouse=True)
def with_seeded_noise(monkeypatch):
    monkeypatch.setattr(saved, "recover", functools.partial(saved.recover, entropy=seeded(0)))


def plans_by_query(finals):
    plans = defaultdict(dict)
    for final in finals:
        plans[final.plan.query][final.plan.start_ms] = final.plan
    return {name: list(own.values()) for name, own in plans.items()}


def notices(years):
    return [item.text for item in years.life.stream.engine.opener.notices]


def assert_none_is_skipped(years, finals):
    assert notices(years) == []
    for plans in plans_by_query(finals).values():
        assert [plan.start_ms for plan in plans[1:]] == [plan.next_ms for plan in plans[:-1]]


def lose_and_go_on(years, before, days):
    """The windows that follow also keep their users and their noise."""
    assert notices(years) == []
    assert len(years.kafka[0]) <= 4096
    years.lose_folder()

    after = years.live(days)

    assert_none_is_skipped(years, before + after)
    old, new = plans_by_query(before), plans_by_query(after)
    assert old.keys() == new.keys()
    for name, plans in new.items():
        for plan in plans:
            assert length(plan.arcs) > 0.5 * length(old[name][-1].arcs)
            assert plan.allowance.final_nanos > 0.5 * old[name][-1].allowance.final_nanos


@pytest.mark.slow
def test_the_app_skips_no_window_after_a_lost_folder(tmp_path):
    """A copy of the deployment loses its folder in the second year, and another after the third."""
    years, before = Years(tmp_path / "state", traffic.app(20_000)), []
    for day in (399, 1096):
        before += years.live(day - years.day)
        loser = copy.copy(years)
        loser.kafka, loser.folder = list(years.kafka), tmp_path / f"copy-{day}"
        shutil.copytree(years.folder, loser.folder)

        lose_and_go_on(loser, before, days=70)


@pytest.mark.slow
@pytest.mark.parametrize("users", [traffic.dipping, traffic.drifting])
def test_three_daily_queries_skip_no_window_after_a_lost_folder(tmp_path, users):
    years = Years(tmp_path / "state", filtered(["1d"] * 3, lambda day: users(day, 3), YEARLY))
    before = years.live(399)

    assert from_metadata(years.kafka[0]).ledger.spending == years.life.stream.engine.ledger.spending
    lose_and_go_on(years, before, days=70)


def test_a_weekend_dip_resizes_the_tables_and_moves_no_arc(tmp_path):
    years = Years(tmp_path, filtered(["1d"] * 3, lambda day: traffic.dipping(day, 3), YEARLY))

    finals = years.live(15)
    years.restart()
    finals += years.live(15)

    for plans in plans_by_query(finals).values():
        assert len({plan.size_bytes for plan in plans}) > 1
        assert len({plan.arcs for plan in plans}) == 2
    assert len(years.life.stream.engine.ledger.spending.charges) == 3 * 2


def test_a_lasting_change_moves_few_arcs(tmp_path):
    def users(day):
        return [50_000 if day < 5 else 8000, *[50_000] * 7]

    years = Years(tmp_path, filtered(["1d"] * 8, users, SHORT))

    plans = plans_by_query(years.live(21))

    first, last = ({name: own[at] for name, own in plans.items()} for at in (0, 18))
    assert length(last["q0"].arcs) > 1.5 * length(first["q0"].arcs)
    assert not without(first["q0"].arcs, last["q0"].arcs)
    for name in plans.keys() - {"q0"}:
        assert not without(last[name].arcs, first[name].arcs)


@pytest.mark.parametrize("factor", [1 / 100, 20])
def test_a_weekly_window_is_not_skipped_when_another_query_resizes(tmp_path, factor):
    def users(day):
        return [10_000 * (factor if 9 <= day < 30 else 1) * dip(day), 10_000]

    years = Years(tmp_path, filtered(["1d", "1w"], users, YEARLY))

    finals = years.live(50)

    assert_none_is_skipped(years, finals)
    assert Counter(final.plan.query for final in finals) == {"q0": 49, "q1": 7}
    assert len({plan.arcs for plan in plans_by_query(finals)["q0"]}) > 2


def test_a_query_whose_fixed_window_is_over_gives_its_share_back(tmp_path):
    """Its users have spent a period's worth, so they are free one period after its end."""
    fixed = {"start": to_text(START_MS), "end": to_text(START_MS + 5 * DAY)}
    both = Years(tmp_path / "both", filtered(["1d", fixed], lambda _: [20_000, 2000], SHORT))
    alone = Years(tmp_path / "alone", filtered(["1d"], lambda _: [20_000], SHORT))

    finals = both.live(38)

    assert_none_is_skipped(both, finals)
    daily, (whole,) = plans_by_query(finals)["q0"], plans_by_query(alone.live(2))["q0"]
    assert length(daily[5 + 27].arcs) < 0.9 * length(whole.arcs)
    for plan in daily[5 + 28 :]:
        assert length(plan.arcs) == pytest.approx(length(whole.arcs), rel=0.01)
        assert plan.allowance.final_nanos == daily[0].allowance.final_nanos


@pytest.mark.slow
def test_a_ledger_that_is_compacted_all_the_time_skips_no_window(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "_WINDOWS_BETWEEN_COMPACTIONS", 4)
    for name, most in {"BULK": 100, "NAMED_BULK": 10, "SLABS": 4}.items():
        monkeypatch.setattr(compaction, f"_MOST_{name}", most)

    def users(day):
        return [20_000 * (1, 0.1)[(day // 20 + place) % 2] for place in range(4)]

    years = Years(tmp_path / "state", filtered(["1d"] * 3 + ["1w"], users, SHORT))

    finals = years.live(150)

    names = {item.query for item in years.life.stream.engine.ledger.spending.charges}
    assert names >= {compaction.POOLED, ""}
    assert notices(years) == []
    years.lose_folder()
    assert_none_is_skipped(years, finals + years.live(40))
