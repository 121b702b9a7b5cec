"""A pad is the stream of AES-256 in counter mode under one seed, added to every cell."""

from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from panstream.core.cells.sketch import Cells

_STEP_BYTES = 256 << 10
_ZEROS = memoryview(bytes(_STEP_BYTES))
# Each seed makes one stream, so the counter can always start at 0.
_COUNTER = bytes(16)


def apply_pad(seed: memoryview, tables: Iterable[Cells], operation: np.ufunc) -> None:
    """Add the pad with `np.add`, or take it off with `np.subtract`.

    The tables take the stream in turn, so each cell has a part that no other cell has.
    """
    stream = Cipher(algorithms.AES(seed), modes.CTR(_COUNTER)).encryptor()
    pad = np.empty(_STEP_BYTES + len(_COUNTER), np.uint8)
    try:
        for cells in tables:
            step = _STEP_BYTES // cells.itemsize
            for first in range(0, cells.size, step):
                part = cells[first : first + step]
                stream.update_into(_ZEROS[: part.nbytes], pad.data)
                operation(part, pad[: part.nbytes].view(cells.dtype), out=part)
    finally:
        pad.fill(0)
        stream.finalize()
