"""The one rule that reads a number, in every format.

It goes by the value and a decimal mark alone, so that no record changes how another is read.
"""

import contextlib
import math
import re
import unicodedata
from typing import cast

from panstream.config.values import DecimalMark

_LONGEST = 60
_LARGEST = 10**308
_NUMBER = re.compile(
    r"(?P<before>[-+(]?)(?P<digits>\d+(?:[ ']\d{3})*(?:[.,]\d+)*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>[-)]?)(?: [^\W\d]+| ?%)?"
)
_CURRENCY = re.compile(r" ?[$£¥฿\u20a0-\u20cf] ?")
EITHER_WAY = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,])")
_OTHER_MARK = {".": ",", ",": "."}
# By the decimal mark.
_WELL_FORMED = {
    mark: re.compile(rf"(\d+|\d{{1,3}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}})([{mark}]\d+)?")
    for mark, other in _OTHER_MARK.items()
}
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR|NGN|"
    "NOK|NZD|PHP|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR|kr|R[psM]|Fr|zł|Kč|Ft|円|元|원"
)
# Other ways to write an amount of money, each with the plainer one that stands in for it.
_MONEY = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        ("^\u2013", "-"),
        # A currency's name, as in US$12, 12USD, R 12 and Rs. 12.
        (r"(?<![^\W\d])[A-Z]{1,3}\$", "$"),
        (rf" ?(?<![^\W\d])(?:{_CODES})(?![^\W\d])\.? ?|^(?:[A-Z]{{3}}|R) ", "$"),
        # A sign in place of the decimal mark, no cents, and no units: 12€50, 12,- and $.99.
        (rf"(?<=\d){_CURRENCY.pattern}(?=\d\d$)", "."),
        (r"(?<=\d[.,])[-\u2013]+", "00"),
        (r"(?<![\d.,])(?=[.,]\d)", "0"),
    ]
]
# What multiplies or divides the digits, or a sign that would run two numbers together.
_UNREAD = re.compile(
    r"\d\s(?:[kKMB]|(?i:[mb]n|mio|mrd|[mb]illions?|thousands?|lakhs?|crores?|cents?))\b"
    rf"|{_CURRENCY.pattern}[\d.,]+ [mb]\b|\d{_CURRENCY.pattern}\d"
)
_DECIMALS = re.compile(r"\d([.,])(?:\d\d?|\d{4,})(?![\d.,])")


def number_of(value: object, mark: DecimalMark) -> float | None:
    """The number that a value is or spells, if any. `mark` settles a text such as 1,250."""
    if isinstance(value, str):
        value = _float(value.strip(), mark)
    elif type(value) is int and abs(value) < _LARGEST:
        value = float(value)
    return float(value) if isinstance(value, float) and math.isfinite(value) else None


def _float(text: str, mark: DecimalMark) -> float | None:
    if mark == "." or not EITHER_WAY.search(text):
        with contextlib.suppress(ValueError):
            return float(text)
    if len(text) > _LONGEST:
        return None
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _MONEY:
        text = pattern.sub(replacement, text)
    try:
        return None if _UNREAD.search(text) else float(plain_number(text, mark))
    except ValueError:
        return None


def mark_shown(text: str) -> DecimalMark | None:
    """The decimal mark of a number that has one and can be read in only one way."""
    return cast(DecimalMark, match[1]) if (match := _DECIMALS.search(text)) else None


def usual_mark(separator: str | None) -> DecimalMark:
    # A spreadsheet separates with semicolons where the decimal mark is a comma.
    return "," if separator == ";" else "."


def plain_number(text: str, mark: DecimalMark) -> str:
    """Respell a number plainly, using `mark` only if it is ambiguous. Other text stays as it is."""
    if len(text) > _LONGEST or (text.isdigit() and text.isascii()):
        return text
    tidy = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if not (match := _NUMBER.fullmatch(_CURRENCY.sub("", tidy))):
        return text
    digits = match["digits"]
    fitting = [own for own, pattern in _WELL_FORMED.items() if pattern.fullmatch(digits)]
    if not fitting:
        return text
    own = mark if EITHER_WAY.fullmatch(digits) else max(fitting, key=digits.rfind)
    sign = "-" if match["before"] in ("-", "(") or match["after"] == "-" else ""
    return sign + re.sub(rf"[^\d{own}]", "", digits).replace(",", ".") + (match["exponent"] or "")
