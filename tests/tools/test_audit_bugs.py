"""The audit finds each bug that is planted in the core."""

import json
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
from panstream.tools.audit.games import audit


def findings(sketch, trials):
    return list(audit(sketch, trials, entropy=Random(0).randbytes))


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
        (halve_the_noise, "density", 1500),
        (halve_the_noise, "cropped", 1500),
        (drop_the_release_noise, "density", 2000),
        (drop_the_release_noise, "incidence", 500),
        (understate_the_sensitivity, "incidence", 5000),
        (use_two_cells, "density", 1000),
        (take_the_l1_norm_for_the_squared_l2_norm, "gaussian noise", 4000),
        (drop_the_gaussian_noise, "gaussian noise", 100),
        (clear_to_zero, "lost users", 500),
        (fire_without_noise, "amounts", 1500),
        (fire_without_noise, "event totals", 1500),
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

    result = CliRunner().invoke(app, ["audit", "--trials", "300"])

    assert isinstance(result.exception, PanstreamError)
    assert "incidence" in str(result.exception)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert {row["holds"] for row in rows} == {True, False}
