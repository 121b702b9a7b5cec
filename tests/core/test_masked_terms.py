"""The keeper refuses unsound terms, and the daemon a masked plan that is unsound or unpaid."""

import msgspec
import pytest
from msgspec.structs import replace

from panstream.core.budget.circle import POINTS
from panstream.core.cells.density import Density
from panstream.core.keeper import registration as limits
from panstream.core.keeper.readings import CappedSum, Histogram, Occupied, Pattern
from panstream.core.keeper.registration import Registration, UnsoundTermsError
from panstream.core.keeper.window import MaskedWindow
from panstream.core.ledger import Ledger, RefusedError
from panstream.core.names import MOST_FUNNEL_STEPS
from panstream.core.verification import UnsoundPlanError, verify
from panstream.core.window import UserWindow
from tests.core.masked import PLAN, TABLE
from tests.support.core import seeded

SOUND = PLAN.registration("0" * 32)
ONE = Occupied((0,), 1)


def terms(**changes):
    return msgspec.json.encode(msgspec.to_builtins(SOUND) | changes)


def second_table(**changes):
    return terms(tables=[TABLE, replace(TABLE, **changes)])


MALFORMED, BAD_TABLE, BAD_READING = "terms are malformed", "a table is", "a reading is malformed"
UNALIGNED = "give an id different cells"
UNSOUND_TERMS = {
    "too long": (terms() + b" " * limits.MOST_TERMS_BYTES, "MiB long"),
    "cut off": (terms()[:-1], MALFORMED),
    "deeply nested": (b'{"tables": [{"x": ' + b"[" * 100_000, MALFORMED),
    "not UTF-8": (terms().replace(b"0" * 32, b"\xff" * 32), MALFORMED),
    "a later version": (terms(version=2), MALFORMED),
    "an unknown key": (terms(noise=False), MALFORMED),
    "a path for a name": (terms(name="../" + "0" * 29), MALFORMED),
    "a name and a line break": (terms(name="0" * 32 + "\n"), MALFORMED),
    "interims below 0": (terms(interims=-1), MALFORMED),
    "too many interims": (terms(interims=limits.MOST_INTERIMS + 1), MALFORMED),
    "a time beyond 64 bits": (terms(due_ms=2**63), MALFORMED),
    "noisy cells": (terms(tables=[Density(1, 2, size=8)] * 2), MALFORMED),
    "no table": (terms(tables=[]), "they need 1 to"),
    "too many tables": (terms(tables=[TABLE] * (limits.MOST_TABLES + 1)), "they need 1 to"),
    "a vast table": (second_table(size=limits.MOST_TABLE_BYTES), "tables take over"),
    "no cells": (second_table(size=0, guard=0), BAD_TABLE),
    "only guards": (second_table(guard=TABLE.size), BAD_TABLE),
    "guards below 0": (second_table(guard=-1), BAD_TABLE),
    "no stride": (second_table(stride=0), BAD_TABLE),
    "a vast stride": (second_table(stride=2**16), BAD_TABLE),
    "cells of 8 bits": (second_table(bits=8), BAD_TABLE),
    "a lane below 0": (second_table(lane=-1), BAD_TABLE),
    "a vast lane": (second_table(lane=2**32), BAD_TABLE),
    "a pattern across lanes": (second_table(lane=1), UNALIGNED),
    "a pattern across sizes": (second_table(size=TABLE.size + 1), UNALIGNED),
    "a pattern across strides": (second_table(stride=2), UNALIGNED),
    "a pattern across guards": (second_table(guard=TABLE.guard + 1), UNALIGNED),
}
UNSOUND_READINGS = {
    "an unknown kind": ([{"kind": "cells", "tables": [0], "rho_nanos": 1}], MALFORMED),
    "its own sensitivity": ([msgspec.to_builtins(ONE) | {"squared_sensitivity": 0}], MALFORMED),
    "no price": ([Occupied((0,), 0)], MALFORMED),
    "a vast price": ([Occupied((0,), 2**61)], MALFORMED),
    "no table": ([Occupied((), 1)], BAD_READING),
    "two tables occupied": ([Occupied((0, 1), 1)], BAD_READING),
    "a histogram of two tables": ([Histogram((0, 1), 1, edges=(1,))], BAD_READING),
    "no bins": ([Histogram((0,), 1, edges=())], BAD_READING),
    "a bin for empty cells": ([Histogram((0,), 1, edges=(0, 1))], BAD_READING),
    "an edge twice": ([Histogram((0,), 1, edges=(1, 1))], BAD_READING),
    "falling edges": ([Histogram((0,), 1, edges=(2, 1))], BAD_READING),
    "a vast edge": ([Histogram((0,), 1, edges=(2**31,))], BAD_READING),
    "a sum of two tables": ([CappedSum((0, 1), 1, cap=1)], BAD_READING),
    "no cap": ([CappedSum((0,), 1, cap=0)], BAD_READING),
    "a vast cap": ([CappedSum((0,), 1, cap=2**24 + 1)], BAD_READING),
    "an empty pattern": ([Pattern((), 1)], BAD_READING),
    "a long pattern": ([Pattern((0,) * (MOST_FUNNEL_STEPS + 1), 1, leading=True)], BAD_READING),
    "too many visits": ([ONE] * 9, "read too much"),
    "a table past the last": ([Occupied((2,), 1)], "a table that they lack"),
    "a table before the first": ([Occupied((-1,), 1)], "a table that they lack"),
}


