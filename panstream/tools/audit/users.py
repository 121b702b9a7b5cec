"""Plays the intruder against the real sketch and release code.

In one stream a user's records are all blanks. In the other, that user has events before a snapshot
of the whole table and again between the snapshot and the final release. That is the worst case:
the snapshot shows the first events, and it cancels the state noise out of the release.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.core.names import Statistic
from panstream.core.placement import hashed_slots
from panstream.core.plan import Budget, Plan
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.core.sketches import Cells, Cropped, Density, Incidence
from panstream.core.table import AnySketch, Table
from panstream.planning.planner import make_plan
from panstream.tools.audit.bounds import Sample, loss_at_least
from panstream.tools.audit.counters import CountersGame
from panstream.windows.batch import Batch
from panstream.windows.window import OpenWindow

CONFIDENCE = 0.999
SKETCHES: dict[str, tuple[type[AnySketch], Statistic]] = {
    "density": (Density, "distinct_users"),
    "incidence": (Incidence, "incidence"),
    "cropped": (Cropped, "cropped_mean"),
}

COUNTERS = "counters"
AUDITED = (*SKETCHES, COUNTERS)
# For each bound: two for every sketch, and two for the PBD learner.
ERROR_RATE = (1 - CONFIDENCE) / (2 * len(AUDITED) + 2)

# Equal parts, so that a fault in either stands out of the sampling error.
_BUDGET = Budget(state_nanos=NANOS, final_nanos=NANOS)
_CELLS_PER_SKETCH = 2
_STEP = 100


class Finding(NamedTuple):
    sketch: str
    observer: str
    loss_at_least: float
    claim: float

    @property
    def holds(self) -> bool:
        return self.loss_at_least <= self.claim


def audit(
    sketch: str,
    trials: int,
    on_trials: Callable[[int], None] = lambda _: None,
    entropy: Entropy = SYSTEM_ENTROPY,
) -> Iterator[Finding]:
    state, released = _BUDGET.state_nanos / NANOS, _BUDGET.released_nanos / NANOS
    game = CountersGame(state + released, entropy) if sketch == COUNTERS else _Game(sketch, entropy)
    rows = []
    for done in range(0, trials, _STEP):
        step = min(_STEP, trials - done)
        rows += [(game.play(present=False), game.play(present=True)) for _ in range(step)]
        on_trials(step)
    absent, present = np.array(rows).transpose(1, 0, 2)

    def bound(absent: Sample, present: Sample) -> float:
        return loss_at_least(absent, present, ERROR_RATE)

    if sketch == COUNTERS:
        yield Finding(sketch, "snapshot", bound(absent[:, :2], present[:, :2]), state)
        yield Finding(sketch, "release, past it", bound(absent[:, 2:], present[:, 2:]), released)
        return
    yield Finding(sketch, "snapshot", bound(absent[:, :-1], present[:, :-1]), state)
    yield Finding(sketch, "snapshot and release", bound(absent, present), state + released)


class _Game:
    def __init__(self, sketch: str, entropy: Entropy) -> None:
        kind, statistic = SKETCHES[sketch]
        self.plan = replace(_small_plan(entropy), statistics=(statistic,))
        self._entropy = entropy
        layout = self.plan.layout
        self._index = [type(item) for item in layout.sketches].index(kind)
        hashes = np.arange(1000, dtype=np.uint64)
        slots = hashed_slots(hashes, layout.salt, layout.slots)
        user = hashes[slots == self._index * _CELLS_PER_SKETCH][0]
        events = self.plan.crop  # enough to fire a cropped cell for certain
        self._events = Batch(
            np.zeros(events, np.uint8), np.zeros(events, np.int64), np.full(events, user)
        )
        self._known: dict[bytes, tuple[NDArray[np.int64], NDArray[np.int64]]] = {}

    def play(self, *, present: bool) -> list[int]:
        """Every cell of the snapshot, and then what the release adds to it."""
        window = OpenWindow.start(self.plan, self._entropy, Ledger(), ())
        if present:
            window.add(self._events, np.arange(len(self._events)))
        snapshot = [cells.copy() for cells in window.arrays]
        if present:
            window.add(self._events, np.arange(len(self._events)))
        released = window.close(NEVER_MS, (), Ledger())[0].sums[self._index]
        assert released is not None

        sums, direction = self._expectation(snapshot)
        # 0: the later events could not show; 1: no sum moved their way; 2: one did.
        moved = ((np.array(released.values) - sums) * direction > 0).any()
        return [*np.concatenate(snapshot).tolist(), int(direction.any()) + int(moved)]

    def _expectation(self, snapshot: list[Cells]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The snapshot's sums, and how the user's later events would most likely move them."""
        sketch, cells = self.plan.layout.sketches[self._index], snapshot[self._index]
        if (key := cells.tobytes()) not in self._known:
            later = Table(self.plan.layout, [array.copy() for array in snapshot], _truthful_words)
            later.add(self._events.hashes)
            sums = sketch.sums(cells)
            self._known[key] = sums, sketch.sums(later.arrays[self._index]) - sums
        return self._known[key]


def _small_plan(entropy: Entropy) -> Plan:
    """The planner's sketches, cut down to so few cells that the intruder can study each."""
    epsilon = (_BUDGET.state_nanos + _BUDGET.released_nanos) / NANOS
    query = QueryConfig(name="audit", window="all", epsilon=epsilon, expected_users=1000)
    plan = make_plan(query, Span(DAWN_MS, NEVER_MS), entropy, _BUDGET)
    sketches = tuple(
        replace(sketch, size=_CELLS_PER_SKETCH, stride=1) for sketch in plan.layout.sketches
    )
    layout = replace(plan.layout, slots=_CELLS_PER_SKETCH * len(sketches), sketches=sketches)
    return plan.narrowed(replace(plan.groups[0], layout=layout))


def _truthful_words(size: int) -> bytes:
    """From the middle of the range, where a randomized response tells the truth."""
    return b"\x80" * size
