import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.errors import PanstreamError
from panstream.input.numbers import NumberColumn, ranged_paths
from tests.support.core import query


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1,250", "1.250", "$12", "1,25,000"], ["1250", "1.250", "12", "125000"]),
        (";", ["1,250", "1.250", "12,5 €"], ["1.250", "1250", "12.5"]),
        (";", ["1,250", "0.250"], ["1250", "0.250"]),
        (";", ["1\xa0250,5", "1'250", "1,5E3"], ["1250.5", "1250", "1.5E3"]),
        (",", ["\u22123", "(3)", "3-", "\uff11\uff12"], ["-3", "-3", "-3", "12"]),
        (",", [None, "n/a", "1.2.3", "85123A", ".5"], [None, "n/a", "1.2.3", "85123A", ".5"]),
    ],
)
def test_spellings(separator, cells, expected):
    assert NumberColumn("x", separator).read(cells) == expected


@pytest.mark.parametrize(
    ("separator", "cells", "message"),
    [
        (";", ["7.777", "12"], "nothing shows which is its decimal mark"),
        ("\t", ["7,777"], "nothing shows which is its decimal mark"),
        (",", ["7,777", "1,5", "1.5"], "nothing shows which is its decimal mark"),
        (",", ["777 kg"], "has a unit"),
    ],
)
def test_what_is_ambiguous_is_refused(separator, cells, message):
    with pytest.raises(PanstreamError, match=f"the column 'x', .*{message}") as error:
        NumberColumn("x", separator).read(cells)

    assert "777" not in str(error.value)


@given(st.lists(st.integers(-(10**12), 10**12)), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amounts_come_back_in_any_locale(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]

    assert NumberColumn("x", ";").read(cells) == [f"{cent / 100:.2f}" for cent in cents]


def test_ranges_are_found_in_filters_and_groups():
    groups = {"named": {"big": {"b": {"gte": 0}}}}

    assert ranged_paths([query(where={"a": {"lt": 1}, "c": "1"}, group_by=groups)]) == {"a", "b"}
