"""A masked window refuses each step that is out of order, and a refusal changes nothing."""

import numpy as np
import pytest
from msgspec.structs import replace

from panstream.core.keeper.registration import Answer, Refusal
from panstream.core.keeper.seals import public_key_of, seal
from panstream.core.keeper.window import MaskedWindow, Need, OutOfOrderError, add_pads
from panstream.core.ledger import Ledger, OverspendError
from panstream.core.verification import UnsoundPlanError
from tests.core.masked import PLAN
from tests.support.core import DAY, HOUR, seeded

PUBLIC_KEY = public_key_of(bytearray(range(32)))
INTERIM, LAST = Answer(((1, 2),)), Answer(((1, 2, 3, 4, 5, 6), (7, 8)))


def pad(window, now_ms=0, sealer=seal):
    add_pads([window], sealer, now_ms, HOUR)


def measure(window, sequence=1, *, final=False):
    return window.measure(Ledger(), sequence, 0, (), final=final)


def count(window):
    window.add_users(0, np.arange(5, dtype=np.uint64))


STEPS = {
    "name": MaskedWindow.terms_to_register,
    "register": lambda window: window.note_registered(PUBLIC_KEY),
    "count": count,
    "save": lambda window: window.masking,
    "ask": lambda window: window.ask(2, final=False),
    "send": MaskedWindow.request,
    "answer": lambda window: window.note_answered(Answer(refusal=Refusal.SPOILT)),
    "measure": measure,
    "unpad": MaskedWindow.keep_in_memory,
}
# Each stage of a window's life: the step that leads to it, its need, and all that it allows.
LIFE = {
    "charged": (lambda _: None, Need.CHECKPOINT, "save unpad"),
    "named": (MaskedWindow.note_checkpointed, Need.REGISTRATION, "save name register"),
    "registered": (STEPS["register"], Need.FIRST_PAD, "save"),
    "padded": (pad, None, "save count ask"),
    "asked": (lambda window: window.ask(1, final=False), Need.CHECKPOINT, ""),
    "saved without the pad": (MaskedWindow.note_checkpointed, Need.CHECKPOINT, ""),
    "padded for the reading": (pad, Need.CHECKPOINT, "save"),
    "frozen": (MaskedWindow.note_checkpointed, Need.ANSWER, "save send answer"),
    "answered": (lambda window: window.note_answered(INTERIM), Need.CHECKPOINT, ""),
    "answered and saved without the pad": (MaskedWindow.note_checkpointed, Need.CHECKPOINT, ""),
    "padded after the answer": (pad, Need.CHECKPOINT, "save"),
    "answer saved": (MaskedWindow.note_checkpointed, None, "save measure"),
    "measured": (measure, None, "save count ask"),
    "breached": (lambda window: window.rerandomise(Ledger()), Need.CHECKPOINT, ""),
    "padded after the breach": (pad, None, "save count ask"),
}


def window_at(stage):
    window = MaskedWindow.start(PLAN, seeded(0), Ledger(), ())
    for name, (step, *_) in LIFE.items():
        step(window)
        if name == stage:
            return window
    raise KeyError(stage)


def cells_of(window):
    return [cells.tolist() for cells in window.arrays]


def allows(window, step):
    before = cells_of(window)
    try:
        STEPS[step](window)
    except (OutOfOrderError, OverspendError):
        assert cells_of(window) == before
        return False
    return True


def allowed_at(stage):
    return {step for step in STEPS if allows(window_at(stage), step)}


@pytest.mark.parametrize("stage", LIFE)
def test_each_stage_allows_only_its_own_steps(stage):
    _, need, allowed = LIFE[stage]

    assert (window_at(stage).need, allowed_at(stage)) == (need, set(allowed.split()))


def test_a_window_that_forgets_the_pad_before_a_reading_is_found_out(monkeypatch):
    monkeypatch.setattr(
        MaskedWindow, "_owes_pad", property(lambda _: False, lambda *_: None), False
    )

    assert "send" in allowed_at("saved without the pad")


def test_a_window_has_no_cells_until_its_first_pad():
    assert window_at("registered").arrays == []
    assert all(np.count_nonzero(cells) > 50 for cells in window_at("padded").arrays)


