import math
from random import Random

import numpy as np
import pytest

from panstream.tools.audit.bounds import loss_at_least
from panstream.tools.audit.games import SKETCHES, audit


def findings(sketch, trials):
    return list(audit(sketch, trials, entropy=Random(0).randbytes))


@pytest.mark.slow
@pytest.mark.parametrize("sketch", SKETCHES)
def test_a_correct_sketch_passes_with_a_nearly_tight_bound(sketch):
    trials = {"incidence": 10_000, "amounts": 7000, "event totals": 7000}.get(sketch, 6000)

    snapshot, with_release = findings(sketch, trials)

    assert 0.8 * snapshot.claim <= snapshot.loss_at_least <= snapshot.claim
    assert snapshot.claim < with_release.loss_at_least <= with_release.claim


@pytest.mark.slow
def test_the_gaussian_noise_passes_with_over_a_third_of_its_rho():
    (finding,) = findings("gaussian noise", 3000)

    assert finding.claim / 3 <= finding.loss_at_least <= finding.claim


def test_the_bound_is_above_the_true_loss_no_more_often_than_it_says():
    generator = np.random.default_rng(0)

    def sample(probability):
        return (generator.random((400, 4)) < [probability, 0.5, 0.5, 0.5]).astype(int)

    bounds = np.array([loss_at_least(sample(0.75), sample(0.25), 0.1) for _ in range(100)])

    assert np.mean(bounds > math.log(3)) <= 0.1
    assert np.median(bounds) > 0.6
