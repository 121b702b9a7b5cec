import json
import math
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from panstream.cli.main import app
from panstream.core import prices as mechanism
from panstream.core.cells.amounts import Amounts
from panstream.core.cells.counters import Counters
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.density import Density
from panstream.core.cells.incidence import Incidence
from panstream.core.cells.sketch import BitSketch
from panstream.core.table import Table
from panstream.errors import PanstreamError
from panstream.tools.audit.bounds import loss_at_least
from panstream.tools.audit.users import SKETCHES, audit


def findings(sketch, trials):
    return list(audit(sketch, trials, entropy=Random(0).randbytes))


@pytest.mark.slow
@pytest.mark.parametrize("sketch", SKETCHES)
def test_a_correct_sketch_passes_with_a_nearly_tight_bound(sketch):
    snapshot, with_release = findings(
        sketch, 10_000 if sketch in ("lost users", "amounts") else 20_000
    )

    assert 0.8 * snapshot.claim <= snapshot.loss_at_least <= snapshot.claim
    assert snapshot.claim < with_release.loss_at_least <= with_release.claim


@pytest.mark.slow
def test_the_counters_pass_with_nearly_tight_bounds():
    for finding in findings("counters", 10_000):
        assert 0.8 * finding.claim <= finding.loss_at_least <= finding.claim


@pytest.mark.slow
def test_the_gaussian_noise_passes_with_over_a_third_of_its_rho():
    (finding,) = findings("gaussian noise", 3000)

    assert finding.claim / 3 <= finding.loss_at_least <= finding.claim


def take_the_l1_norm_for_the_squared_l2_norm(monkeypatch):
    monkeypatch.setattr(Cropped, "squared_sensitivity", Cropped.sensitivity)


def drop_the_gaussian_noise(monkeypatch):
    monkeypatch.setattr(mechanism, "discrete_gaussian", lambda *_: 0)


def clear_to_zero(monkeypatch):
    real = Density.update

    def update(self, cells, hits, weight, entropy):
        real(self, cells, hits, weight, entropy)
        cells[hits] *= weight > 0

    monkeypatch.setattr(Density, "update", update)


def fire_without_noise(monkeypatch):
    monkeypatch.setattr(Amounts, "_fired_bits", lambda _, count, __: np.ones(count, np.intp))


def give_the_tree_its_budget_twice(monkeypatch):
    monkeypatch.setattr(Counters, "step_divisor", 1)


def halve_the_noise(monkeypatch):
    real = BitSketch._fired_bits
    monkeypatch.setattr(
        BitSketch,
        "_fired_bits",
        lambda self, *rest: real(replace(self, light=self.light // 2), *rest),
    )


def drop_the_release_noise(monkeypatch):
    monkeypatch.setattr(mechanism, "two_sided_geometric", lambda *_: 0)


def understate_the_sensitivity(monkeypatch):
    monkeypatch.setattr(Incidence, "sensitivity", 1)


def use_two_cells(monkeypatch):
    real = Table.add

    def add(self, users, *_, **__):
        real(self, users)
        reversed_cells = [cells[::-1] for cells in self.arrays]
        real(Table(self.layout, reversed_cells, self._entropy), users)

    monkeypatch.setattr(Table, "add", add)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "sketch", "trials"),
    [
        (halve_the_noise, "density", 3000),
        (halve_the_noise, "cropped", 3000),
        (drop_the_release_noise, "density", 10_000),
        (drop_the_release_noise, "incidence", 2000),
        (understate_the_sensitivity, "incidence", 10_000),
        (use_two_cells, "density", 3000),
        pytest.param(
            take_the_l1_norm_for_the_squared_l2_norm, "gaussian noise", 5000, marks=pytest.mark.slow
        ),
        (drop_the_gaussian_noise, "gaussian noise", 100),
        (clear_to_zero, "lost users", 500),
        (fire_without_noise, "amounts", 1500),
        (give_the_tree_its_budget_twice, "counters", 1000),
        (drop_the_release_noise, "counters", 200),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, sketch, trials):
    plant(monkeypatch)

    assert not all(finding.holds for finding in findings(sketch, trials))


@pytest.mark.slow
def test_the_command_fails_when_a_claim_is_broken(monkeypatch):
    assert CliRunner().invoke(app, ["audit", "--trials", "200"]).exit_code == 0
    drop_the_release_noise(monkeypatch)

    result = CliRunner().invoke(app, ["audit", "--trials", "1500"])

    assert isinstance(result.exception, PanstreamError)
    assert "incidence" in str(result.exception)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert {row["holds"] for row in rows} == {True, False}


def test_the_bound_is_above_the_true_loss_no_more_often_than_it_says():
    generator = np.random.default_rng(0)

    def sample(probability):
        return (generator.random((400, 4)) < [probability, 0.5, 0.5, 0.5]).astype(int)

    bounds = np.array([loss_at_least(sample(0.75), sample(0.25), 0.1) for _ in range(100)])

    assert np.mean(bounds > math.log(3)) <= 0.1
    assert np.median(bounds) > 0.6
