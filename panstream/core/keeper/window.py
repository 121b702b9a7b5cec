"""A window of masked tables, and the order in which it is registered, padded and read.

It does no I/O. `need` says what must happen before it can count again or be released, and it
refuses every step that is out of that order.
"""

import itertools
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Self

import msgspec
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from msgspec.structs import replace

from panstream.core.cells.sketch import Cells, Weights
from panstream.core.keeper.answering import answer_exact
from panstream.core.keeper.pads import apply_pad
from panstream.core.keeper.registration import Answer, Refusal, Registration, terms_hash
from panstream.core.keeper.seals import SEED_BYTES, Recipient, Sealer, erase, pieces
from panstream.core.ledger import Ledger, OverspendError
from panstream.core.names import MOST_TIMED_PADS
from panstream.core.placement import Words
from panstream.core.plan import Measurement, Plan
from panstream.core.prices import NoisySums
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.core.table import wipe
from panstream.core.verification import require
from panstream.core.window import UserWindow

_NAME_BYTES = _SALT_BYTES = 16


class Need(Enum):
    """What a window waits for."""

    # A complete checkpoint, of which Kafka has the receipt.
    CHECKPOINT = auto()
    REGISTRATION = auto()
    FIRST_PAD = auto()
    ANSWER = auto()


class OutOfOrderError(RuntimeError):
    """A step was tried while the window needs another. Nothing may be saved after it."""


class Masking(msgspec.Struct, frozen=True):
    """What a sealed checkpoint keeps of a masked window, beside its plan and its cells."""

    # The registration, as the very bytes that every attempt sends.
    terms: bytes
    # It gives each id its cells, and is dropped when they are wiped.
    salt: bytes
    public_key: bytes = b""
    # One for each pad. The window has cells to save exactly when it has one of these.
    sealed_seeds: tuple[bytes, ...] = ()
    padded_ms: int = 0
    # The registration's number of the reading that is under way, or 0, and what became of it.
    asked: int = 0
    answer: Answer | None = None
    # Set where the keeper would not register it. It then counts nothing.
    refusal: Refusal | None = None

    @property
    def is_frozen(self) -> bool:
        """Whether the cells await an answer, and so take neither events nor a pad."""
        return bool(self.asked) and self.answer is None


