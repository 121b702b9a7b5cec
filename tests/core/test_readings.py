"""No change at one place moves a reading's sums further than its sensitivity, and some does."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.core.cells.masked import Masked
from panstream.core.keeper import answering
from panstream.core.keeper.answering import answer_exact
from panstream.core.keeper.readings import CappedSum, Histogram, Occupied, Pattern
from panstream.core.keeper.registration import Registration
from tests.support.core import seeded

# At this price the noise is 0.
VAST = 2**60
READINGS = {
    "occupied": Occupied((0,), VAST),
    "histogram": Histogram((0,), VAST, edges=(1, 2, 5, 300)),
    "signed histogram": Histogram((0,), VAST, edges=(2, 5, 40_000), signed=True),
    "capped sum": CappedSum((0,), VAST, cap=7),
    "wide capped sum": CappedSum((0,), VAST, cap=300),
    "pattern": Pattern((0, 1, 2), VAST),
    "leading pattern": Pattern((0, 1, 2), VAST, leading=True),
}
EACH_READING = pytest.mark.parametrize("reading", READINGS.values(), ids=READINGS)
EACH_WIDTH = pytest.mark.parametrize("bits", [16, 32])


def turning_points(bits):
    """Each value at which one of the readings changes its mind, and the values beside it."""
    points = (0, 2, 5, 7, 300, 40_000, 2 ** (bits - 1))
    return sorted({(point + step) % 2**bits for point in points for step in (-1, 0, 1)})


def furthest_move(reading, bits):
    """Over every pair of contents of one place, in squared L2 norm."""
    values = turning_points(bits) if len(reading.tables) == 1 else [0, 1, 2**bits - 1]
    places = np.array([*itertools.product(values, repeat=len(reading.tables))], f"<u{bits // 8}")
    sums = np.array([reading.sums(place[:, None]) for place in places])
    return ((sums[:, None] - sums) ** 2).sum(axis=2).max()


@EACH_READING
@EACH_WIDTH
def test_the_sensitivity_is_the_furthest_that_one_place_moves_the_sums(reading, bits):
    assert furthest_move(reading, bits) == reading.squared_sensitivity


class CappedOnlyAbove(CappedSum, frozen=True, tag="planted sum"):
    def sums(self, parts):
        return np.array([np.minimum(parts[0].view("<i2"), self.cap).sum()])


class CountsEveryStep(Pattern, frozen=True, tag="planted pattern"):
    def sums(self, parts):
        return super().sums(parts)[::-1].cumsum()[::-1]


@pytest.mark.parametrize(
    "planted", [CappedOnlyAbove((0,), VAST, cap=7), CountsEveryStep((0, 1, 2), VAST, leading=True)]
)
def test_a_reading_that_moves_further_is_found_out(planted):
    assert furthest_move(planted, 16) > planted.squared_sensitivity


def answer(reading, cells, guard):
    tables = (Masked(size=cells.shape[1], bits=8 * cells.itemsize, guard=guard, lane=0),) * 3
    registration = Registration(
        version=1, name="", tables=tables, interim=(), interims=0, final=(reading,), due_ms=0
    )
    return np.array(answer_exact(registration, 1, cells, seeded(0)).sums[0])


@given(
    reading=st.sampled_from([*READINGS.values()]),
    bits=st.sampled_from([16, 32]),
    guard=st.integers(0, 6),
    place=st.integers(0, 6),
    data=st.data(),
)
def test_both_levels_of_whole_tables_together_move_no_further(reading, bits, guard, place, data):
    value = st.sampled_from(turning_points(bits)) | st.integers(0, 2**bits - 1)
    *values, x, y, z = data.draw(st.lists(value, min_size=24, max_size=24))
    cells = np.array(values, f"<u{bits // 8}").reshape(3, 7)
    changed = cells.copy()
    changed[:, place] = x, y, z

    moves = answer(reading, changed, guard) - answer(reading, cells, guard)

    assert moves @ moves <= reading.squared_sensitivity


@EACH_READING
def test_each_place_counts_once_and_in_its_own_level(reading, monkeypatch):
    monkeypatch.setattr(answering, "_STEP", 7)
    cells = np.random.default_rng(0).choice([0, 0, 0, *turning_points(16)], (3, 60)).astype("<u2")
    alone = np.array([reading.sums(place[:, None]) for place in cells.T])

    assert answer(reading, cells, 10).tolist() == [*alone[:50].sum(0), *alone[50:].sum(0)]


@given(users=st.lists(st.integers(0, 2**64 - 1)), guard=st.integers(0, 8), stride=st.integers(1, 9))
def test_an_id_has_one_cell_which_depends_on_no_other_id(users, guard, stride):
    table = Masked(size=9, bits=16, guard=guard, stride=stride, lane=0)
    words = np.array(users, np.uint64)

    cells = table.cells_of(words.copy()).tolist()

    assert cells == [table.cells_of(word.copy())[0] for word in words[:, None]]
    assert all(0 <= cell < table.size for cell in cells)


@pytest.mark.parametrize("reading", READINGS.values(), ids=READINGS)
def test_the_memory_that_a_reading_takes_does_not_show_how_many_cells_are_occupied(reading):
    peaks = []
    for value in (0, 3):
        parts = [np.full(100_000, value, np.uint16) for _ in reading.tables]
        tracemalloc.start()
        reading.sums(parts)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert peaks[0] == pytest.approx(peaks[1], abs=5000)
