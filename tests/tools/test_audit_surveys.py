"""The audit passes the survey, and finds each bug that is planted in it."""

from random import Random

import numpy as np
import pytest

from panstream.core import survey
from panstream.tools.audit.games import SURVEY, audit

pytestmark = pytest.mark.slow


def findings(trials):
    return audit(SURVEY, trials, entropy=Random(0).randbytes)


def test_the_survey_passes_with_bounds_that_are_not_idle():
    counts, lone = findings(1500)

    assert counts.claim / 20 <= counts.loss_at_least <= counts.claim
    assert lone.claim / 2 <= lone.loss_at_least <= lone.claim


def drop_the_noise(monkeypatch):
    monkeypatch.setattr(survey, "discrete_gaussians", lambda _, count, __: np.zeros(count, int))


def vote_for_every_value(monkeypatch):
    def votes(users, codes, values, _):
        pairs = np.unique([users.astype(int), codes], axis=1)
        return np.bincount(pairs[1], minlength=len(values))

    monkeypatch.setattr(survey, "_votes", votes)


def vote_once_for_each_event(monkeypatch):
    monkeypatch.setattr(survey, "_votes", lambda _, codes, *__: np.bincount(codes))


def pass_at_the_threshold(monkeypatch):
    real = survey.Survey.threshold.fget
    monkeypatch.setattr(survey.Survey, "threshold", property(lambda self: real(self) - 1))


@pytest.mark.parametrize(
    ("plant", "trials"),
    [
        (drop_the_noise, 200),
        (vote_for_every_value, 1000),
        (vote_once_for_each_event, 50),
        (pass_at_the_threshold, 200),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, trials):
    plant(monkeypatch)

    assert not all(finding.holds for finding in findings(trials))
