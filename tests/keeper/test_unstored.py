"""An answer that the keeper cannot store stays the reading's only one."""

import sqlite3

import msgspec
import numpy as np
import pytest

from panstream.core.cells.masked import Masked
from panstream.core.keeper.pads import apply_pad
from panstream.core.keeper.readings import Occupied
from panstream.core.keeper.registration import Refusal, Registration, terms_hash
from panstream.core.keeper.seals import Recipient, seal
from tests.support.core import seeded
from tests.support.keeper import LocalKeeper, request_of

NAME, CELLS = "a" * 32, 20_000


@pytest.fixture
def asking(tmp_path):
    """A keeper, its entropy's calls, and a maker of requests with so many occupied cells."""
    draws, entropy = [], seeded(0)
    local = LocalKeeper(tmp_path, entropy=lambda size: draws.append(size) or entropy(size))
    reading = (Occupied((0,), 5_000_000),)
    tables = (Masked(16, 0, 0, size=CELLS),)
    terms = msgspec.json.encode(
        Registration(
            version=1,
            name=NAME,
            tables=tables,
            interim=reading,
            interims=1,
            final=reading,
            due_ms=0,
        )
    )
    seed = bytearray(32)
    sealed = seal([Recipient(local.keeper.register(terms), terms_hash(terms))], seed)

    def request(occupied):
        cells = (np.arange(CELLS) < occupied).astype("<u2")
        apply_pad(memoryview(seed), [cells], np.add)
        return request_of([cells], sealed)

    return local, draws, request


def test_a_failed_store_leads_to_no_second_draw_of_noise(asking, monkeypatch):
    local, draws, request = asking

    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(local.folder, "store", fail)
        counts = []
        for occupied in (12_345, 12_345, 99):
            with pytest.raises(sqlite3.OperationalError):
                local.keeper.read(NAME, 1, request(occupied))
            counts.append(len(draws))

    assert local.keeper.read(NAME, 1, request(99)).refusal is Refusal.SPOILT
    assert local.keeper.read(NAME, 1, request(12_345)).sums[0][0] == pytest.approx(12_345, abs=50)
    assert counts == [len(draws)] * 3


def test_the_room_that_an_answer_takes_says_nothing_of_its_sums(asking):
    local, _, request = asking
    for number, occupied in [(1, 0), (2, CELLS)]:
        local.keeper.read(NAME, number, request(occupied))
    assert len(local.folder.answer(NAME, 1).answer) == len(local.folder.answer(NAME, 2).answer)
