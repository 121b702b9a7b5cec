from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

from panstream.core.cells.sketch import BitSketch
from panstream.core.epsilon import NANOS
from panstream.questions.releasing.record import make_release
from panstream.windows.engine import Engine
from tests.support.core import batch, query, seeded
from tests.support.inputs import distributions


def intruded_release(entropy, intrusions, users=8000, **settings):
    """Half the users come before the intrusions and half after; a quarter come at both times."""
    engine = Engine([query(expected_users=users, **settings)], entropy=entropy)
    engine.add(batch(range(users * 5 // 8)))
    for number in range(intrusions):
        engine.honour(frozenset({str(number)}))
    engine.add(batch(range(users * 3 // 8, users)))
    return make_release(next(engine.close_all()))


def coverage(intrusions, runs=100, epsilon=3):
    entropy, held = seeded(0), []
    for _ in range(runs):
        release = intruded_release(entropy, intrusions, epsilon=epsilon)
        pairs = [(release.distinct_users, 8000), (release.incidence[1], 2000)]
        held.append([estimate.low <= truth <= estimate.high for estimate, truth in pairs])
    return np.mean(held, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "intrusions"), [(1, 1), (3, 1), (3, 3), (4, 6)])
def test_the_estimator_follows_the_rerandomised_state(epsilon, intrusions):
    assert coverage(intrusions, epsilon=epsilon).min() >= 0.88


def test_that_check_catches_later_events_drawn_as_before(monkeypatch):
    real = BitSketch._fired_bits
    monkeypatch.setattr(
        BitSketch, "_fired_bits", lambda self, *rest: real(replace(self, intrusions=0), *rest)
    )

    assert coverage(3, runs=20)[0] < 0.5


@pytest.mark.parametrize(("epsilon", "intrusions"), [(0.001, 5), (1, 60)])
def test_a_signal_that_is_all_gone_is_below_noise(epsilon, intrusions):
    release = intruded_release(seeded(0), intrusions, epsilon=epsilon)

    assert release.flags == ["below_noise", "rerandomised"]
    assert release.distinct_users.high >= 8000


@pytest.mark.parametrize("index", [0, 1], ids=["density", "incidence"])
def test_a_cell_that_was_seen_is_private_again(index):
    """Whatever value the intruder saw, or events then made of it, the next look costs `state`."""
    engine = Engine([query()], entropy=seeded(0))
    engine.add(batch([1]))
    layout = engine.windows[0].plan.layout
    sketch = replace(layout.sketches[index], size=1)

    def after(value):
        def draw(entropy):
            cells = np.array([value], sketch.dtype)
            sketch.rerandomise(cells, entropy)
            return int(cells[0])

        return distributions.distribution_of(draw)

    ratio = distributions.worst_ratio([after(v) for v in distributions.start_distribution(sketch)])

    assert 1 < ratio <= distributions.exp_from_below(Fraction(layout.state_nanos, NANOS))


def test_the_cropped_cells_are_given_up():
    engine = Engine([query()], entropy=seeded(0))
    engine.add(batch(range(100)))

    engine.honour(frozenset({"seen"}))
    engine.add(batch(range(1000)))

    assert not engine.windows[0].arrays[2].any()


def test_an_announcement_is_honoured_once():
    engine = Engine([query()], entropy=seeded(0))
    engine.add(batch([1]))

    for pending in ({"a", "b"}, {"a", "b"}, {"b"}, set()):
        engine.honour(frozenset(pending))

    assert next(engine.close_all()).intrusions == 1