def test_sound_terms_are_read_as_they_were_written():
    assert Registration.from_terms(terms()) == SOUND


@pytest.mark.parametrize("fault", UNSOUND_TERMS)
def test_unsound_terms_are_refused(fault):
    text, reason = UNSOUND_TERMS[fault]

    with pytest.raises(UnsoundTermsError, match=reason):
        Registration.from_terms(text)


@pytest.mark.parametrize("fault", UNSOUND_READINGS)
def test_an_unsound_reading_is_refused_as_an_interim_and_as_the_last(fault):
    readings, reason = UNSOUND_READINGS[fault]

    for key in ("interim", "final"):
        with pytest.raises(UnsoundTermsError, match=reason):
            Registration.from_terms(terms(**{key: readings}))


def test_too_many_sums_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_SUMS", 4)
    Registration.from_terms(terms(final=[Pattern((0, 1), 1), ONE]))

    with pytest.raises(UnsoundTermsError, match="read too much"):
        Registration.from_terms(terms(final=[Pattern((0, 1), 1), ONE, ONE]))


@pytest.mark.parametrize("number", [-1, 0, SOUND.last + 1])
def test_a_reading_outside_the_terms_does_not_exist(number):
    with pytest.raises(UnsoundTermsError, match="no reading"):
        SOUND.readings(number)


def with_layout(**changes):
    return PLAN.narrowed(replace(PLAN.groups[0], layout=replace(PLAN.layout, **changes)))


def with_allowance(**changes):
    return replace(PLAN, allowance=replace(PLAN.allowance, **changes))


def beside(plan):
    return replace(PLAN, groups=PLAN.groups + plan.groups)


class Noiseless(Occupied, frozen=True, tag="occupied"):
    squared_sensitivity = 0


NOISY = Density(1, 2, size=8)
UNPAID, MIXED, PART = "cost more than it pays", "only some of its cells", "the whole circle"
UNSOUND_PLANS = {
    "no budget": (replace(PLAN, terms=None), "draws on no budget"),
    "a price in epsilon": (with_allowance(in_rho=False), "draws on no budget"),
    "a noisy table after the masked": (with_layout(sketches=(TABLE, TABLE, NOISY)), MIXED),
    "a noisy table before the masked": (with_layout(sketches=(NOISY, TABLE, TABLE)), MIXED),
    "a noisy group": (beside(with_layout(sketches=(NOISY,))), MIXED),
    "no arcs": (with_layout(arcs=()), PART),
    "half the circle": (with_layout(arcs=((0, POINTS // 2),)), PART),
    "a later group on half the circle": (beside(with_layout(arcs=((0, POINTS // 2),))), PART),
    "dense ids": (with_layout(dense=True), PART),
    "unsound terms": (with_layout(sketches=(TABLE, replace(TABLE, lane=1))), UNALIGNED),
    "a cheap last reading": (with_allowance(final_nanos=PLAN.allowance.final_nanos - 1), UNPAID),
    "a cheap interim": (with_allowance(interim_nanos=PLAN.allowance.interim_nanos - 1), UNPAID),
    "a group that reads for free": (beside(with_layout(final_readings=(ONE,))), UNPAID),
    "a free interim of a group": (beside(with_layout(interim_readings=(ONE,))), UNPAID),
    "a price that wraps around": (with_allowance(interim_nanos=2**60), "too vast"),
    "a refund of state": (with_allowance(state_nanos=-1), "has a state"),
    "terms with a state": (replace(PLAN, terms=replace(PLAN.terms, state_nanos=1)), "has a state"),
    "a reading that poses as another": (
        with_layout(final_readings=(Noiseless((0,), 1),)),
        "the proof does not cover",
    ),
}


@pytest.mark.parametrize("fault", UNSOUND_PLANS)
def test_an_unsound_masked_plan_is_refused_before_it_is_charged(fault):
    (plan, reason), ledger = UNSOUND_PLANS[fault], Ledger()

    with pytest.raises(UnsoundPlanError, match=reason):
        MaskedWindow.start(plan, seeded(0), ledger, ())

    assert ledger == Ledger()


def test_a_reading_that_two_groups_list_is_made_and_paid_for_once():
    verify(beside(PLAN))

    assert beside(PLAN).registration("0" * 32).final == SOUND.final


def test_masked_cells_cannot_be_opened_as_noisy_ones():
    with pytest.raises(UnsoundPlanError, match="another kind"):
        UserWindow.start(PLAN, seeded(0), Ledger(), ())


def registrations_until_refused(plan):
    ledger = Ledger()
    for count in range(100):
        try:
            MaskedWindow.start(plan, seeded(count), ledger, ())
        except RefusedError:
            return count
    return None


def test_one_window_opened_again_and_again_costs_what_one_dearer_window_does():
    times = registrations_until_refused(PLAN)

    def dearer(factor):
        extra_nanos = (factor - 1) * PLAN.allowance.released_nanos
        return with_allowance(final_nanos=PLAN.allowance.final_nanos + extra_nanos)

    assert times > 1
    assert registrations_until_refused(dearer(times)) == 1
    assert registrations_until_refused(dearer(times + 1)) == 0


def test_a_ledger_that_takes_a_repeat_as_free_is_found_out(monkeypatch):
    real = Ledger.reserve
    monkeypatch.setattr(Ledger, "reserve", lambda self, p: self.spending.windows or real(self, p))

    assert registrations_until_refused(PLAN) is None
