import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.input.numbers import number_of, plain_number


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


@pytest.mark.parametrize(
    ("expected", "values"),
    [
        (1299, ["$1,299.00", "1.299,00", "1 299,00 €", "USD 1299", "1299USD", "US$1,299", 1299]),
        (1299, ["R$ 1.299,00", "CHF 1'299.-", "1.299,- €", "Rs. 1,299", "1 299 kr.", "1299円"]),
        (1299, [" 1299 ", "€ 1 299", "1.299e3", "+1299", "1299,0 zł", "₹1,299", "1299 US$"]),
        (-5.5, ["-$5.50", "$-5.50", "($5.50)", "-EUR 5,50", "5,50-", "\u22125.5"]),
        (-5.5, ["(5.50 USD)", "\u20135.50", "-5€50", "USD -$5.50", "KES -5.5", "-5.5 kg"]),
        (None, ["99¢", "99 cents", "$1.2 B", "$1.2 m", "1,2 Mrd", "5 Million", "SKU123", "1$2"]),
        (0.99, [".99", "$.99", ",99", "0,99"]),
        (None, [True, None, "", "free", "1.2.3", "1.2 M", "5k", "nan", "inf", 10**400, [1], {}]),
    ],
)
def test_the_rule(expected, values):
    assert [number_of(value, ".") for value in values] == [expected] * len(values)


def test_the_mark_settles_only_text_that_can_be_read_both_ways():
    values = ["1.250", "1,250", 1.25, "1.25", "1.250,5"]

    assert [number_of(value, ".") for value in values] == [1.25, 1250, 1.25, 1.25, 1250.5]
    assert [number_of(value, ",") for value in values] == [1250, 1.25, 1.25, 1.25, 1250.5]
