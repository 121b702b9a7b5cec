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
from panstream.core.budget.circle import WHOLE
from panstream.core.budget.terms import Limit, Terms
from panstream.core.cells.amounts import Amounts
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.density import Density
from panstream.core.cells.incidence import Incidence
from panstream.core.cells.sketch import Cells
from panstream.core.epsilon import HEAVY, MOST_STATE_NANOS, NANOS, light_weight
from panstream.core.ledger import Ledger
from panstream.core.placement import hashed_slots
from panstream.core.plan import Allowance, AnySketch, Plan, Questions
from panstream.core.prices import Rho
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.planning.planner import make_plan
from panstream.questions import amounts
from panstream.tools.audit.bounds import Sample, loss_at_least, rho_at_least
from panstream.tools.audit.counters import CountersGame
from panstream.windows.batch import Batch, Texts
from panstream.windows.window import OpenUserWindow

CONFIDENCE = 0.999
SKETCHES: dict[str, tuple[type[AnySketch], str]] = {
    "density": (Density, "distinct_users"),
    "incidence": (Incidence, "incidence"),
    "cropped": (Cropped, "cropped_mean"),
    "lost users": (Density, "growth"),
    "amounts": (Amounts, "amount"),
}

COUNTERS = "counters"
GAUSSIAN = "gaussian noise"
AUDITED = (*SKETCHES, COUNTERS, GAUSSIAN)
# For each bound: at most two for every mechanism, and two for the PBD learner.
ERROR_RATE = (1 - CONFIDENCE) / (2 * len(AUDITED) + 2)

