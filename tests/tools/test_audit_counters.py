from random import Random

import pytest

from panstream.tools.audit.games import audit


def findings(sketch, trials):
    return list(audit(sketch, trials, entropy=Random(0).randbytes))


@pytest.mark.slow
def test_the_counters_pass_with_nearly_tight_bounds():
    for finding in findings("counters", 10_000):
        assert 0.8 * finding.claim <= finding.loss_at_least <= finding.claim
