"""Given the same random bytes, the kernel leaves the very cells that the plain path leaves."""

import numpy as np
import pytest

from panstream.clock import MIN_MS, NEVER_MS
from panstream.config.values import Span
from panstream.core import compiled
from panstream.core.placement import hashed_slots
from panstream.windows.engine import Engine
from tests.support.core import query, seeded
from tests.support.kernels import both_ways, require_kernels


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"crop": 1},
        {"crop": 100, "sketches": {"primes": [307]}},
        {"sketches": {"primes": [23, 251, 307]}},
        {"statistics": ["distinct_users"], "expected_users": 10**9},
        {"universe": {"size": 1500, "dense_ids": True}},
        {"group_by": {"fields": {"plan": ["a", "b", "c"]}}},
    ],
)
def test_the_cells_are_the_same(settings):
    def cells():
        config, generator = query(**settings), np.random.default_rng(1)
        window = Engine([config], entropy=seeded(0)).open(config, Span(MIN_MS, NEVER_MS))
        states = [np.concatenate(window.arrays)]
        for size in (0, 1, 17, 100_000, 5000):
            users = generator.zipf(1.2, size).astype(np.uint64)
            for table in window._tables:
                table.add(users)
                if size == 100_000:
                    states.append(np.concatenate(window.arrays))
                    table.rerandomise()
        return [*states, np.concatenate(window.arrays)]

    fast, plain = both_ways(cells)

    assert all(map(np.array_equal, fast, plain))
    assert not np.array_equal(fast[0], fast[1])


@pytest.mark.parametrize("slots", [1, 2, 3, 1000, 2**32 - 1, 2**32, 2**63, 2**63 + 1, 2**64 - 1])
def test_slots_are_the_same_for_any_number_of_them(slots):
    hashes = np.random.default_rng(0).integers(2**64, size=100_000, dtype=np.uint64)

    assert np.array_equal(*both_ways(lambda: hashed_slots(hashes, 7, slots)))


@pytest.mark.parametrize("hit", [-1, 4])
def test_a_hit_outside_the_cells_is_refused_before_any_counts(hit):
    require_kernels()
    cells = np.zeros(4, np.uint8)

    with pytest.raises(ValueError, match="do not fit"):
        compiled.kernel.advance(cells, 1, np.array([0, hit]), 1, 5)

    assert not cells.any()
