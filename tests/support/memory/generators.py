"""Predicts what a process's OpenSSL will draw, from a copy of its memory.

A fork would not do as the copy, since OpenSSL reseeds when the process id changes. So this finds
each generator's state among the bytes, and runs it on: it is CTR_DRBG of NIST SP 800-90A.
"""

import re
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

# The key's length and the flag for a derivation function come just before the key and the counter.
_STATE = re.compile(re.escape(struct.pack("Ni", 32, 1)) + b"(?=(.{32})(.{16}))", re.DOTALL)


def next_draws(regions, count=50):
    """So many draws of 32 bytes from each generator. Other bytes may pass for one, to no harm."""
    draws = []
    for key, counter in {state for data in regions.values() for state in _STATE.findall(data)}:
        for _ in range(count):
            stream = Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor().update(bytes(96))
            draw, key, counter = stream[16:48], stream[48:80], stream[80:]
            draws.append(draw)
    return draws