class MaskedWindow(UserWindow):
    """A window whose cells are exact, and are in memory or on disk only under a pad.

    The exception is one that is `in_memory`. That is for files, which are outside the guarantee,
    and for a window that no event can reach. It is read in this process, and cannot be saved.
    """

    masked = True

    def __init__(self, plan: Plan, entropy: Entropy) -> None:
        super().__init__(plan, entropy)
        self._masking = Masking(b"", b"")
        self._cells: list[Cells] = []
        counts = (len(group.layout.sketches) for group in plan.groups)
        self._first_tables = list(itertools.accumulate(counts, initial=0))
        self._placer: CipherContext | None = None
        self._in_memory = self._owes_pad = self._is_checkpointed = False
        # Whether this process drew its name, and has made none of its readings.
        self._is_new = False

    @classmethod
    def restore(
        cls, plan: Plan, masking: Masking, arrays: Iterable[Cells], sequence: int, entropy: Entropy
    ) -> Self:
        window = cls(plan, entropy)
        window._masking, window._cells, window._sequence = masking, list(arrays), sequence
        registration = window._registration = Registration.from_terms(masking.terms)
        require(registration == plan.registration(registration.name), "its terms are not its own")
        tables = registration.tables if masking.sealed_seeds else ()
        pairs = zip(tables, window._cells, strict=True)
        require(all(table.holds(cells) for table, cells in pairs), "its cells are not its own")
        # Kafka may lack this checkpoint's receipt, which a name or a request must wait for.
        window._is_checkpointed = bool(masking.public_key and not masking.asked)
        return window

    def keep_in_memory(self) -> None:
        is_unused = self._masking.salt and not (self._masking.public_key or self._cells)
        self._require(bool(is_unused) and self._is_new and not self._is_checkpointed)
        self._in_memory, self._cells = True, self._zeros()

    @property
    def name(self) -> str:
        return self._registration.name

    @property
    def is_started(self) -> bool:
        return bool(self._masking.terms)

    @property
    def in_memory(self) -> bool:
        """Whether it has cells without a pad."""
        return self._in_memory and bool(self._cells)

    @property
    def expects_key(self) -> bool:
        """Whether the keeper should have its private key, which the last reading erases."""
        return bool(self._masking.public_key) and self._masking.asked != self._registration.last

    @property
    def is_asked(self) -> bool:
        """Whether a reading has been asked for, and has not yet been measured."""
        return bool(self._masking.asked)

    @property
    def need(self) -> Need | None:
        masking = self._masking
        if self._in_memory or self._is_over:
            return None
        if self._owes_pad or not self._is_checkpointed:
            return Need.CHECKPOINT
        if not masking.public_key:
            return Need.REGISTRATION
        if not masking.sealed_seeds:
            return Need.FIRST_PAD
        return Need.ANSWER if self._masking.is_frozen else None

    @property
    def masking(self) -> Masking:
        self._require(not (self.in_memory or self._owes_pad))
        return self._masking

    @property
    def arrays(self) -> list[Cells]:
        self._require(not self.in_memory)
        return self._cells

    def note_checkpointed(self) -> None:
        """Call it once a checkpoint has the window as it is now, and Kafka has the receipt."""
        self._is_checkpointed = not (self.in_memory or self._owes_pad)

    def terms_to_register(self) -> bytes:
        self._require(self.need is Need.REGISTRATION or (self.in_memory and self._is_new))
        return self._masking.terms

    def note_registered(self, outcome: bytes | Refusal) -> None:
        """Take the registration's public key. One that is refused is never replaced."""
        self.terms_to_register()
        if isinstance(outcome, Refusal):
            self._erase(replace(self._masking, refusal=outcome))
        else:
            self._masking = replace(self._masking, public_key=outcome)

    def add_users(
        self,
        group: int,
        users: Words,
        coarse_hashes: Words | None = None,
        weights: Weights = 1,
        table: int = 0,
    ) -> None:
        """Add each event's weight to its id's one cell in this table of the group."""
        if self._masking.refusal:
            return
        self._require(not (self.need or self.is_asked or self._is_over))
        place = self._first_tables[group] + table
        rules = self._registration.tables[place]
        words = self._words(users, rules.lane)
        hits = rules.cells_of(words)
        rules.update(self._cells[place], hits, weights, self._entropy)
        wipe(words, hits)

    def ask(self, sequence: int, *, final: bool) -> None:
        """Begin a reading. The cells get one more pad, and then stand still until its answer."""
        masking, last = self._masking, self._registration.last
        number = last if final else sequence
        if self.is_asked and masking.asked == number:
            return
        if sequence <= self._sequence or not (final or sequence < last):
            raise OverspendError(f"query {self._plan.query!r} has no reading {sequence} to make")
        self._require(not (self.need or self.is_asked) and bool(masking.salt or masking.refusal))
        self._require(not (self._in_memory and masking.public_key))
        self._masking, self._is_new = replace(masking, asked=number), False
        if masking.refusal:
            self._settle(Answer(refusal=masking.refusal))
        elif self._in_memory:
            self._settle(answer_exact(self._registration, number, self._cells, self._entropy))
        else:
            self._owes_pad, self._is_checkpointed = True, False

    def request(self) -> tuple[int, Sequence[Cells], Sequence[bytes]]:
        """The reading's number, the masked cells and the sealed seeds, as a checkpoint has them."""
        self._require(self.need is Need.ANSWER)
        return self._masking.asked, self._cells, self._masking.sealed_seeds

    def fits(self, answer: Answer) -> bool:
        """Whether this could be the keeper's answer to the request."""
        readings = self._registration.readings(self._masking.asked)
        sizes = [] if answer.refusal else [2 * reading.bins for reading in readings]
        return list(map(len, answer.sums)) == sizes

    def note_answered(self, answer: Answer) -> None:
        """Take the keeper's answer. Cells that live on are padded in the checkpoint that has it."""
        self._require(self.need is Need.ANSWER and self.fits(answer))
        self._settle(answer)
        self._owes_pad, self._is_checkpointed = bool(self._cells), False

    def measure(
        self, ledger: Ledger, sequence: int, as_of_ms: int, flags: tuple[str, ...], *, final: bool
    ) -> list[Measurement]:
        """Charge for a reading that has its answer. One that was refused is flagged `data_loss`."""
        self.ask(sequence, final=final)
        self._require(self.need is None)
        if self._masking.answer and self._masking.answer.refusal:
            flags = tuple(sorted({*flags, "data_loss"}))
        return super().measure(ledger, sequence, as_of_ms, flags, final=final)

    def rerandomise(self, ledger: Ledger) -> None:
        """Owe one more pad, which costs nothing. Frozen cells get theirs with their answer."""
        self._owes_pad |= bool(self._masking.sealed_seeds) and not self._masking.is_frozen

    def wants_pad(self, now_ms: int, every_ms: int) -> bool:
        masking = self._masking
        if self._owes_pad or (masking.public_key and masking.salt and not masking.sealed_seeds):
            return True
        is_time = now_ms // every_ms != masking.padded_ms // every_ms
        return (
            is_time
            and 0 < len(masking.sealed_seeds) < MOST_TIMED_PADS
            and not self._masking.is_frozen
        )

    def wipe(self) -> None:
        self._erase(self._masking)

    @property
    def _is_over(self) -> bool:
        """Whether its cells are gone for good."""
        return not self._masking.salt

    def _allocate(self) -> None:
        """Draw the name and the salt. The cells come with the first pad."""
        self._registration = self._plan.registration(self._entropy(_NAME_BYTES).hex())
        terms = msgspec.json.encode(self._registration)
        self._masking, self._is_new = Masking(terms, self._entropy(_SALT_BYTES)), True

    def _zeros(self) -> list[Cells]:
        return [np.zeros(table.size, table.dtype) for table in self._registration.tables]

    def _words(self, users: Words, lane: int) -> Words:
        """A pseudorandom word for each id: AES under the salt, of the id's hash and the lane."""
        if self._placer is None:
            self._placer = Cipher(algorithms.AES(self._masking.salt), modes.ECB()).encryptor()
        blocks, enciphered = np.empty((users.size, 2), "<u8"), np.empty(2 * users.size + 2, "<u8")
        blocks[:, 0], blocks[:, 1] = users, lane
        self._placer.update_into(blocks.reshape(-1).view("u1").data, enciphered.view("u1").data)
        words = enciphered[:-2:2].copy()
        wipe(blocks, enciphered)
        return words

    def _take_pad(self, seed: memoryview, sealed: bytes, now_ms: int) -> None:
        self._cells = self._cells or self._zeros()
        apply_pad(seed, self._cells, np.add)
        seeds = (*self._masking.sealed_seeds, sealed)
        self._masking = replace(self._masking, sealed_seeds=seeds, padded_ms=now_ms)
        self._in_memory = self._owes_pad = False

    def _settle(self, answer: Answer) -> None:
        self._masking = replace(self._masking, answer=answer)
        if self._masking.asked == self._registration.last:
            self.wipe()

    def _erase(self, masking: Masking) -> None:
        wipe(*self._cells)
        self._cells, self._placer, self._owes_pad = [], None, False
        self._masking = replace(masking, salt=b"", sealed_seeds=())

    def _read(self, sequence: int, *, final: bool) -> list[tuple[NoisySums | None, ...]]:
        """Each group's part of the answer. Where the keeper refused, there are no sums."""
        answer, readings = self._masking.answer, self._registration.readings(self._masking.asked)
        assert answer
        self._masking = replace(self._masking, asked=0, answer=None)
        found = {
            reading: NoisySums(values, reading.squared_sensitivity, 0, rho_nanos=reading.rho_nanos)
            for reading, values in zip(readings, answer.sums, strict=False)
        }
        layouts = (group.layout for group in self._plan.groups)
        return [tuple(map(found.get, layout.readings(final=final))) for layout in layouts]

    def _require(self, holds: bool) -> None:
        if not holds:
            raise OutOfOrderError(f"a window of query {self._plan.query!r} took a step too early")


def add_pads(
    windows: Iterable[MaskedWindow],
    sealer: Sealer,
    now_ms: int,
    every_ms: int,
    entropy: Entropy = SYSTEM_ENTROPY,
) -> None:
    """Give a fresh pad to each window that wants one, and forget it. A failure changes no cell."""
    if not (wanting := [window for window in windows if window.wants_pad(now_ms, every_ms)]):
        return
    recipients = [Recipient(w._masking.public_key, terms_hash(w._masking.terms)) for w in wanting]
    seeds = bytearray(entropy(SEED_BYTES * len(wanting)))
    try:
        sealed = sealer(recipients, seeds)
        for window, seed, own in list(zip(wanting, pieces(seeds, SEED_BYTES), sealed, strict=True)):
            window._take_pad(seed, own, now_ms)
    finally:
        erase(seeds)
