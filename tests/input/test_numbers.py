import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.input.columns import ranged_paths
from panstream.input.values import plain_number
from tests.support.core import query


@pytest.mark.parametrize(
    ("mark", "cells", "expected"),
    [
        (".", ["1,250", "1.250", "$12", "1,25,000"], ["1250", "1.250", "12", "125000"]),
        (",", ["1,250", "1.250", "12,5 €", "12.5"], ["1.250", "1250", "12.5", "12.5"]),
        (",", ["0.250", "0,250", "1.250.000", "1,250.5"], ["0.250", "0.250", "1250000", "1250.5"]),
        (".", ["1\xa0250,5", "1'250", "1,5E3"], ["1250.5", "1250", "1.5E3"]),
        (".", ["\u22123", "(3)", "3-", "\uff11\uff12"], ["-3", "-3", "-3", "12"]),
        (".", ["10%", "777 kg"], ["10", "777"]),
        (".", ["n/a", "1.2.3", "85123A", ".5"], ["n/a", "1.2.3", "85123A", ".5"]),
    ],
)
def test_spellings(mark, cells, expected):
    assert [plain_number(cell, mark) for cell in cells] == expected


@given(
    st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(".,")
)
def test_any_amount_comes_back_in_any_locale(cents, marks, mark):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))

    assert plain_number(cell, mark) == f"{cents / 100:.2f}"


def test_ranges_are_found_in_filters_and_groups():
    groups = {"named": {"big": {"b": {"gte": 0}}}}

    assert ranged_paths([query(where={"a": {"lt": 1}, "c": "1"}, group_by=groups)]) == {"a", "b"}
