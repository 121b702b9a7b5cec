import pytest

from panstream.core.ledger import Account, Ledger, OverspendError


def charge(ledger, sequence, cost, *, start=0, final=False):
    opening = Account(start, start + 10, 900, 100)
    return ledger.charge("q", opening, sequence, cost, final=final).spent_nanos


def test_spending_adds_up_to_the_allowance_and_no_further():
    ledger = Ledger()
    assert [charge(ledger, 1, 30), charge(ledger, 3, 30)] == [30, 60]

    with pytest.raises(OverspendError, match="no budget left"):
        charge(ledger, 4, 41, final=True)
    assert charge(ledger, 4, 40, final=True) == 100


def test_no_slot_and_no_window_is_released_twice():
    ledger = Ledger()
    charge(ledger, 1, 1)
    with pytest.raises(OverspendError, match="already made release 1"):
        charge(ledger, 1, 1)

    charge(ledger, 2, 1, final=True)
    with pytest.raises(OverspendError, match="already released this window"):
        charge(ledger, 3, 1, start=5, final=True)


def test_merged_ledgers_keep_the_most_spent():
    older, newer = Ledger(), Ledger()
    charge(older, 1, 30)
    charge(older, 1, 30, start=10)
    charge(newer, 2, 100, final=True)
    charge(newer, 2, 60, start=10)

    assert newer.covers(older)
    assert not older.covers(newer)
    older.absorb(newer)

    assert older.released_through_ms("q") == 10
    assert older.queries["q"].accounts == [Account(10, 20, 900, 100, spent_nanos=60, sequence=2)]