# Equal parts, so that a fault in either stands out of the sampling error.
_ALLOWANCE = Allowance(state_nanos=NANOS, final_nanos=NANOS)
# Its cells all but never lie, so the reading's noise alone hides the user.
_DRAWING = Allowance.of(MOST_STATE_NANOS, Rho(NANOS // 2))
_CELLS_PER_SKETCH = 2
_STEP = 100
_ALL_THE_WAY = 3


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
    state, released = _ALLOWANCE.state_nanos / NANOS, _ALLOWANCE.released_nanos / NANOS
    game = CountersGame(state + released, entropy) if sketch == COUNTERS else _Game(sketch, entropy)
    rows = []
    for done in range(0, trials, _STEP):
        step = min(_STEP, trials - done)
        rows += [(game.play(present=False), game.play(present=True)) for _ in range(step)]
        on_trials(step)
    absent, present = np.array(rows).transpose(1, 0, 2)

    def bound(absent: Sample, present: Sample) -> float:
        return loss_at_least(absent, present, ERROR_RATE)

    if sketch == GAUSSIAN:
        misses, hits = (int(np.sum(sample[:, -1] == _ALL_THE_WAY)) for sample in (absent, present))
        rho = rho_at_least(hits, misses, trials, ERROR_RATE)
        yield Finding(sketch, "release, as rho", rho, _DRAWING.final_nanos / NANOS)
        return
    if sketch == COUNTERS:
        yield Finding(sketch, "snapshot", bound(absent[:, :2], present[:, :2]), state)
        yield Finding(sketch, "release, past it", bound(absent[:, 2:], present[:, 2:]), released)
        return
    yield Finding(sketch, "snapshot", bound(absent[:, :-1], present[:, :-1]), state)
    yield Finding(sketch, "snapshot and release", bound(absent, present), state + released)


class _Game:
    def __init__(self, sketch: str, entropy: Entropy) -> None:
        kind, statistic = SKETCHES["cropped" if sketch == GAUSSIAN else sketch]
        self.plan = replace(_small_plan(sketch, entropy), statistics=(statistic,))
        self._entropy, self._ledger = entropy, Ledger()
        layout = self.plan.layout
        self._index = [type(item) for item in layout.sketches].index(kind)
        hashes = np.arange(1000, dtype=np.uint64)
        slots = hashed_slots(hashes, layout.salt, layout.slots)
        user = hashes[slots == self._index * _CELLS_PER_SKETCH][0]
        events = self.plan.crop  # enough to fire a cropped cell for certain
        ids = np.full(events, user)
        self._events = Batch(
            np.zeros(events, np.uint8),
            np.zeros(events, np.int64),
            ids,
            fields={"amount": Texts.of(["3"] * events)},
            coarse_hashes=ids,
        )
        self._known: dict[bytes, tuple[NDArray[np.int64], NDArray[np.int64]]] = {}

    def play(self, *, present: bool) -> list[int]:
        """Every cell of the snapshot, and then what the release adds to it."""
        window = OpenUserWindow.start(self.plan, self._entropy, self._ledger, ())
        if self.plan.questions.clears:
            # In both streams the user came in the first of the two windows.
            window.add_users(0, self._events.hashes[:1].copy())
        if present and not self.plan.draws:
            window.add(self._events, np.arange(len(self._events)))
        snapshot = [cells.copy() for cells in window.arrays]
        if present:
            window.add(self._events, np.arange(len(self._events)))
        released = window.close(NEVER_MS, (), Ledger())[0].sums[self._index]
        assert released is not None

        sums, direction = self._expectation(snapshot)
        # 0: the later events could not show; 1: no sum moved their way; 2: one did; 3: as far.
        moves = (np.array(released.values) - sums) * direction
        steps = [direction.any(), (moves > 0).any()]
        if self.plan.draws:
            steps.append(moves.sum() >= direction @ direction)
        return [*np.concatenate(snapshot).tolist(), int(sum(steps))]

    def _expectation(self, snapshot: list[Cells]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The snapshot's sums, and how the user's later events would most likely move them."""
        sketch, cells = self.plan.layout.sketches[self._index], snapshot[self._index]
        if (key := cells.tobytes()) not in self._known:
            later = OpenUserWindow.resume(self.plan, map(np.copy, snapshot), 0, _truthful_words)
            later.add(self._events, np.arange(len(self._events)))
            sums = sketch.sums(cells)
            self._known[key] = sums, sketch.sums(later.arrays[self._index]) - sums
        return self._known[key]


def _small_plan(audited: str, entropy: Entropy) -> Plan:
    """The planner's sketches, cut down to so few cells that the intruder can study each."""
    epsilon = (_ALLOWANCE.state_nanos + _ALLOWANCE.released_nanos) / NANOS
    query = QueryConfig(name="audit", window="all", epsilon=epsilon, expected_users=1000)
    plan = make_plan(query, Span(DAWN_MS, NEVER_MS), entropy, _ALLOWANCE)
    sketches = tuple(
        replace(sketch, size=_CELLS_PER_SKETCH, stride=1) for sketch in plan.layout.sketches
    )
    bits = sketches[0]
    assert isinstance(bits, Density)
    if audited == "lost users":
        plan = replace(plan, next_ms=0, questions=Questions(clears=True))
    if audited == "amounts":
        sketches = (Amounts(bits.light, bits.heavy, crop=4, bins=2, size=_CELLS_PER_SKETCH),)
        plan = replace(plan, questions=Questions(weight_path="amount", cap=amounts.UNITS))
    layout = plan.layout
    if audited == GAUSSIAN:
        light = light_weight(_DRAWING.state_nanos - 1)
        sketches = (Cropped(light, HEAVY, plan.crop, size=_CELLS_PER_SKETCH),)
        limit = Limit(epsilon_nanos=100 * NANOS, period_ms=1, delta=1e-6, breaches=1)
        terms = Terms(
            limit=limit, salt=0, state_nanos=MOST_STATE_NANOS, exposure_nanos=0, rho_nanos=0, laps=1
        )
        plan, layout = replace(plan, allowance=_DRAWING, terms=terms), replace(layout, arcs=WHOLE)
    layout = replace(layout, slots=_CELLS_PER_SKETCH * len(sketches), sketches=sketches)
    return plan.narrowed(replace(plan.groups[0], layout=layout))


def _truthful_words(size: int) -> bytes:
    """From the middle of the range, where a randomized response tells the truth."""
    return b"\x80" * size
