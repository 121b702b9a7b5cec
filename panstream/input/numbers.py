"""Reads the numbers of a CSV column that a range compares, as spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from panstream.config.query import QueryConfig
from panstream.errors import PanstreamError

_LONGEST = 60
_NUMBER = re.compile(
    r"(?P<before>[-+(]?)(?P<digits>\d+(?:[ ']\d{3})*(?:[.,]\d+)*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>[-)]?)(?P<unit> [^\W\d]+| ?%)?"
)
_CURRENCY = re.compile(r" ?[$£¥\u20a0-\u20bf] ?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
# By the decimal mark.
_WELL_FORMED = {
    mark: re.compile(rf"(\d+|\d{{1,3}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}})([{mark}]\d+)?")
    for mark, other in _OTHER_MARK.items()
}


def ranged_paths(queries: Iterable[QueryConfig]) -> frozenset[str]:
    filters = [query.where for query in queries] + [
        where for query in queries for group in query.groups for where in group.where
    ]
    return frozenset(
        path
        for where in filters
        for path, condition in where.items()
        if {condition.gt, condition.gte, condition.lt, condition.lte} != {None}
    )


class NumberColumn:
    """Whether 1,250 is above a thousand follows from the column's other cells, or the separator."""

    def __init__(self, name: str, separator: str) -> None:
        self._name = name
        self._separator = separator
        self._marks: set[str] = set()

    def read(self, cells: Sequence[Any]) -> list[Any]:
        """A cell that is not a number stays as it is."""
        texts = {cell for cell in cells if type(cell) is str and len(cell) <= _LONGEST}
        matches = {text: match for text in texts if (match := _NUMBER.fullmatch(_tidy(text)))}
        marks = {text: _fitting_marks(match["digits"]) for text, match in matches.items()}
        self._marks.update(fitting[0] for fitting in marks.values() if len(fitting) == 1)
        plain = {text: self._plain(matches[text], marks[text]) for text in marks if marks[text]}
        return [plain.get(cell, cell) if type(cell) is str else cell for cell in cells]

    def _plain(self, match: re.Match[str], fitting: list[str]) -> str:
        if match["unit"]:
            raise self._error("has a unit or a % beside a number; save the number alone")
        mark = (
            self._decide(match["digits"]) if _EITHER_WAY.fullmatch(match["digits"]) else fitting[0]
        )
        digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
        sign = "-" if match["before"] in ("-", "(") or match["after"] == "-" else ""
        return f"{sign}{digits}{match['exponent'] or ''}"

    def _decide(self, digits: str) -> str:
        # Semicolons are what a spreadsheet separates with where the decimal mark is a comma.
        if not self._marks and (
            self._separator == "," or (self._separator != ";" and "." in digits)
        ):
            self._marks.add(".")
        if len(self._marks) != 1:
            raise self._error(
                "has numbers like 1,250 or 1.250, and nothing shows which is its decimal mark; "
                "save it without thousands separators, and separated by commas"
            )
        return next(iter(self._marks))

    def _error(self, problem: str) -> PanstreamError:
        return PanstreamError(f"the column {self._name!r}, which a range compares, {problem}")


def _tidy(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    return _CURRENCY.sub("", text)


def _fitting_marks(digits: str) -> list[str]:
    """The decimal marks under which this is a number."""
    fitting = [mark for mark, pattern in _WELL_FORMED.items() if pattern.fullmatch(digits)]
    if len(fitting) == 2 and digits.startswith("0"):
        return [mark for mark in fitting if mark in digits] or fitting
    return fitting
