"""Which partition a producer gives a key. Open windows depend on this, so it can never change."""

import numpy as np
from numpy.typing import NDArray

from panstream.windows.batch import KeyHashes


def partitions_of(hashes: KeyHashes, partitioner: str, count: int) -> NDArray[np.uint32]:
    """The clients differ in what they do with the sign bit. The caller wipes the result."""
    if partitioner == "murmur2":
        homes = hashes & np.uint32(0x7FFFFFFF)
    elif partitioner == "fnv1a":
        homes = np.abs(hashes.view(np.int32)).view(np.uint32)
    else:
        homes = hashes.copy()
    homes %= np.uint32(count)
    return homes
