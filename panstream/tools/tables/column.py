"""A column as its distinct texts and a code for each row. An error never quotes a cell."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from panstream.config.values import field_text
from panstream.errors import PanstreamError
from panstream.input.numbers import NumberColumn
from panstream.input.scalars import plain_values

Codes = NDArray[np.int64]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"}
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
# Three zeros after a mark may be thousands.
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:[.,](?:0{0,2}|0{4,}))?")
_UNIT = re.compile(r"(?<=\d) ?([^\W\d]+|%)$")


@dataclass(frozen=True)
class Column:
    name: str
    # An absent value is "".
    texts: list[str]
    codes: Codes
    # That of the file, which hints at its decimal mark.
    separator: str = ","

    def __len__(self) -> int:
        return self.codes.size

    def numbers(self) -> NDArray[np.float64]:
        """One for each of `texts`: NaN where it is missing, and infinite where it is no number."""
        texts = ["nan" if text.lower() in _MISSING else text for text in self.texts]
        if self.separator != ";" or not any(map(_GROUPED.fullmatch, texts)):
            try:
                return np.array(texts, float)
            except ValueError:
                pass
        try:
            plain = NumberColumn(self.name, self.separator).read(_without_unit(texts))
        except PanstreamError as error:
            raise PanstreamError(str(error).replace(", which a range compares,", "")) from None
        return np.array(list(map(_number, plain)))

    def whole_numbers(self) -> NDArray[np.float64]:
        """Like `numbers`, but no cell decides how another is read, as a private learner needs."""
        return np.array(list(map(_whole_number, self.texts)), float)

    def scale(self) -> NDArray[np.float64] | None:
        """Its `numbers`, unless it holds categories."""
        filled = (text for text in self.texts if text.lower() not in _MISSING)
        if not all(any(map(str.isdigit, text)) for text in itertools.islice(filled, 100)):
            return None
        if len(set(map(_unit, self.texts[:1000])) - {None}) > 1:
            return None
        numbers = self.numbers()
        return None if np.isinf(numbers).any() or np.isnan(numbers).all() else numbers

    def refuse(self, bad_texts: NDArray[np.bool_], problem: str) -> None:
        """Names the first row that holds one of these."""
        if bad_texts.any():
            row = int(np.argmax(bad_texts[self.codes])) + 1
            where = f"column {self.name!r}, " if self.name else ""
            raise PanstreamError(f"{where}row {row:,}: {problem}")


class ColumnBuilder:
    def __init__(self, name: str, separator: str = ",") -> None:
        self._name, self._separator = name, separator
        self._known: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._parts: list[Codes] = [np.zeros(0, np.int64)]

    def add_texts(self, cells: Iterable[str]) -> None:
        self._parts.append(np.fromiter(map(self._known.__getitem__, cells), np.int64))

    def add_values(self, values: Iterable[object]) -> None:
        kind = getattr(values, "dtype", None)
        if isinstance(kind, np.dtype) and kind.kind in "biuf":
            distinct, codes = np.unique(np.asarray(values), return_inverse=True)
            known = [self._known[_text(value)] for value in distinct.tolist()]
            self._parts.append(np.array(known, np.int64)[codes])
        else:
            self.add_texts(value if type(value) is str else _text(value) for value in values)

    def finish(self) -> Column:
        """Spellings of one value, such as 1 and 1.0, become one."""
        texts, merged = coded(field_text(text) or "" for text in self._known)
        return Column(self._name, texts, merged[np.concatenate(self._parts)], self._separator)


def coded(cells: Iterable[str]) -> tuple[list[str], Codes]:
    known: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(known.__getitem__, cells), np.int64)
    return list(known), codes


def _text(value: object) -> str:
    if type(value) in (int, bool):
        return str(value)
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    (value,) = plain_values([value])
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    if value is None or type(value).__name__ == "NAType":  # pandas' missing value
        return ""
    if isinstance(value, int | float):
        return "" if math.isnan(value) else field_text(value) or ""
    return str(value)


def _unit(text: str) -> str | None:
    match = _UNIT.search(text)
    return match[1] if match else None


def _without_unit(texts: list[str]) -> list[str]:
    """3M and 11M are 3 and 11, if every number has that unit."""
    if len({_unit(text) for text in texts if text != "nan"}) == 1:
        return [_UNIT.sub("", text) for text in texts]
    return texts


def _whole_number(text: str) -> float:
    if text.lower() in _MISSING:
        return math.nan
    match = _WHOLE.fullmatch(text)
    return float(match[1]) if match else math.inf


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.inf
