from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panstream.config.query import STATISTICS
from panstream.config.sketches import MOST_CELLS
from panstream.config.values import Span
from panstream.core.cells.density import Guard
from panstream.core.cells.incidence import Incidence
from panstream.core.epsilon import HEAVY, NANOS, light_weight
from panstream.core.prices import Epsilon
from panstream.numerics import starts
from panstream.numerics.noise import noise_per_cell
from panstream.planning.planner import make_plan
from tests.support.core import DAY, query, seeded


@pytest.mark.slow
@settings(max_examples=50)
@given(
    epsilon=st.floats(0.001, 100),
    expected_users=st.integers(1, 10**12),
    statistics=st.lists(st.sampled_from(STATISTICS), min_size=1),
    publish_every=st.sampled_from([None, "10s", "7h", "1d"]),
    max_count=st.integers(1, 1000),
)
def test_every_plan_stays_within_its_epsilon_and_its_cells(**settings):
    plan = make_plan(query(window="1d", **settings), Span(0, DAY), seeded(0))

    spent = Fraction(plan.layout.state_nanos + plan.allowance.released_nanos, NANOS)
    assert spent <= Fraction(repr(settings["epsilon"]))
    assert spent >= 0.999 * settings["epsilon"]
    assert plan.allowance.final_nanos > 0
    assert bool(plan.allowance.interims) == bool(plan.allowance.interim_nanos)
    sizes = [sketch.size for sketch in plan.layout.sketches]
    assert min(sizes) > 0
    assert sum(sizes) <= 1.05 * MOST_CELLS
    assert sum(item.size * item.stride for item in plan.layout.sketches) <= plan.layout.slots
    assert set(map(type, plan.layout.sketches)) | {Guard} >= plan.kinds_read(settings["statistics"])


@pytest.mark.parametrize(("state", "squares", "geometric"), [(0.5, 16.5, 1992), (2, 1.7, 125)])
def test_the_noise_of_a_start_matches_independent_figures(state, squares, geometric):
    light = light_weight(int(state * NANOS))
    members = frozenset(value**2 % 251 for value in range(1, 251))

    def noise(weights):
        return noise_per_cell(Incidence(weights, size=10**12), Epsilon(NANOS))

    assert noise(starts.difference_set_weights(251, members, light)) == pytest.approx(squares, 0.03)
    assert noise(starts.geometric_weights(251, light)) == pytest.approx(geometric, 0.03)


@pytest.mark.parametrize(("start", "two_valued"), [("difference_set", True), ("geometric", False)])
def test_the_counter_start_can_be_chosen(start, two_valued):
    config = query(statistics=["incidence"], sketches={"start": start, "guards": False})

    (sketch,) = make_plan(config, Span(0, DAY), seeded(0)).layout.sketches

    assert max(sketch.weights) == HEAVY
    assert (len(set(sketch.weights)) == 2) == two_valued
