"""Which slot a user gets: one, fixed by the id and a public salt.

Privacy does not rest on the hash being secret or strong, only on it being a function of the id.
Checkpoints depend on these functions, so they can never change.
"""

from collections.abc import Iterable

import mmh3
import numpy as np
from numpy.typing import NDArray

from panstream.core import compiled

Words = NDArray[np.uint64]

# What `dense_numbers` gives an id that is not a number: outside every universe.
_NO_NUMBER = 2**63
_FEISTEL_ROUNDS = 6


def hash_ids(ids: Iterable[bytes]) -> Words:
    digests = b"".join(map(mmh3.mmh3_x64_128_digest, ids))
    return np.frombuffer(digests, "<u8")[::2].astype(np.uint64)


def coarse_form(id_: bytes) -> bytes:
    """What places an id on the budget's circle. All spellings of one id must agree on it."""
    return id_.strip(b" \t\n\v\f\r\"'").removesuffix(b".0").lower()


def dense_numbers(ids: Iterable[bytes]) -> Words:
    """Only a number's shortest spelling counts, because "007" and "7" are different users."""
    return np.array(
        [
            int(id_)
            if id_.isdigit() and len(id_) < 19 and (id_ == b"0" or not id_.startswith(b"0"))
            else _NO_NUMBER
            for id_ in ids
        ],
        np.uint64,
    )


def hashed_slots(hashes: Words, salt: int, slots: int) -> Words:
    if not compiled.AVAILABLE:
        return _mix(hashes ^ np.uint64(salt)) % np.uint64(slots)
    places = np.empty(hashes.size, np.uint64)
    compiled.kernel.hashed_slots(np.ascontiguousarray(hashes, np.uint64), salt, slots, places)
    return places


def permuted_slots(numbers: Words, salt: int, slots: int) -> Words:
    """A slot of its own for each number below `slots`. The others are blanks, and are dropped.

    Ranges of ids differ (old accounts, new accounts), so each sketch must get a random sample.
    """
    places = numbers[numbers < slots]
    half_bits = max(1, ((slots - 1).bit_length() + 1) // 2)
    # Walking a permutation's cycle until it is back below `slots` permutes that range.
    walking = np.arange(places.size)
    while walking.size:
        places[walking] = _feistel(places[walking], salt, half_bits)
        walking = walking[places[walking] >= slots]
    return places


def _feistel(words: Words, salt: int, half_bits: int) -> Words:
    mask, shift = np.uint64((1 << half_bits) - 1), np.uint64(half_bits)
    left, right = words >> shift, words & mask
    for round_number in range(_FEISTEL_ROUNDS):
        round_key = np.uint64(salt ^ (round_number << 56))
        left, right = right, left ^ (_mix(right ^ round_key) & mask)
    joined: Words = (left << shift) | right
    return joined


def _mix(words: Words) -> Words:
    """MurmurHash3's 64-bit finaliser."""
    shift = np.uint64(33)
    words = (words ^ (words >> shift)) * np.uint64(0xFF51AFD7ED558CCD)
    words = (words ^ (words >> shift)) * np.uint64(0xC4CEB9FE1A85EC53)
    return words ^ (words >> shift)
