import numpy as np
import pytest
from scipy.stats import chisquare

from panstream.config.sketches import PRIMES
from panstream.config.values import Span
from panstream.core import placement
from panstream.core.cells.density import Density
from panstream.core.epsilon import HEAVY
from panstream.core.prices import Epsilon
from panstream.core.table import Table
from panstream.numerics import starts
from panstream.planning.planner import make_plan
from tests.support.core import query, seeded


def table_for(**settings):
    return Table.start(make_plan(query(**settings), Span(0, 1), seeded(0)).layout, seeded(1))


@pytest.mark.parametrize("universe", [None, {"size": 1000, "dense_ids": True}])
def test_one_user_changes_one_cell_at_most(universe):
    table, changed = table_for(universe=universe), []
    for user in range(300):
        before = np.concatenate(table.arrays)
        for events in (1, 6):
            table.add(np.full(events, user, np.uint64))
        changed.append(np.count_nonzero(np.concatenate(table.arrays) != before))

    assert max(changed) == 1


def test_only_the_sketches_asked_for_are_measured():
    sums = table_for(sketches={"guards": False}).measure({Density}, Epsilon(10**8))

    assert [item is not None for item in sums] == [True, False, False]


def test_wiping_overwrites_the_cells():
    table = table_for()
    arrays = list(table.arrays)
    assert all(array.any() for array in arrays)

    table.wipe()

    assert not any(array.any() for array in arrays)


@pytest.mark.parametrize("slots", [10, 11, 1000, 1024, 4097])
def test_dense_ids_are_permuted_and_outsiders_dropped(slots):
    places = placement.permuted_slots(np.arange(slots + 50, dtype=np.uint64), 77, slots)

    assert sorted(places) == list(range(slots))


def test_a_range_of_dense_ids_spreads_over_the_sketches():
    places = placement.permuted_slots(np.arange(10_000, dtype=np.uint64), 5, 100_000)

    assert chisquare(np.bincount((places // 5000).astype(int))).pvalue > 1e-3


def test_only_the_shortest_spelling_is_a_dense_number():
    numbers = placement.dense_numbers([b"0", b"7", b"007", b"7.0", b"-7", b"", b"9" * 30, b"a"])

    assert list(numbers[:2]) == [0, 7]
    assert all(numbers[2:] > 10**12)


def test_windows_with_different_salts_collide_differently():
    hashes = placement.hash_ids(b"%d" % user for user in range(20_000))
    one, other = (placement.hashed_slots(hashes, salt, 8).astype(int) for salt in (1, 2))

    assert chisquare(np.bincount(8 * one + other)).pvalue > 1e-3


@pytest.mark.parametrize("prime", PRIMES)
def test_difference_sets_have_a_flat_spectrum(prime):
    sets = starts.difference_sets(prime)
    assert len(sets) >= 2
    for members in sets:
        weights = np.array(starts.difference_set_weights(prime, members, HEAVY // 3), float)
        spectrum = np.abs(np.fft.fft(weights))[1:]
        assert spectrum == pytest.approx(spectrum[0])
