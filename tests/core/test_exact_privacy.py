"""The guarantee for one cell, computed exactly through the real sampling and update code."""

from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import asdict, replace

from panstream.config.values import Span
from panstream.core.cells.amounts import Amounts, Tallies
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.density import Density
from panstream.core.cells.incidence import Incidence
from panstream.core.epsilon import NANOS
from panstream.planning.planner import make_plan
from tests.support.core import query, seeded
from tests.support.inputs import distributions


def layout_for(epsilon, **settings):
    return make_plan(query(epsilon=epsilon, **settings), Span(0, 1), seeded(0)).layout


def sketch_of(kind, layout):
    return next(sketch for sketch in layout.sketches if type(sketch) is kind)


def bound(layout):
    return distributions.exp_from_below(Fraction(layout.state_nanos, NANOS))


CASES = [
    pytest.param(kind, epsilon, start, id=f"{kind.__name__}-{start}-{epsilon}")
    for epsilon in (0.001, 1, 4)
    for kind, start in [
        (Density, "difference_set"),
        (Cropped, "difference_set"),
        (Incidence, "difference_set"),
        (Incidence, "geometric"),
    ]
] + [pytest.param(Density, 100, "difference_set", id="Density-100")]


@pytest.mark.parametrize(("kind", "epsilon", "start"), CASES)
def test_no_two_histories_differ_by_more_than_e_to_the_state(kind, epsilon, start):
    layout = layout_for(epsilon, sketches={"start": start})

    ratio = distributions.worst_ratio(distributions.histories(sketch_of(kind, layout)))

    assert ratio <= bound(layout)
    # Nor is more charged than is used.
    assert ratio >= distributions.exp_from_below(Fraction(layout.state_nanos - 2, NANOS))
    assert layout.state_nanos < epsilon * NANOS


@pytest.mark.parametrize("kind", [Density, Cropped, Incidence])
@pytest.mark.parametrize("events", [2, 5, 6, 11, 40])
def test_a_batch_equals_its_events_one_by_one(kind, events):
    sketch = sketch_of(kind, layout_for(1))
    start = one_by_one = distributions.start_distribution(sketch)
    for _ in range(events):
        one_by_one = distributions.after_batch(sketch, one_by_one, 1)

    assert distributions.after_batch(sketch, start, events) == one_by_one


@pytest.mark.parametrize("kind", [Density, Cropped, Incidence])
def test_a_batch_over_many_cells_equals_its_events_one_by_one(kind):
    """With every draw the same, the two ways must agree cell for cell."""
    sketch = replace(sketch_of(kind, layout_for(1)), size=50)
    hits = np.random.default_rng(0).zipf(1.5, 2000) % 40
    start = sketch.start(seeded(1))
    together, apart = start.copy(), start.copy()

    def high_words(size):
        return b"\xf0" * size

    sketch.update(together, hits, 1, high_words)
    for hit in hits:
        sketch.update(apart, np.array([hit]), 1, high_words)

    assert np.array_equal(together, apart)
    assert not np.array_equal(together, start)
    assert np.array_equal(together[40:], start[40:])


@pytest.mark.parametrize("kind", [Density, Cropped])
def test_cells_that_fire_together_draw_independently(kind):
    sketch = replace(sketch_of(kind, layout_for(1)), size=100_000)
    cells = np.zeros(sketch.size, sketch.dtype)

    sketch.update(cells, np.repeat(np.arange(sketch.size), 5), 1, seeded(2))

    lies = cells % 2 == 0
    assert lies.mean() == pytest.approx(sketch.lie_probability, abs=0.006)
    assert np.mean(lies[1:] & lies[:-1]) == pytest.approx(sketch.lie_probability**2, abs=0.006)


@pytest.mark.parametrize("kind", [Density, Cropped, Incidence])
def test_one_cell_moves_the_sums_by_no_more_than_the_sensitivity(kind):
    sketch = replace(sketch_of(kind, layout_for(1)), size=1)
    sums = [
        sketch.sums(np.array([v], sketch.dtype)) for v in distributions.start_distribution(sketch)
    ]

    moves = [one - other for one in sums for other in sums]
    assert max(np.abs(move).sum() for move in moves) == sketch.sensitivity
    assert max(move @ move for move in moves) == sketch.squared_sensitivity


def amounts(kind=Amounts, bins=3):
    bits = sketch_of(Density, layout_for(1))
    return kind(bits.light, bits.heavy, crop=6, bins=bins, size=1)


def after(sketch, distribution, event):
    """`event(cells, entropy)` may draw one word."""
    result = defaultdict(Fraction)
    for value, probability in distribution.items():

        def draw(entropy, value=value):
            cells = np.array([value], sketch.dtype)
            event(cells, entropy)
            return int(cells[0])

        for outcome, chance in distributions.distribution_of(draw).items():
            result[outcome] += probability * chance
    return dict(result)


