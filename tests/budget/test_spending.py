"""The ledger's arithmetic, against a model that lists every window, point and period."""

from random import Random
from typing import NamedTuple

import numpy as np
import pytest

from panstream.clock import NEVER_MS
from panstream.core.budget import spending as module
from panstream.core.budget.circle import POINTS, union
from panstream.core.budget.spending import Spending
from panstream.core.budget.terms import Limit, Terms
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger

PERIOD, PIECES = 7, 4
PIECE = POINTS // PIECES
FIRSTS = range(-PERIOD - 1, 70)


def terms_of(epsilon, state, exposure=0, salt=0):
    limit = Limit(epsilon_nanos=epsilon * NANOS, period_ms=PERIOD, delta=1e-6, breaches=1)
    costs = {"state_nanos": state * NANOS, "exposure_nanos": exposure * NANOS}
    return Terms(limit=limit, salt=salt, rho_nanos=0, laps=2, order=14, **costs)


TERMS = [terms_of(4, 2), terms_of(4, 1, 9), terms_of(8, 3), terms_of(3, 1)]


class Window(NamedTuple):
    query: str
    terms: Terms
    arcs: tuple
    nanos: int
    start: int
    end: int

    def laps_on(self, piece):
        return sum(a <= (piece + lap * PIECES) * PIECE < b for a, b in self.arcs for lap in (0, 1))


def random_windows(seed, count=60):
    """Most continue a series at a fixed step, so that runs form."""
    random, series = Random(seed), []
    for _ in range(6):
        pieces = random.sample(range(2 * PIECES), random.choice([0, 1, 2, 5]))
        arcs = union((piece * PIECE, (piece + 1) * PIECE) for piece in pieces)
        nanos = random.choice([1, 2, 3]) * (10**7 if arcs else 10**8)
        start, length = random.randrange(20), random.choice([1, 2, 9])
        first = Window(
            random.choice("ab"), random.choice(TERMS), arcs, nanos, start, start + length
        )
        series.append([first, random.choice([1, 2, 3, 8, 9, 10])])
    for _ in range(count):
        window, step = own = random.choice(series)
        yield window
        shift = (
            step
            if random.random() < 0.8 and window.end < 50
            else random.randrange(40) - window.start
        )
        own[0] = window._replace(start=window.start + shift, end=window.end + shift)


def costs(windows, first, piece):
    inside = [item for item in windows if item.start < first + PERIOD and item.end > first]
    rho = sum(item.nanos * item.laps_on(piece) for item in inside)
    return rho, sum(item.nanos for item in inside if not item.arcs), {item.terms for item in inside}


def model_allows(windows, new):
    for first in range(new.start - PERIOD + 1, new.end):
        for piece in (at for at in range(PIECES) if new.laps_on(at) or not new.arcs):
            rho, pure, terms = costs([*windows, new], first, piece)
            state, exposure = (
                max(t.state_nanos for t in terms),
                max(t.exposure_nanos for t in terms),
            )
            if all(rho > t.limit.most_rho_nanos(state, pure, exposure, t.order) for t in terms):
                return False
    return True


def listed(spending):
    return [
        Window(
            item.query, spending.terms[item.terms], item.arcs, item.nanos, at, at + item.length_ms
        )
        for item in spending.charges
        for at in range(item.start_ms, item.last_ms + 1, item.step_ms)
    ]


def table_of(windows):
    return np.array([[costs(windows, first, at)[:2] for at in range(PIECES)] for first in FIRSTS])


def recorded(windows):
    spending = Spending()
    for window in windows:
        spending.add(spending.charge_for(*window))
    return spending


@pytest.mark.parametrize("seeds", [range(at, at + 8) for at in (0, 8, 16)])
def test_a_window_is_allowed_exactly_when_every_period_and_point_has_room(seeds):
    answers = set()
    for seed in seeds:
        spending, admitted = Spending(), []
        for window in random_windows(seed):
            charge = spending.charge_for(*window)
            assert spending.has(charge) == any(
                old._replace(nanos=0, arcs=()) == window._replace(nanos=0, arcs=())
                and old.nanos >= window.nanos
                and bool(old.arcs) == bool(window.arcs)
                and union(old.arcs + window.arcs) == old.arcs
                for old in admitted
            )
            answers.add(allowed := spending.allows(charge))
            assert allowed == model_allows(admitted, window)
            if allowed:
                spending.add(charge)
                admitted.append(window)
        assert sorted(map(repr, listed(spending))) == sorted(map(repr, admitted))
    assert answers == {True, False}


@pytest.mark.parametrize("seed", range(6))
def test_merged_runs_charge_at_least_as_much_and_are_never_taken_as_paid(seed, monkeypatch):
    monkeypatch.setattr(module, "_MOST_RUNS", 2)
    windows = list(random_windows(seed))

    spending = recorded(windows)

    assert len(spending.charges) <= 6 * 2
    assert (table_of(listed(spending)) >= table_of(windows)).all()
    merged = [item for item in listed(spending) if item.query not in "ab"]
    assert merged
    assert not any(
        spending.has(spending.charge_for(m.query[0], *m[1:]))
        for m in merged
        if m._replace(query=m.query[0]) not in windows
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("before", "steps"), [(NEVER_MS, 1), (NEVER_MS, 24), (25, 3)])
def test_a_bounded_record_charges_at_least_as_much(seed, before, steps):
    windows = list(random_windows(seed))

    short = table_of(listed(recorded(windows).bounded(before, steps)))

    true = table_of(windows)
    # On another circle any id may be at the worst point.
    assert (short >= (true.max(axis=1, keepdims=True) if before == NEVER_MS else true)).all()
    assert not short[-1].any() or true[-1].any()


def test_the_records_of_two_circles_add_up_at_their_worst_points():
    ours = list(random_windows(0))
    theirs = [item._replace(terms=terms_of(4, 2, salt=1)) for item in random_windows(1)]
    ledger = Ledger(spending=recorded(ours))

    ledger.absorb(Ledger(spending=recorded(theirs)))

    least = table_of(ours) + table_of(theirs).max(axis=1, keepdims=True)
    assert ledger.spending.salt == 0
    assert (table_of(listed(ledger.spending)) >= least).all()
