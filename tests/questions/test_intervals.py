"""The intervals of derived figures cover, at the noise of a real budget."""

import numpy as np
import pytest

from benchmarks.scores import Score
from panstream.config.model import Config
from panstream.numerics.amounts import counters
from panstream.numerics.intervals import Normal, change, ratio
from panstream.questions import growth
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.engine import Engine
from tests.support.core import DAY, MARCH, batch, seeded

PAID = np.minimum(np.round(5 + 8 * np.random.default_rng(0).pareto(1.1, 20_000)), 300)


def scores(runs):
    query = {"name": "q", "window": "1w", "grace": "1h", "expected_users": 20_000}
    query |= {
        "statistics": ["distinct_users", "growth", "amount"],
        "amount": {"field": "paid", "cap": 100},
    }
    budget = {"epsilon": 8, "period": "1y"}
    config = Config.model_validate({"events": {"user": "u"}, "budget": budget, "queries": [query]})
    found, entropy = {name: Score() for name in ("lost", "retention", "total", "change")}, seeded(0)
    paid = list(map(str, PAID))
    for _ in range(runs):
        engine = Engine(config.queries, budget=config.budget, entropy=entropy)
        engine.add(batch(range(20_000), MARCH + DAY, paid=paid))
        measured = engine.release_due(MARCH + 9 * DAY)
        engine.opener.unerased.clear()
        engine.add(batch(range(8000, 28_000), MARCH + 9 * DAY, paid=paid), MARCH + 9 * DAY)
        measured += engine.release_due(MARCH + 16 * DAY)
        release = list(releases_of(measured, config, Counts()))[1]
        found["lost"].add(release.growth.lost, 8000)
        found["retention"].add(release.growth.retention, 0.6)
        found["total"].add(release.amount.total, np.minimum(PAID, 100).sum())
        found["change"].held.append(
            release.change.relative.low <= 0 <= release.change.relative.high
        )
    return found


@pytest.mark.slow
def test_growth_amounts_and_change_cover_without_bias():
    found = scores(120)

    assert all(0.89 <= score.coverage < 1 for score in found.values()), found
    assert all(abs(score.bias) < 0.35 for score in found.values() if score.errors)


@pytest.mark.slow
def test_that_check_catches_collisions_left_in(monkeypatch):
    real = growth._lost
    monkeypatch.setattr(growth, "_lost", lambda table, _: real(table, 0))
    monkeypatch.setattr(counters, "undo_collisions", lambda cells, _: cells)

    found = scores(40)

    assert found["lost"].coverage < 0.5
    assert found["total"].bias < -0.35


def test_a_divisor_that_may_be_zero_leaves_no_upper_end():
    found = ratio(Normal(50, 25), Normal(10, 100))

    assert (found.value, found.high) == (5, float("inf"))
    assert 1 < found.low < 2
    assert change(Normal(5, 4), Normal(0, 4)).relative is None
