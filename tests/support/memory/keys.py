"""Looks for random secrets, such as keys, pads and masked cells, in each form that they take.

`traces` finds runs of 15 bytes or more, and reports one only if 12 of its bytes are not 0. Against
200 MB of memory and 5 MB of secrets, chance gives such a run less than once in 10^12 scans.
"""

import base64
import functools
import itertools
import time

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_TELLING_BYTES, _REACH_BYTES = 12, 40
_SIEVE_BITS, _CHUNK_WORDS = 23, 1 << 15


def traces(regions, secrets):
    """For each kind of secret that shows, the regions that have it. Both are given by name."""
    items = [(kind, bytes(item)) for kind, own in secrets.items() for item in own]
    text = b"".join(item for _, item in items)
    ends, found = np.cumsum([len(item) for _, item in items]), {}
    for name, place, at in _shared_words(regions, text):
        kind, _ = items[ends.searchsorted(at + 4, "right")]
        if name not in found.get(kind, ()) and _is_telling(regions[name], place, text, at):
            found.setdefault(kind, []).append(name)
    return found


def _shared_words(regions, text):
    """For each aligned word that the text has anywhere: its region, and its offset in both."""
    wanted = np.ndarray(len(text) - 7, "<u8", text, strides=1).copy()
    order, sieve = wanted.argsort(), np.zeros(1 << _SIEVE_BITS, bool)
    wanted = wanted[order]
    sieve[_sifted(wanted)] = True
    sieve[0] = False
    for name, region in regions.items():
        memory = np.frombuffer(region, "<u8", len(region) // 8)
        for first in range(0, memory.size, _CHUNK_WORDS):
            if (words := memory[first : first + _CHUNK_WORDS]).max():
                places = np.flatnonzero(sieve.take(_sifted(words)))
                places = places[words[places].argsort()]
                nearest = wanted.searchsorted(words[places]) % wanted.size
                same = wanted[nearest] == words[places]
                for place, at in zip(places[same], order[nearest[same]], strict=True):
                    yield name, 8 * int(first + place), int(at)


def _sifted(words):
    return (words * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _SIEVE_BITS)).view(np.int64)


def _is_telling(region, place, text, at):
    pair = (region, place), (text, at)
    before = (data[max(end - _REACH_BYTES, 0) : end][::-1] for data, end in pair)
    after = (data[first : first + _REACH_BYTES] for data, first in pair)
    return _agreeing(*before) + _agreeing(*after) >= _TELLING_BYTES


def _agreeing(one, other):
    """How many bytes that are not 0 the two begin with in common."""
    common = itertools.takewhile(lambda two: two[0] == two[1], zip(one, other, strict=False))
    return sum(byte > 0 for byte, _ in common)


def lasting(scan):
    """What a scan still finds a second later, once the process has had time to sweep."""
    if not scan():
        return {}
    time.sleep(1)
    return scan()


def spellings(secret):
    """As it is, and as JSON or a file's name would have it."""
    return [secret, base64.b64encode(secret).rstrip(b"="), secret.hex().encode()]


def pad_of(seed, size_bytes):
    return Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor().update(bytes(size_bytes))


def key_schedules(key):
    """The round keys that AES derives from this key, in both orders of the bytes of a word."""
    length, box, constant = len(key) // 4, _substitutions(), 1
    words = list(np.frombuffer(key, np.uint8).reshape(-1, 4))
    for at in range(length, 4 * (length + 7)):
        word = words[-1]
        if at % length == 0:
            word = box[np.roll(word, -1)]
            word[0] ^= constant
            constant = _doubled(constant)
        elif length == 8 and at % length == 4:
            word = box[word]
        words.append(word ^ words[-length])
    derived = np.array(words[length:])
    return [derived.tobytes(), derived[:, ::-1].tobytes()]


def _doubled(byte):
    return byte << 1 ^ (0x11B if byte & 0x80 else 0)


@functools.cache
def _substitutions():
    """The S-box: each byte's inverse in the field, through an affine map. 3 generates the field."""
    powers, inverses = [1], np.zeros(256, np.int64)
    while len(powers) < 255:
        powers.append(powers[-1] ^ _doubled(powers[-1]))
    inverses[powers] = [powers[-exponent] for exponent in range(255)]
    spread = functools.reduce(np.bitwise_xor, (inverses << shift for shift in range(5)))
    return ((spread ^ spread >> 8 ^ 0x63) & 0xFF).astype(np.uint8)
