"""How large masked tables are made, and what their error means for the flags."""

import pytest
from pydantic import ValidationError

from benchmarks.keeper.configs import config_of, counting, funnel
from benchmarks.keeper.crowds import Crowd
from panstream.clock import MIN_MS
from panstream.config.calendar import slide_at
from panstream.core.budget.spending import Spending
from panstream.planning.budget.allocator import Allocator
from panstream.planning.inputs import Inputs
from panstream.questions.releasing.record import make_release
from panstream.windows.completeness.coverage import Shortfall
from panstream.windows.engine import Engine
from tests.support.core import MARCH, seeded

REVENUE = counting("q", "1d", 100_000, "amount", amount={"field": "x", "cap": 100})


def measured(query, epsilon):
    config = config_of([query], epsilon, keeper=True)
    engine, (query,) = (
        Engine(config.queries, budget=config.budget, entropy=seeded(0)),
        config.queries,
    )
    engine.expect_files(MIN_MS, lambda *_: True)
    engine.add(Crowd(query, query.users_by_group, 0).batch(MARCH, 0))
    return list(engine.close_all())


@pytest.mark.parametrize(
    ("query", "unseen", "flags"),
    [
        (counting("q", "1w", 50_000), 0.005, ("partial",)),
        (funnel("q", "1w", {"a": 50_000, "b": 40_000, "c": 30_000}), 0.005, ("partial",)),
        (counting("q", "1w", 100), 0.03, ()),
    ],
)
def test_a_window_is_partial_once_it_lacks_more_than_its_own_error(query, unseen, flags):
    assert Shortfall(unseen).flagged(measured(query, 4)[-1]).flags == flags


def test_noise_alone_does_not_saturate_a_long_funnel():
    query = funnel("q", "1d", {f"step {n}": 200 for n in range(10)})
    assert make_release(measured(query, 0.3)[0]).distinct_users


def test_a_run_over_files_that_is_short_of_memory_gets_smaller_tables():
    config = config_of([REVENUE], 4, keeper=True)
    (query,), allocator = config.queries, Allocator(config.queries, config.budget, seeded(0))
    inputs = Inputs(Spending(), {"q": query.users_by_group})
    roomy, packed = (
        allocator.plan(query, slide_at(query, MARCH), inputs._replace(open_bytes=size)).size_bytes
        for size in (0, 3 << 30)
    )
    assert 365 * packed < 1 << 30 < 365 * roomy


def test_tables_that_could_never_fit_are_refused_at_once():
    query = REVENUE | {"window": "400d", "slide": "1d", "expected_users": 10**6}
    with pytest.raises(ValidationError, match="windows would be open at once"):
        config_of([query], 4, keeper=True)
