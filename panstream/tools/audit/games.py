"""Plays the intruder against the real code, on two inputs that differ in one person.

Both streams of a trial start from the same cells, since drawing those is much of its cost. That is
sound, because each stream's probabilities get a confidence bound of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from panstream.clock import MIN_MS, NEVER_MS
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.circle import WHOLE
from panstream.core.budget.terms import Limit, Terms
from panstream.core.cells.amounts import Amounts, Tallies
from panstream.core.cells.counters import BLOCK_STEPS
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.density import Density
from panstream.core.cells.incidence import Incidence
from panstream.core.cells.sketch import Cells
from panstream.core.epsilon import HEAVY, MOST_STATE_NANOS, NANOS, light_weight
from panstream.core.ledger import Ledger
from panstream.core.placement import hashed_slots
from panstream.core.plan import Allowance, AnySketch, Plan, Questions
from panstream.core.prices import Rho
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy, Integers
from panstream.planning.planner import make_plan
from panstream.questions import amounts
from panstream.tools.audit.bounds import loss_at_least, rate_at_least, rho_at_least
from panstream.tools.audit.readings import PRICE, READING_CASES, ReadingGame
from panstream.tools.audit.surveys import SurveyGame
from panstream.tools.pbd.noise import noisy_histogram
from panstream.windows.batch import Batch, Quantities
from panstream.windows.window import OpenEventWindow, OpenUserWindow

CONFIDENCE = 0.999
SKETCHES: dict[str, tuple[type[AnySketch], str]] = {
    "density": (Density, "distinct_users"),
    "incidence": (Incidence, "incidence"),
    "cropped": (Cropped, "cropped_mean"),
    "lost users": (Density, "growth"),
    "amounts": (Amounts, "amount"),
    "event totals": (Tallies, "event_total"),
}

COUNTERS = "counters"
GAUSSIAN = "gaussian noise"
SURVEY = "survey"
# The coins, the samples in common, and the two values of the other one. The first case has one
# bin for each count. In the second, that sample also tips the lower quantile across a gap.
LEARNER_CASES = {
    "learn-pbd, sparse": (2, [0, 1, 1, 2] * 5, (0, 2)),
    "learn-pbd, trimmed": (40, [0] * 5 + [20] * 14, (0, 20)),
}
AUDITED = (*SKETCHES, COUNTERS, GAUSSIAN, *READING_CASES, SURVEY, *LEARNER_CASES)
# For each bound. The sketches, the counters and the survey have two, and any other has one.
_ERROR_RATE = (1 - CONFIDENCE) / (len(AUDITED) + len((*SKETCHES, COUNTERS, SURVEY)))

# Equal parts, so that a fault in either stands out of the sampling error.
_ALLOWANCE = Allowance(state_nanos=NANOS, final_nanos=NANOS)
_STATE, _RELEASED = _ALLOWANCE.state_nanos / NANOS, _ALLOWANCE.released_nanos / NANOS
# Its cells all but never lie, so the reading's noise alone hides the user.
_DRAWING = Allowance.of(MOST_STATE_NANOS, Rho(NANOS // 2))
_CELLS_PER_SKETCH = 2
_ALL_THE_WAY = 3

# What the observer sees in one trial, without the person and with them.
Views = tuple[list[int], list[int]]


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
) -> list[Finding]:
    """Bound the privacy loss of one of `AUDITED` from below, for each observer of it."""
    if sketch in READING_CASES:
        return [_audit_reading(sketch, trials, on_trials, entropy)]
    if sketch == SURVEY:
        return _audit_survey(trials, on_trials, entropy)
    kind = _CountersGame if sketch == COUNTERS else _SketchGame
    game, rows = (_LearnerGame if sketch in LEARNER_CASES else kind)(sketch, entropy), []
    for _ in range(trials):
        rows.append(game.play())
        on_trials(1)
    absent, present = np.array(rows).transpose(1, 0, 2)
    if sketch == GAUSSIAN:
        misses, hits = (int(np.sum(sample[:, -1] == _ALL_THE_WAY)) for sample in (absent, present))
        rho = rho_at_least(hits, misses, trials, _ERROR_RATE)
        return [Finding(sketch, "release, as rho", rho, _DRAWING.final_nanos / NANOS)]
    return [
        Finding(sketch, name, loss_at_least(absent[:, seen], present[:, seen], _ERROR_RATE), claim)
        for name, seen, claim in game.observers
    ]


def _audit_reading(
    name: str, trials: int, on_trials: Callable[[int], None], entropy: Entropy
) -> Finding:
    game, rows = ReadingGame(READING_CASES[name], _small_plan(GAUSSIAN, entropy), entropy), []
    for _ in range(trials):
        rows.append(game.play())
        on_trials(1)
    misses, hits = np.sum(rows, axis=0).tolist()
    rho = rho_at_least(hits, misses, trials, _ERROR_RATE)
    return Finding(name, "answer, as rho", rho, PRICE.nanos / NANOS)


def _audit_survey(trials: int, on_trials: Callable[[int], None], entropy: Entropy) -> list[Finding]:
    terms = _small_plan(GAUSSIAN, entropy).terms
    assert terms
    game, rows = SurveyGame(terms, entropy), []
    for _ in range(trials):
        rows.append(game.play())
        on_trials(1)
    misses, hits, named = np.sum(rows, axis=0).tolist()
    rho = rho_at_least(hits, misses, trials, _ERROR_RATE)
    delta = rate_at_least(named, trials, _ERROR_RATE)
    return [
        Finding(SURVEY, "counts, as rho", rho, game.survey.rho_nanos / NANOS),
        Finding(SURVEY, "a lone value, as delta", delta, float(game.survey.delta)),
    ]


class _SketchGame:
    """The game against a table of users: one user has events before a snapshot and after it.

    The other stream has neither. That is the worst case: the snapshot shows the first events, and
    it cancels the state noise out of the final release.
    """

    # Each has a name, the part of a view that it holds, and the loss that is claimed against it.
    observers = (
        ("snapshot", slice(-1), _STATE),
        ("snapshot and release", slice(None), _STATE + _RELEASED),
    )

    def __init__(self, sketch: str, entropy: Entropy) -> None:
        kind, statistic = SKETCHES["cropped" if sketch == GAUSSIAN else sketch]
        self._plan = replace(_small_plan(sketch, entropy), statistics=(statistic,))
        self._entropy, self._ledger = entropy, Ledger()
        layout = self._plan.layout
        self._index = [type(item) for item in layout.sketches].index(kind)
        hashes = np.arange(1000, dtype=np.uint64)
        slots = hashed_slots(hashes, layout.salt, layout.slots)
        user = hashes[slots == self._index * _CELLS_PER_SKETCH][0]
        events = self._plan.crop  # enough to fire a cropped cell for certain
        ids = np.full(events, user)
        self._events = Batch(
            np.zeros(events, np.uint8),
            np.zeros(events, np.int64),
            ids,
            quantities={"amount": Quantities.of([3.0] * events)},
            coarse_hashes=ids,
        )
        self._rows = np.arange(events)
        self._known: dict[bytes, tuple[Integers, Integers]] = {}

    def play(self) -> Views:
        window = OpenUserWindow.start(self._plan, self._entropy, self._ledger, ())
        if self._plan.questions.clears:
            # In both streams the user came in the first of the two windows.
            window.add_users(0, self._events.hashes[:1].copy())
        absent = self._view(window, present=False)
        if not self._plan.draws:
            window.add(self._events, self._rows)
        return absent, self._view(window, present=True)

    def _view(self, window: OpenUserWindow, *, present: bool) -> list[int]:
        """Every cell of the snapshot, and then what the release adds to it."""
        cells: list[int] = np.concatenate(window.arrays).tolist()
        sums, direction = self._expectation(window.arrays)
        # 0: the later events could not show; 1: no sum moved their way; 2: one did; 3: as far.
        if not direction.any():
            return [*cells, 0]
        if present:
            window.add(self._events, self._rows)
        else:
            window = OpenUserWindow.resume(
                self._plan, map(np.copy, window.arrays), 0, self._entropy
            )
        released = window.close(NEVER_MS, (), Ledger())[0].sums[self._index]
        assert released is not None
        moves = (released.values - sums) * direction
        as_far = self._plan.draws and moves.sum() >= direction @ direction
        return [*cells, 1 + int(moves.max() > 0) + int(as_far)]

    def _expectation(self, snapshot: list[Cells]) -> tuple[Integers, Integers]:
        """The snapshot's sums, and how the user's later events would most likely move them."""
        sketch, cells = self._plan.layout.sketches[self._index], snapshot[self._index]
        if (key := cells.tobytes()) not in self._known:
            later = OpenUserWindow.resume(self._plan, map(np.copy, snapshot), 0, _truthful_words)
            later.add(self._events, self._rows)
            sums = sketch.sums(cells)
            self._known[key] = sums, sketch.sums(later.arrays[self._index]) - sums
        return self._known[key]


class _CountersGame:
    """The game against the counters: there is one event before a snapshot and one after it.

    The other stream has neither. The snapshot is judged on the first, and what the release adds to
    the snapshot on the second.
    """

    observers = (("snapshot", slice(2), _STATE), ("release, past it", slice(2, None), _RELEASED))

    def __init__(self, _: str, entropy: Entropy) -> None:
        span, epsilon = Span(0, 1000 * BLOCK_STEPS), _STATE + _RELEASED
        settings = {"unit": "event", "window": f"{BLOCK_STEPS}s", "publish_every": "1s"}
        query = QueryConfig.model_validate(settings | {"name": "audit", "epsilon": epsilon})
        plan = make_plan(query, span, entropy)
        with_tree = replace(plan.layout.sketches[0], size=BLOCK_STEPS + 1)
        layout = replace(plan.layout, sketches=(with_tree,))
        self._plan, self._entropy = plan.narrowed(replace(plan.groups[0], layout=layout)), entropy
        times_ms = np.array([span.end_ms - 1])
        self._event = Batch(np.zeros(1, np.uint8), times_ms, np.zeros(1, np.uint64))

    def play(self) -> Views:
        plan, entropy = self._plan, self._entropy
        window = OpenEventWindow.start(plan, entropy, Ledger(), ())
        window.skip_to(BLOCK_STEPS - 1)
        twin = OpenEventWindow.resume(plan, map(np.copy, window.arrays), window.sequence, entropy)
        return self._view(twin, np.arange(0)), self._view(window, np.arange(1))

    def _view(self, window: OpenEventWindow, rows: Integers) -> list[int]:
        """Whether the last step and the only node are above 0, then if the release raised them."""
        window.add(self._event, rows)
        snapshot = window.arrays[0][BLOCK_STEPS - 1 :].astype(np.int64)
        window.add(self._event, rows)
        (sums,) = window.close(self._plan.end_ms, (), Ledger())[0].sums
        assert sums is not None
        step, _, node, _ = sums.values
        return [*map(int, snapshot > 0), *map(int, np.array([step, node]) > snapshot)]


class _LearnerGame:
    """The game against the PBD learner: the observer has the histogram, which decides all else."""

    observers = (("noisy histogram", slice(None), 1.0),)

    def __init__(self, case: str, entropy: Entropy) -> None:
        (self._coins, self._common, self._pair), self._entropy = LEARNER_CASES[case], entropy

    def play(self) -> Views:
        return self._view(self._pair[0]), self._view(self._pair[1])

    def _view(self, own: int) -> list[int]:
        """Where the bins begin and end, and whether each bin in question is above the common."""
        noisy = noisy_histogram(np.array([*self._common, own]), self._coins, NANOS, self._entropy)
        edges = noisy.edges
        bins = (edges.searchsorted([*self._pair, *self._common], side="right") - 1).tolist()
        above = [noisy.sums.values[at] > bins[2:].count(at) for at in bins[:2]]
        return [int(edges[1]), int(edges[-2]), *map(int, above)]


def _small_plan(audited: str, entropy: Entropy) -> Plan:
    """The planner's sketches, cut down to so few cells that the intruder can study each."""
    query = QueryConfig(name="audit", window="all", epsilon=_STATE + _RELEASED, expected_users=1000)
    plan = make_plan(query, Span(MIN_MS, NEVER_MS), entropy, _ALLOWANCE)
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
    if audited == "event totals":
        sketches = (Tallies(bits.light, bits.heavy, 4, bins=2, cap=2, size=_CELLS_PER_SKETCH),)
        plan = replace(plan, questions=Questions(reads=(("event_total", ("tallies",)),)))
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
    """Entropy from the middle of the range, where a randomized response tells the truth."""
    return b"\x80" * size
