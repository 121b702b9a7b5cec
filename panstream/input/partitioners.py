"""The hashes by which producers choose a partition, before they are reduced to one."""

import struct
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from panstream.input.native import compiled
from panstream.input.native.spans import Spans
from panstream.windows.batch import KeyHashes, Partitioner

_WORD = 0xFFFFFFFF
_MURMUR_SEED, _MURMUR_FACTOR = 0x9747B28C, 0x5BD1E995
_FNV_START, _FNV_FACTOR = 0x811C9DC5, 0x01000193


def key_hashes(partitioner: Partitioner, ids: Sequence[bytes]) -> KeyHashes:
    if compiled.AVAILABLE:
        return Spans.of(ids).mapped(getattr(compiled.kernel, f"{partitioner}_keys"), np.uint32)
    return np.fromiter(map(_HASHES[partitioner], ids), np.uint32, len(ids))


def _murmur2(key: bytes) -> int:
    state, (words, rest) = _MURMUR_SEED ^ len(key), divmod(len(key), 4)
    for word in struct.unpack_from(f"<{words}I", key):
        word = word * _MURMUR_FACTOR & _WORD
        state = (state * _MURMUR_FACTOR ^ (word ^ word >> 24) * _MURMUR_FACTOR) & _WORD
    if rest:
        state = (state ^ int.from_bytes(key[-rest:], "little")) * _MURMUR_FACTOR & _WORD
    state = (state ^ state >> 13) * _MURMUR_FACTOR & _WORD
    return state ^ state >> 15


def _fnv1a(key: bytes) -> int:
    state = _FNV_START
    for byte in key:
        state = (state ^ byte) * _FNV_FACTOR & _WORD
    return state


_HASHES: dict[Partitioner, Callable[[bytes], int]] = {
    "murmur2": _murmur2,
    "crc32": zlib.crc32,
    "fnv1a": _fnv1a,
}
