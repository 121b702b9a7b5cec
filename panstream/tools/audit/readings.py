"""The game against each of the keeper's readings, from a window's first pad to the noisy answer.

The observer has the answer. An audit cannot test the ciphers, so it does not judge masked cells.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from panstream.core.budget.circle import WHOLE
from panstream.core.cells.masked import Masked
from panstream.core.cells.sketch import Cells
from panstream.core.epsilon import NANOS
from panstream.core.keeper.answering import answer_exact, answer_masked
from panstream.core.keeper.readings import CappedSum, Histogram, Occupied, Pattern, Reading
from panstream.core.keeper.registration import Registration
from panstream.core.keeper.seals import KEY_BYTES, public_key_of, seal
from panstream.core.keeper.window import MaskedWindow, add_pads
from panstream.core.ledger import Ledger
from panstream.core.plan import Allowance, Layout, Plan
from panstream.core.prices import Rho
from panstream.core.samplers import Entropy, Integers

PRICE = Rho(NANOS // 2)
# At this price the noise is 0.
_VAST_NANOS = 2**60
_TABLE = Masked(size=8, bits=32, guard=2, lane=0)
_PERSON = np.array([1], np.uint64)


class Case(NamedTuple):
    """A reading, and the events that move it furthest. Each has a weight for every table."""

    reading: Reading
    in_both: tuple[int, ...]
    in_one: tuple[int, ...]


READING_CASES = {
    "keeper, occupied": Case(Occupied((0,), PRICE.nanos), (0,), (3,)),
    "keeper, histogram": Case(Histogram((0,), PRICE.nanos, edges=(1, 3)), (1,), (4,)),
    "keeper, capped sum": Case(CappedSum((0,), PRICE.nanos, cap=5), (0,), (50,)),
    "keeper, pattern": Case(Pattern((0, 1), PRICE.nanos), (1, 0), (0, 1)),
}


class ReadingGame:
    """Two copies of one window count the two streams, and each trial has both read anew.

    The keeper itself would answer once. This calls its arithmetic, which has no such memory.
    """

    def __init__(self, case: Case, drawing: Plan, entropy: Entropy) -> None:
        """`drawing` is any plan with one group that draws on a budget."""
        self._entropy, self._key = entropy, bytearray(entropy(KEY_BYTES))
        opened = self._open(_masked_plan(drawing, case.reading))
        self._terms = opened.masking.terms
        self._requests, exact = [], []
        for events in ([case.in_both], [case.in_both, case.in_one]):
            copies = map(np.copy, opened.arrays)
            window = MaskedWindow.restore(opened.plan, opened.masking, copies, 0, entropy)
            for weights in events:
                for table, weight in enumerate(weights):
                    window.add_users(0, _PERSON, weights=weight, table=table)
            counts = [a - b for a, b in zip(window.arrays, opened.arrays, strict=True)]
            exact.append(self._exact_sums(counts))
            self._requests.append(self._request(window))
        self._direction = exact[1] - exact[0]
        self._goal = exact[1] @ self._direction

    def play(self) -> tuple[bool, bool]:
        """Whether the sums went all the way to the person's, without them and with them."""
        absent, present = (self._is_as_far(*request) for request in self._requests)
        return absent, present

    def _is_as_far(self, cells: bytes, seeds: bytes) -> bool:
        masked = np.frombuffer(cells, np.uint8).copy()
        (sums,) = answer_masked(self._terms, self._key, 1, masked, seeds, self._entropy).sums
        return bool(self._direction @ sums >= self._goal)

    def _open(self, plan: Plan) -> MaskedWindow:
        window = MaskedWindow.start(plan, self._entropy, Ledger(), ())
        window.note_checkpointed()
        window.note_registered(public_key_of(self._key))
        add_pads([window], seal, 0, 1, self._entropy)
        return window

    def _request(self, window: MaskedWindow) -> tuple[bytes, bytes]:
        window.ask(1, final=True)
        add_pads([window], seal, 0, 1, self._entropy)
        window.note_checkpointed()
        _, tables, seeds = window.request()
        return b"".join(cells.tobytes() for cells in tables), b"".join(seeds)

    def _exact_sums(self, tables: list[Cells]) -> Integers:
        registration = Registration.from_terms(self._terms)
        noiseless = tuple(replace(item, rho_nanos=_VAST_NANOS) for item in registration.final)
        answer = answer_exact(replace(registration, final=noiseless), 1, tables, self._entropy)
        return np.array(answer.sums[0], np.int64)


def _masked_plan(drawing: Plan, reading: Reading) -> Plan:
    tables = (_TABLE,) * len(reading.tables)
    layout = Layout(0, _TABLE.slots, False, tables, arcs=WHOLE, final_readings=(reading,))
    assert drawing.terms
    terms = replace(drawing.terms, state_nanos=0)
    plan = replace(drawing, allowance=Allowance.of(0, PRICE), terms=terms)
    return plan.narrowed(replace(plan.groups[0], layout=layout))