def test_cells_that_await_an_answer_take_no_pad_and_get_one_with_it():
    window = window_at("frozen")
    before = cells_of(window), window.masking

    window.rerandomise(Ledger())
    pad(window, DAY)
    assert (cells_of(window), window.masking) == before

    window.note_answered(INTERIM)
    pad(window)
    assert len(window.masking.sealed_seeds) == len(before[1].sealed_seeds) + 1


def test_a_seal_that_fails_changes_no_cell_and_leaves_the_pad_owed():
    window = window_at("asked")
    before = cells_of(window)

    with pytest.raises(ValueError, match="shorter"):
        pad(window, sealer=lambda *_: [])

    assert cells_of(window) == before
    assert not allows(window, "save")


def test_an_answer_of_another_shape_is_refused():
    with pytest.raises(OutOfOrderError):
        window_at("frozen").note_answered(LAST)


@pytest.mark.parametrize("sequence", [1, 3, 4])
def test_no_interim_is_asked_for_twice_or_beyond_the_terms(sequence):
    window = window_at("measured")

    with pytest.raises(OverspendError):
        window.ask(sequence, final=False)


def test_the_last_answer_erases_the_cells_the_salt_and_the_seeds():
    window = window_at("padded")
    window.ask(1, final=True)
    pad(window)
    window.note_checkpointed()
    arrays = window.arrays

    window.note_answered(LAST)

    assert (window.arrays, window.masking.salt, window.masking.sealed_seeds) == ([], b"", ())
    assert not any(cells.any() for cells in arrays)
    assert not any(allows(window, step) for step in ("count", "send", "register", "unpad"))


def test_a_window_that_was_refused_counts_nothing_and_is_never_registered_again():
    window = window_at("named")
    window.note_registered(Refusal.TAKEN)
    count(window)
    pad(window)

    assert window.arrays == []
    assert not allows(window, "register")
    assert not allows(window, "unpad")
    assert measure(window, final=True)[0].flags == ("data_loss",)


def test_cells_without_a_pad_cannot_be_saved_until_they_have_one():
    window = window_at("charged")
    window.keep_in_memory()
    count(window)
    window.note_checkpointed()
    window.note_registered(PUBLIC_KEY)

    for saved in ("arrays", "masking"):
        with pytest.raises(OutOfOrderError):
            getattr(window, saved)
    pad(window)
    assert all(np.count_nonzero(cells) > 50 for cells in window.arrays)


def test_cells_without_a_pad_are_read_here_or_registered_and_never_both():
    read, registered = window_at("charged"), window_at("charged")
    for window in (read, registered):
        window.keep_in_memory()
    measure(read)
    registered.note_registered(PUBLIC_KEY)

    with pytest.raises(OutOfOrderError):
        read.note_registered(PUBLIC_KEY)
    with pytest.raises(OutOfOrderError):
        measure(registered)


def restored(window, plan=PLAN, arrays=None):
    arrays = window.arrays if arrays is None else arrays
    return MaskedWindow.restore(plan, window.masking, arrays, window.sequence, seeded(0))


@pytest.mark.parametrize("stage", ["charged", "frozen"])
def test_a_restored_window_cannot_go_without_the_keeper(stage):
    assert not allows(restored(window_at(stage)), "unpad")


@pytest.mark.parametrize("stage", ["named", "frozen"])
def test_a_restored_window_sends_nothing_before_another_checkpoint(stage):
    """Kafka may never have got the receipt of the one that it comes from."""
    window = restored(window_at(stage))
    assert not any(allows(window, step) for step in ("name", "send"))

    window.note_checkpointed()
    assert window.need is LIFE[stage][1]


def test_a_window_is_restored_only_with_its_own_terms_and_cells():
    window = window_at("padded")

    with pytest.raises(UnsoundPlanError, match="terms are not its own"):
        restored(window, plan=replace(PLAN, allowance=replace(PLAN.allowance, interims=3)))
    with pytest.raises(UnsoundPlanError, match="cells are not its own"):
        restored(window, arrays=window.arrays[::-1])


def test_a_window_that_has_a_key_is_never_kept_in_memory():
    window = window_at("breached")
    window.note_checkpointed()

    with pytest.raises(OutOfOrderError):
        window.keep_in_memory()


def test_a_window_that_is_wiped_counts_nothing():
    window = window_at("padded")
    window.wipe()

    with pytest.raises(OutOfOrderError):
        count(window)
