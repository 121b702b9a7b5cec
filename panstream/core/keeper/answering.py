"""The keeper's arithmetic: take the pads off, add the cells up, add noise, and wipe."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from panstream.core.cells.sketch import Cells
from panstream.core.keeper.pads import apply_pad
from panstream.core.keeper.readings import Reading
from panstream.core.keeper.registration import Answer, Registration, terms_hash
from panstream.core.keeper.seals import SEED_BYTES, erase, pieces, unseal
from panstream.core.prices import add_gaussian_noise
from panstream.core.samplers import Entropy

_STEP = 1 << 16


def answer_masked(
    terms: bytes,
    private_key: bytearray,
    number: int,
    masked: NDArray[np.uint8],
    sealed_seeds: bytes | bytearray,
    entropy: Entropy,
) -> Answer:
    """Answer one reading of masked cells, and wipe them. Raises UnreadableError.

    The terms alone say where each table lies in `masked`, and so which part of a pad is its own.
    """
    try:
        registration = Registration.from_terms(terms)
        ends = np.cumsum([table.size * table.bits // 8 for table in registration.tables])
        *parts, _ = np.split(masked.reshape(registration.size_bytes), ends)
        tables = [p.view(table.dtype) for p, table in zip(parts, registration.tables, strict=True)]
        seeds = unseal(sealed_seeds, private_key, terms_hash(terms))
        try:
            for seed in pieces(seeds, SEED_BYTES):
                apply_pad(seed, tables, np.subtract)
        finally:
            erase(seeds)
        return answer_exact(registration, number, tables, entropy)
    finally:
        masked.fill(0)


def answer_exact(
    registration: Registration, number: int, tables: Sequence[Cells], entropy: Entropy
) -> Answer:
    """Answer one reading of cells that have no pad."""
    readings = registration.readings(number)
    return Answer(tuple(_noisy_sums(registration, item, tables, entropy) for item in readings))


def _noisy_sums(
    registration: Registration, reading: Reading, tables: Sequence[Cells], entropy: Entropy
) -> tuple[int, ...]:
    """The sums of both levels. An id's cell is in one of them, so together they cost one price."""
    levels = registration.tables[reading.tables[0]].levels
    exact = np.zeros((len(levels), reading.bins), np.int64)
    for totals, level in zip(exact, levels, strict=True):
        for first in range(level.start, level.stop, _STEP):
            stretch = slice(first, min(first + _STEP, level.stop))
            sums = reading.sums([tables[place][stretch] for place in reading.tables])
            totals += sums
            sums.fill(0)
    sensitivity, nanos = reading.squared_sensitivity, reading.rho_nanos
    return add_gaussian_noise(exact.reshape(-1), sensitivity, nanos, entropy).values