def adding(sketch, *units):
    hits = np.zeros(len(units), np.intp)
    return lambda cells, entropy: sketch.update(cells, hits, np.array(units), entropy)


def reachable(sketch, events):
    """The distributions after every sequence of these events."""
    reached = [distributions.start_distribution(sketch)]
    for distribution in reached:
        following = (after(sketch, distribution, event) for event in events)
        reached.extend(item for item in following if item not in reached)
    return reached


def lost_users(sketch):
    hits = np.zeros(1, np.intp)
    return reachable(sketch, [lambda c, e, w=w: sketch.update(c, hits, w, e) for w in (1, -1)])


def test_clearing_a_bit_gives_it_the_distribution_of_one_that_saw_nothing():
    layout = layout_for(1)

    reached = lost_users(replace(sketch_of(Density, layout), size=1))

    assert len(reached) == 2
    assert distributions.worst_ratio(reached) <= bound(layout)


def test_no_two_histories_of_amounts_differ_by_more_than_e_to_the_state():
    sketch = amounts()

    reached = reachable(sketch, [adding(sketch, units) for units in (1, 6)])

    assert len(reached) == sketch.crop + 1
    assert distributions.worst_ratio(reached) <= bound(sketch)


def test_tallies_take_no_weight_and_are_as_private_as_amounts():
    sketch = Tallies(**asdict(amounts()), cap=3)

    reached = reachable(sketch, [adding(sketch, units) for units in (0, 5)])

    assert len(reached) == sketch.cap + 1
    assert distributions.worst_ratio(reached) <= bound(sketch)
    assert after(sketch, reached[0], adding(sketch, 1, 1, 1, 1)) == reached[-1]


@pytest.mark.parametrize("units", [(2, 3), (0, 5, 4), (6, 6, 1)])
def test_a_batch_of_amounts_equals_its_events_one_by_one(units):
    sketch = amounts()
    start = one_by_one = distributions.start_distribution(sketch)
    for each in units:
        one_by_one = after(sketch, one_by_one, adding(sketch, each))

    assert after(sketch, start, adding(sketch, *units)) == one_by_one


@pytest.mark.parametrize("bins", [1, 3, 6])
def test_pooled_sums_move_by_no_more_than_the_sensitivity(bins):
    sketch = amounts(bins=bins)
    sums = [sketch.sums(np.array([value], sketch.dtype)) for value in range(2 * sketch.crop)]

    moves = [one - other for one in sums for other in sums]
    assert max(np.abs(move).sum() for move in moves) == sketch.sensitivity
    assert max(move @ move for move in moves) == sketch.squared_sensitivity


class ClearsToZero(Density, frozen=True, tag="zeroes"):
    def update(self, cells, hits, weights, entropy):
        super().update(cells, hits, weights, entropy)
        cells[hits] *= weights > 0


class StopsAtTheCap(Amounts, frozen=True, tag="stops"):
    def update(self, cells, hits, units, entropy):
        super().update(cells, hits, np.minimum(units, self.crop - 1 - cells[hits] // 2), entropy)


def test_the_ratio_check_catches_planted_bugs_in_lost_users_and_amounts():
    layout, capped = layout_for(1), amounts(StopsAtTheCap)

    zeroed = lost_users(replace(planted(ClearsToZero, layout), size=1))

    assert distributions.worst_ratio(zeroed) > bound(layout)
    assert distributions.worst_ratio(reachable(capped, [adding(capped, 4)])) > bound(capped)


class HalvedNoise(Density, frozen=True, tag="halved"):
    def update(self, cells, hits, weights, entropy):
        Density(self.light // 2, self.heavy, size=self.size).update(cells, hits, weights, entropy)


class CounterFromZero(Cropped, frozen=True, tag="zero"):
    def start(self, entropy):
        return super().start(entropy) % 2


class RepeatsCountOnce(Incidence, frozen=True, tag="once"):
    def update(self, cells, hits, weights, entropy):
        cells[hits] = (cells[hits] + 1) % self.modulus


def planted(bug, layout):
    sketch = sketch_of(bug.__base__, layout)
    return bug(**asdict(sketch))


@pytest.mark.parametrize("bug", [HalvedNoise, CounterFromZero])
def test_the_ratio_check_catches_a_planted_bug(bug):
    layout = layout_for(1)

    assert distributions.worst_ratio(distributions.histories(planted(bug, layout))) > bound(layout)


def test_the_batch_check_catches_a_planted_bug():
    sketch = planted(RepeatsCountOnce, layout_for(1))
    start = distributions.start_distribution(sketch)
    twice = distributions.after_batch(sketch, distributions.after_batch(sketch, start, 1), 1)

    assert distributions.after_batch(sketch, start, 2) != twice
