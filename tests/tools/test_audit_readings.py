"""The audit passes the keeper's readings, and finds each bug that is planted in them."""

from random import Random

import numpy as np
import pytest

from panstream.core import prices
from panstream.core.cells.masked import Masked
from panstream.core.keeper.readings import CappedSum, Histogram, Pattern
from panstream.tools.audit.games import audit
from panstream.tools.audit.readings import READING_CASES


def finding(name, trials):
    (only,) = audit(name, trials, entropy=Random(0).randbytes)
    return only


@pytest.mark.slow
@pytest.mark.parametrize("name", READING_CASES)
def test_a_reading_passes_with_over_a_fifth_of_its_rho(name):
    found = finding(name, 1200)

    assert found.claim / 5 <= found.loss_at_least <= found.claim


def drop_the_noise(monkeypatch):
    monkeypatch.setattr(prices, "discrete_gaussian", lambda *_: 0)


def give_an_id_three_cells(monkeypatch):
    real = Masked.update

    def update(self, cells, hits, *rest):
        real(self, cells, (hits + np.arange(3)) % self.size, *rest)

    monkeypatch.setattr(Masked, "update", update)


def forget_the_bin_that_is_left(monkeypatch):
    monkeypatch.setattr(Histogram, "squared_sensitivity", 1)


def take_the_cap_for_its_square(monkeypatch):
    monkeypatch.setattr(CappedSum, "squared_sensitivity", property(lambda self: self.cap))


def sum_without_the_cap(monkeypatch):
    monkeypatch.setattr(CappedSum, "sums", lambda _, parts: np.array([int(parts[0].sum())]))


def count_a_place_once_for_each_table(monkeypatch):
    real = Pattern.sums
    monkeypatch.setattr(Pattern, "sums", lambda self, parts: len(parts) * real(self, parts))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "reading", "trials"),
    [
        *((drop_the_noise, name.removeprefix("keeper, "), 50) for name in READING_CASES),
        (give_an_id_three_cells, "occupied", 600),
        (forget_the_bin_that_is_left, "histogram", 4000),
        (take_the_cap_for_its_square, "capped sum", 400),
        (sum_without_the_cap, "capped sum", 200),
        (count_a_place_once_for_each_table, "pattern", 600),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, reading, trials):
    plant(monkeypatch)

    assert not finding(f"keeper, {reading}", trials).holds
