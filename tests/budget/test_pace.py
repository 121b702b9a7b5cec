"""The planner keeps within the budget by itself, and every query gets its users."""

import pytest

from panstream.core.budget.circle import POINTS, length
from panstream.core.budget.spending import Spending
from tests.budget.deployment import Deployment, drawing
from tests.support.core import DAY, HOUR, MARCH

YEARLY = {"epsilon": 4, "period": "12mo"}


def finals(deployment, name):
    return [item for item in deployment.measurements if item.final and item.plan.query == name]


@pytest.mark.slow
def test_an_unchanged_config_is_never_refused(tmp_path, observer, monkeypatch):
    answers, real = [], Spending.allows
    monkeypatch.setattr(Spending, "allows", lambda *all: answers.append(real(*all)) or answers[-1])
    queries = [
        drawing("weekly", "7d", timezone="Europe/Berlin"),
        drawing("monthly", "1mo", publish_every="10d", statistics=["distinct_users", "growth"]),
        drawing("quarterly", "3mo", epsilon=0.05),
    ]
    deployment = Deployment(tmp_path, queries, YEARLY, observer)
    for _ in range(6):
        deployment.live(26, 7 * DAY).stop()

    assert deployment.notices == []
    assert [len(finals(deployment, name)) for name in ("weekly", "monthly")] == [155, 35]
    assert set(answers) == {True}
    assert len({item.plan.terms for item in deployment.measurements}) == 1
    assert 0.9 < observer.worst_share() <= 1


@pytest.mark.parametrize("resize", [False, True])
def test_a_query_added_in_mid_year_gets_its_users(tmp_path, observer, resize):
    """Two sets each share the circle. Sizes that are learnt from noisy releases move the shares."""
    old, new = (drawing(name, "1mo", sketches={"resize": resize}) for name in ("old", "new"))
    deployment = Deployment(tmp_path, [old], YEARLY, observer).live(12, 15 * DAY)

    deployment.queries = [old, new]
    deployment.stop()
    deployment.live(12, 15 * DAY)

    old, new = (finals(deployment, name)[-1].plan for name in ("old", "new"))
    lengths = [length(item.plan.arcs) / POINTS for item in finals(deployment, "new")]
    assert len(lengths) >= 4
    for share in lengths[:1] if resize else lengths:
        assert share == pytest.approx(1 / 4, rel=0.01)
    assert length(old.arcs) + length(new.arcs) == pytest.approx(POINTS / 2, rel=0.01)
    assert 1 / 8 < lengths[-1] < 3 / 8
    assert new.allowance.final_nanos > 0.7 * old.allowance.final_nanos
    assert observer.worst_share() <= 1


def test_no_release_moves_the_terms(tmp_path):
    queries = [drawing("q", "1d", expected_users=300_000)]

    deployment = Deployment(tmp_path, queries, YEARLY).live(8, DAY)

    first, *_, last = (item.plan for item in finals(deployment, "q"))
    assert last.size_bytes < first.size_bytes / 10
    assert last.terms == first.terms


def test_a_backlog_goes_through_window_by_window(tmp_path, observer):
    deployment = Deployment(tmp_path, [drawing("q", "1d", grace="0s")], YEARLY, observer)
    for _ in range(31):
        deployment.produce(DAY, strays_ms=[0, deployment.now_ms + DAY + HOUR // 2])

    deployment.work(0)

    starts = [item.plan.start_ms for item in finals(deployment, "q")]
    assert starts[-30:] == [MARCH + day * DAY for day in range(1, 31)]
    assert max(map(len, observer.copies)) == 1
