"""Seals a pad's seed so that only the keeper can open it, with HPKE (RFC 9180).

Sealing draws from OpenSSL's generator, which a copy of a process's memory predicts. So `seal` is
called only in a process that was started for it, and that ends before the next checkpoint.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

SEED_BYTES = KEY_BYTES = 32
# The sender's one-time public key, the seed and a tag.
SEALED_BYTES = 32 + SEED_BYTES + 16

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class Recipient(NamedTuple):
    public_key: bytes
    terms_hash: bytes


# Seals one seed for each recipient. The seeds lie end to end.
Sealer = Callable[[Sequence[Recipient], bytearray], list[bytes]]


class UnreadableError(Exception):
    """A seed was not sealed to this key and these terms."""


def public_key_of(private_key: bytearray) -> bytes:
    """Any 32 bytes are a private key. They must come from the operating system."""
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def seal(recipients: Sequence[Recipient], seeds: bytearray) -> list[bytes]:
    return [
        _SUITE.encrypt(seed, X25519PublicKey.from_public_bytes(key), info)
        for seed, (key, info) in zip(pieces(seeds, SEED_BYTES), recipients, strict=True)
    ]


def unseal(sealed: bytes | bytearray, private_key: bytearray, terms_hash: bytes) -> bytearray:
    """Open seeds that lie end to end. The caller wipes the result."""
    key = X25519PrivateKey.from_private_bytes(private_key)
    seeds = bytearray(len(sealed) // SEALED_BYTES * SEED_BYTES)
    try:
        for seed, one in zip(pieces(seeds, SEED_BYTES), pieces(sealed, SEALED_BYTES), strict=True):
            seed[:] = _SUITE.decrypt(one, key, terms_hash)
    except (InvalidTag, ValueError):
        erase(seeds)
        raise UnreadableError from None
    return seeds


def pieces(data: bytes | bytearray, size: int) -> list[memoryview]:
    return [memoryview(data)[first : first + size] for first in range(0, len(data), size)]


def erase(secret: bytearray) -> None:
    secret[:] = bytes(len(secret))
