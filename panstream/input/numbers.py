"""Reads a number in a CSV cell as spreadsheets write it, by that cell and a decimal mark alone."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from panstream.config.filters import Where
from panstream.config.query import QueryConfig
from panstream.config.values import DecimalMark
from panstream.questions.catalogue import fields_of

_LONGEST = 60
_NUMBER = re.compile(
    r"(?P<before>[-+(]?)(?P<digits>\d+(?:[ ']\d{3})*(?:[.,]\d+)*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>[-)]?)(?: [^\W\d]+| ?%)?"
)
_CURRENCY = re.compile(r" ?[$£¥\u20a0-\u20bf] ?")
EITHER_WAY = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,])")
_OTHER_MARK = {".": ",", ",": "."}
# By the decimal mark.
_WELL_FORMED = {
    mark: re.compile(rf"(\d+|\d{{1,3}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}})([{mark}]\d+)?")
    for mark, other in _OTHER_MARK.items()
}


def filters_of(queries: Iterable[QueryConfig]) -> list[Where]:
    return [
        where
        for query in queries
        for where in (query.where, *(part for group in query.groups for part in group.where))
    ]


def ranged_paths(queries: Collection[QueryConfig]) -> frozenset[str]:
    """The fields that are read as numbers: by a question, or by a range that compares them."""
    compared = (path for q in queries for path, item in q.conditions if item.compares_numbers)
    return frozenset([*compared, *(path for q in queries for path in fields_of(q).numbers)])


def usual_mark(separator: str) -> DecimalMark:
    """A spreadsheet separates with semicolons where the decimal mark is a comma."""
    return "," if separator == ";" else "."


def plain_number(text: str, mark: DecimalMark) -> str:
    """`mark` settles only what can be read either way. Any other text stays as it is."""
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
