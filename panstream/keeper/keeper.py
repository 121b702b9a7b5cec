"""The keeper's rules: one key for each registration, and one answer for each reading."""

import hashlib
import itertools
import threading
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from panstream.clock import SYSTEM_CLOCK, UNIT_MS, Clock
from panstream.core.keeper.answering import answer_masked
from panstream.core.keeper.readings import Reading
from panstream.core.keeper.registration import MOST_SEEDS, Answer, Refusal, Registration
from panstream.core.keeper.seals import (
    KEY_BYTES,
    SEALED_BYTES,
    UnreadableError,
    erase,
    public_key_of,
)
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.keeper.folder import Folder, Record, StoredAnswer

MOST_KEYS = 100_000
# A key is erased this long after both its last reading's due time and the last contact.
KEY_PATIENCE_MS = 90 * UNIT_MS["d"]
# Its name, digests and answers are kept this much longer.
RECORD_PATIENCE_MS = 800 * UNIT_MS["d"]
# Nothing expires until the clock has run evenly for this long. So a wrong clock erases nothing,
# and daemons have time to make contact after the keeper's own long absence.
_SETTLING_MS, _MOST_DRIFT_MS = UNIT_MS["d"], UNIT_MS["h"]


class RequestError(ValueError):
    """A request breaks a limit or does not fit its terms. The text depends on no cell."""


class Keeper:
    """Its methods block, and may be called from any thread."""

    def __init__(
        self, folder: Folder, clock: Clock = SYSTEM_CLOCK, entropy: Entropy = SYSTEM_ENTROPY
    ) -> None:
        self._folder, self._clock, self._entropy = folder, clock, entropy
        # A long reading holds only the second, so other requests go on meanwhile.
        self._using_folder, self._reading = threading.Lock(), threading.Lock()
        # An answer that could not be stored. It is the reading's only one, and no other is made
        # until it is on the disk.
        self._unstored: tuple[str, int, StoredAnswer, int | None] | None = None
        self._even_since_ms, self._clock_offset_ms = clock.now_ms(), self._offset_ms()

    @property
    def keys(self) -> int:
        return self._folder.keys

    def register(self, terms: bytes) -> bytes | Refusal:
        """The public key for these terms, once they are on disk. Raises UnsoundTermsError."""
        registration = Registration.from_terms(terms)
        with self._using_folder:
            if known := self._folder.record(registration.name):
                return known.public_key if known.terms == terms else Refusal.TAKEN
            if self._folder.keys >= MOST_KEYS:
                raise RequestError(f"the keeper already holds its limit of {MOST_KEYS:,} keys")
            key = bytearray(self._entropy(KEY_BYTES))
            try:
                record = Record(terms, public_key_of(key), has_key=True)
                now_ms = self._clock.now_ms()
                self._folder.add(registration.name, record, key, registration.due_ms, now_ms)
            finally:
                erase(key)
        return record.public_key

    def admits(self, name: str, number: int, size_bytes: int) -> bool:
        """Whether the name is known. Raises if a request of this size cannot be that reading's."""
        with self._using_folder:
            record = self._folder.record(name)
        return bool(
            record and _cells_bytes(Registration.from_terms(record.terms), number, size_bytes)
        )

    def read(self, name: str, number: int, request: NDArray[np.uint8]) -> Answer:
        """Answers a request, which is masked cells and then sealed seeds, and wipes it."""
        try:
            with self._reading:
                return self._read(name, number, request)
        finally:
            request.fill(0)

    def contact(self, names: Iterable[str]) -> list[str]:
        """Notes that these registrations are still wanted. Returns those that have no key."""
        now_ms = self._clock.now_ms()
        with self._using_folder:
            return self._folder.note_contact(names, now_ms, stale_ms=now_ms - UNIT_MS["h"])

    def tidy(self) -> int:
        """Erases what has expired. Returns how many keys did."""
        now_ms, expired = self._clock.now_ms(), 0
        if abs(self._offset_ms() - self._clock_offset_ms) > _MOST_DRIFT_MS:
            self._even_since_ms, self._clock_offset_ms = now_ms, self._offset_ms()
        with self._using_folder:
            self._folder.check()
            self._store_answer()
            self._folder.erase_unused_keys()
            self._folder.try_writing()
            if now_ms - self._even_since_ms >= _SETTLING_MS:
                expired = self._folder.expire(now_ms - KEY_PATIENCE_MS, now_ms)
                self._folder.forget(now_ms - RECORD_PATIENCE_MS)
        return expired

    def _read(self, name: str, number: int, request: NDArray[np.uint8]) -> Answer:
        digest = hashlib.sha256(request.data).digest()
        with self._using_folder:
            self._folder.check()  # a folder that is only out of reach must not look lost
            self._store_answer()
            if not (record := self._folder.record(name)):
                return Answer(refusal=Refusal.UNKNOWN)
            registration = Registration.from_terms(record.terms)
            cut = _cells_bytes(registration, number, request.size)
            if not record.has_key:
                self._folder.erase_key(name)  # in case that failed before
            if stored := self._folder.answer(name, number):
                if stored.digest != digest:
                    return Answer(refusal=Refusal.SPOILT)
                return _unpacked(stored.answer, registration.readings(number))
            if not (record.has_key and (key := self._folder.private_key(name))):
                return Answer(refusal=Refusal.ERASED)
        seeds = bytearray(request[cut:].data)
        try:
            answer = answer_masked(record.terms, key, number, request[:cut], seeds, self._entropy)
        except UnreadableError:
            return Answer(refusal=Refusal.UNREADABLE)
        finally:
            erase(key)
            erase(seeds)
        erased_ms = self._clock.now_ms() if number == registration.last else None
        with self._using_folder:
            self._unstored = name, number, StoredAnswer(digest, _packed(answer)), erased_ms
            self._store_answer()
        return answer

    def _store_answer(self) -> None:
        if self._unstored:
            self._folder.store(*self._unstored)
            self._unstored = None

    def _offset_ms(self) -> float:
        return self._clock.now_ms() - 1000 * self._clock.monotonic()


def _cells_bytes(registration: Registration, number: int, size_bytes: int) -> int:
    """Where the seeds begin in a request of this size. The terms alone say so."""
    registration.readings(number)
    seeds, rest = divmod(size_bytes - registration.size_bytes, SEALED_BYTES)
    if rest or not 1 <= seeds <= MOST_SEEDS:
        raise RequestError(
            f"a reading is its terms' {registration.size_bytes:,} bytes of cells, and then 1 to "
            f"{MOST_SEEDS:,} sealed seeds of {SEALED_BYTES} bytes"
        )
    return registration.size_bytes


def _packed(answer: Answer) -> bytes:
    """The sums at one width, so that whether the disk has room for them says nothing of them."""
    return np.array([value for sums in answer.sums for value in sums], "<i8").tobytes()


def _unpacked(packed: bytes, readings: Iterable[Reading]) -> Answer:
    values = iter(np.frombuffer(packed, "<i8").tolist())
    return Answer(tuple(tuple(itertools.islice(values, 2 * item.bins)) for item in readings))
