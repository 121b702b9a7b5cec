"""The terms that a daemon fixes with the keeper before a window counts, and the keeper's answers.

The same code checks them on both sides, so the keeper trusts nothing that the daemon worked out.
"""

import hashlib
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from panstream.core.cells.masked import Masked
from panstream.core.keeper.readings import Pattern, Reading

# The most that one registration, or one request for a reading, may ask of the keeper.
MOST_TERMS_BYTES = 16 << 20
MOST_TABLE_BYTES = 512 << 20
MOST_TABLES = 4096
MOST_SUMS = 1 << 21
MOST_INTERIMS = 10_001
MOST_SEEDS = 1 << 17


class UnsoundTermsError(ValueError):
    """A registration breaks a limit, or has a reading whose sensitivity would not hold."""


class Registration(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One window's tables and every reading that they may have. It names no query and no group."""

    version: Literal[1]
    # Random, so that nobody can make the registration before the daemon does.
    name: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    tables: tuple[Masked, ...]
    # What each of the first `interims` readings adds up, and what the last one does.
    interim: tuple[Reading, ...]
    interims: Annotated[int, Meta(ge=0, le=MOST_INTERIMS)]
    final: tuple[Reading, ...]
    # When the last reading falls due.
    due_ms: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]

    @classmethod
    def from_terms(cls, terms: bytes) -> "Registration":
        """Read a registration from its JSON, and check it. Raises UnsoundTermsError."""
        _require(len(terms) <= MOST_TERMS_BYTES, f"they are over {MOST_TERMS_BYTES >> 20} MiB long")
        try:
            registration = msgspec.json.decode(terms, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UnsoundTermsError(f"the terms are malformed: {error}") from None
        registration._check()
        return registration

    @property
    def last(self) -> int:
        """The number of the final reading. Readings count from 1."""
        return self.interims + 1

    @property
    def size_bytes(self) -> int:
        return sum(table.size * table.bits // 8 for table in self.tables)

    def readings(self, number: int) -> tuple[Reading, ...]:
        _require(1 <= number <= self.last, f"they have no reading {number}")
        return self.final if number == self.last else self.interim

    def _check(self) -> None:
        _require(0 < len(self.tables) <= MOST_TABLES, f"they need 1 to {MOST_TABLES} tables")
        _require(all(table.is_well_formed for table in self.tables), "a table is malformed")
        limit = f"their tables take over {MOST_TABLE_BYTES >> 20} MiB"
        _require(self.size_bytes <= MOST_TABLE_BYTES, limit)
        for readings in (self.interim, self.final):
            _require(all(item.is_well_formed for item in readings), "a reading is malformed")
            sums, visits = (sum(r.bins for r in readings), sum(len(r.tables) for r in readings))
            _require(sums <= MOST_SUMS and visits <= 4 * len(self.tables), "they read too much")
            for reading in readings:
                is_own = all(0 <= place < len(self.tables) for place in reading.tables)
                _require(is_own, "a reading names a table that they lack")
                placings = {self.tables[place].placing for place in reading.tables}
                is_aligned = len(placings) == 1 or not isinstance(reading, Pattern)
                _require(is_aligned, "a pattern's tables give an id different cells")


class Refusal(StrEnum):
    """Why a reading will never be answered. None depends on what a cell holds."""

    # The keeper has no registration of that name, or has one with other terms.
    UNKNOWN = "unknown"
    TAKEN = "taken"
    # It has answered a different request for that reading.
    SPOILT = "spoilt"
    # It has erased the key, or the key does not open the seeds.
    ERASED = "erased"
    UNREADABLE = "unreadable"


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """The noisy sums of each reading, level by level, or else the refusal."""

    sums: tuple[tuple[int, ...], ...] = ()
    refusal: Refusal | None = None


def terms_hash(terms: bytes) -> bytes:
    """What binds a sealed seed to one registration: the `info` of every seal."""
    return hashlib.sha256(terms).digest()


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise UnsoundTermsError(f"the terms were refused, because {fault}")
