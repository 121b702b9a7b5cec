"""Each spelling of a value gets its one form, and no value can make tidying fail or take long."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from panstream.config.values import field_text
from panstream.input.tidying import LONGEST_VALUE, tidied


@pytest.mark.parametrize(
    ("url", "path", "host"),
    [
        ("https://Shop.example:8443/Docs/?v=7#top", "/Docs/", "shop.example"),
        (" HTTP://ann:secret@a.example./a//b?next=/c ", "/a//b", "a.example"),
        ("https://a.example", "/", "a.example"),
        ("https://a.example?mail=ann@b.example/x", "/", "a.example"),
        ("https://a.example/@ann/x", "/@ann/x", "a.example"),
        ("//a.example/x", "/x", "a.example"),
        ("www.a.example/x?y=1", "/x", "www.a.example"),
        ("localhost:3000/x", "/x", "localhost"),
        ("http://[::1]:80/x", "/x", "[::1]"),
        ("android-app://com.example.mail/", "/", "com.example.mail"),
        ("/cart;jsessionid=1A2B?step=2", "/cart", None),
        ("/go?to=https://b.example/x", "/go", None),
        ("Checkout", "Checkout", "checkout"),
    ],
)
def test_a_url_gives_its_path_and_its_host(url, path, host):
    assert (tidied(url, "path"), tidied(url, "host")) == (path, host)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *((kept, kept) for kept in ["2.0", "1.10", "NA", "none", "DE", "=1+1", "<b>"]),
        *((nothing, None) for nothing in [None, "", " ", "-", "null", "undefined", "NaN", {}, [1]]),
        *[(7, "7"), (7.0, "7"), (True, "true"), (" cafe\u0301 ", "caf\xe9")],
        ("a\x00\n\x1b\udc80b", "a" + 4 * "\ufffd" + "b"),
        ("x" * 10**6, "x" * (LONGEST_VALUE - 1) + "…"),
    ],
    ids=lambda item: ascii(item)[:20],
)
def test_any_other_value_keeps_its_text(value, text):
    assert tidied(value, "text") == text
    assert tidied(value, "lower") == (text and text.lower())


def test_no_long_run_of_accents_is_normalised_whole(monkeypatch):
    """That takes quadratic time: a fifth of a second for 4,000 of this one."""
    normalize, lengths = unicodedata.normalize, []
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, x: lengths.append(len(x)) or normalize(form, x)
    )

    assert tidied("\u0f73" * 4000, "path")
    assert field_text("e\u0301 " + "\u0f73" * 100_000).startswith("\xe9")
    assert max(lengths) <= 16


@given(st.text(st.sampled_from(":/?#@[].;aİ1 \n\udc80") | st.characters()), st.integers(1, 300))
def test_every_text_gives_nothing_or_a_short_value_that_can_be_stored(text, times):
    for form in ("text", "lower", "path", "host"):
        value = tidied(text * times, form)
        assert value is None or (0 < len(value) <= LONGEST_VALUE and value.encode())
